#include "rank/bench/suite.h"

#include <ctype.h>
#include <stdlib.h>

enum { MOST_VALUES = 256, MOST_TESTS = 1 << 16, MOST_TOKENS = 1 << 30, MOST_PARALLEL = 4096 };

#define FIELD(name) offsetof(dsv4_suite_flags, name)

const dsv4_option dsv4_suite_options[] = {
    {"-p, --n-prompt", "LIST", "tokens of a prompt test; 0 for none [512]", DSV4_OPTION_TEXTS,
     FIELD(prompts)},
    {"-n, --n-gen", "LIST", "tokens of a decode test; 0 for none [128]", DSV4_OPTION_TEXTS,
     FIELD(generated)},
    {"-pg", "PP,TG", "a test of a prompt and then decoding", DSV4_OPTION_TEXTS, FIELD(pairs)},
    {"-d, --n-depth", "LIST", "tokens that a sequence holds beforehand [0]", DSV4_OPTION_TEXTS,
     FIELD(depths)},
    {"-np, --parallel", "LIST", "sequences at once; the rate counts them all [1]",
     DSV4_OPTION_TEXTS, FIELD(parallel)},
    {"-ub, --ubatch-size", "LIST", "most tokens in one step [512]", DSV4_OPTION_TEXTS,
     FIELD(ubatches)},
    {"-b, --batch-size", "LIST", "a second limit on the same [2048]", DSV4_OPTION_TEXTS,
     FIELD(batches)},
    {"--all-logits", NULL, "a prompt computes every row's logits, as a speculative step does",
     DSV4_OPTION_SWITCH, FIELD(all_logits)},
    {0},
};

const char *dsv4_test_name(const dsv4_test *test, char name[DSV4_TEST_NAME_BYTES])
{
    int used;
    if (test->prompt > 0 && test->generated > 0)
        used = snprintf(name, DSV4_TEST_NAME_BYTES, "pp%zu+tg%zu", test->prompt, test->generated);
    else
        used = snprintf(name, DSV4_TEST_NAME_BYTES, "%s%zu", test->prompt > 0 ? "pp" : "tg",
                        test->prompt + test->generated);
    if (test->depth > 0)
        snprintf(name + used, DSV4_TEST_NAME_BYTES - (size_t)used, " @ d%zu", test->depth);
    return name;
}

typedef struct {
    size_t count, at[MOST_VALUES];
} list;

/* These two move *text past what they take. */
static bool take_mark(const char **text, char mark)
{
    const bool found = **text == mark;
    *text += found;
    return found;
}

static bool take_number(const char **text, size_t *number)
{
    if (!isdigit((unsigned char)**text))
        return false;
    char *end;
    *number = strtoull(*text, &end, 10);
    *text = end;
    return *number <= MOST_TOKENS;
}

/* From `first`, each value is the one before times `factor` plus `step`. */
typedef struct {
    size_t first, last, factor, step;
} range;

static bool take_range(const char **text, range *out)
{
    *out = (range){.factor = 1, .step = 1};
    bool valid = take_number(text, &out->first);
    out->last = out->first;
    if (valid && take_mark(text, '-')) {
        valid = take_number(text, &out->last);
        if (valid && take_mark(text, '+')) {
            valid = take_number(text, &out->step);
        } else if (valid && take_mark(text, '*')) {
            out->step = 0;
            valid = take_number(text, &out->factor);
        }
    }
    return valid && out->first <= out->last && out->first * out->factor + out->step > out->first;
}

static dsv4_status read_list(const char *flag, const dsv4_texts *texts, size_t fallback,
                             size_t least, size_t most, list *out, dsv4_error *err)
{
    *out = (list){texts->count == 0, {fallback}};
    for (size_t i = 0; i < texts->count; i++) {
        const char *text = texts->at[i];
        do {
            range r;
            if (!take_range(&text, &r) || (*text && *text != ',') || r.first < least ||
                r.last > most)
                return DSV4_REFUSE(err,
                                   "%s takes numbers from %zu to %zu, in a list (16,32) or a "
                                   "rising range (1-4, 16-64+16, 1-64*2), not '%s'",
                                   flag, least, most, texts->at[i]);
            for (size_t value = r.first; value <= r.last; value = value * r.factor + r.step) {
                if (out->count == MOST_VALUES)
                    return DSV4_REFUSE(err, "%s takes at most %d values", flag, MOST_VALUES);
                out->at[out->count++] = value;
            }
        } while (take_mark(&text, ','));
    }
    return DSV4_OK;
}

/* What is run under each combination of settings: the prompts, the decodes, then the pairs. */
typedef struct {
    size_t count;
    struct {
        size_t prompt, generated;
    } at[3 * MOST_VALUES];
} lengths;

static void add_lengths(lengths *all, size_t prompt, size_t generated)
{
    all->at[all->count].prompt = prompt;
    all->at[all->count].generated = generated;
    all->count += prompt + generated > 0;
}

static dsv4_status read_lengths(const dsv4_suite_flags *flags, lengths *out, dsv4_error *err)
{
    _Static_assert(DSV4_COUNT(flags->pairs.at) <= MOST_VALUES, "there is room for the pairs");
    list prompts, generated;
    DSV4_TRY(read_list("-p", &flags->prompts, 512, 0, MOST_TOKENS, &prompts, err));
    DSV4_TRY(read_list("-n", &flags->generated, 128, 0, MOST_TOKENS, &generated, err));
    out->count = 0;
    for (size_t i = 0; i < prompts.count; i++)
        add_lengths(out, prompts.at[i], 0);
    for (size_t i = 0; i < generated.count; i++)
        add_lengths(out, 0, generated.at[i]);
    for (size_t i = 0; i < flags->pairs.count; i++) {
        const char *text = flags->pairs.at[i];
        size_t first, second;
        if (!take_number(&text, &first) || !take_mark(&text, ',') || !take_number(&text, &second) ||
            *text)
            return DSV4_REFUSE(err, "-pg takes two token counts, as in 512,128, not '%s'",
                               flags->pairs.at[i]);
        add_lengths(out, first, second);
    }
    return DSV4_OK;
}

static int compare_sizes(const void *a, const void *b)
{
    const size_t x = *(const size_t *)a, y = *(const size_t *)b;
    return (x > y) - (x < y);
}

/* Takes the lowest digit off a number whose digits choose among the lists' values. */
static size_t choose(const list *values, size_t *number)
{
    const size_t value = values->at[*number % values->count];
    *number /= values->count;
    return value;
}

dsv4_status dsv4_suite_make(const dsv4_suite_flags *flags, dsv4_suite *out, dsv4_error *err)
{
    lengths runs;
    list depths, parallel, batches, ubatches;
    DSV4_TRY(read_lengths(flags, &runs, err));
    DSV4_TRY(read_list("-d", &flags->depths, 0, 0, MOST_TOKENS, &depths, err));
    DSV4_TRY(read_list("--parallel", &flags->parallel, 1, 1, MOST_PARALLEL, &parallel, err));
    DSV4_TRY(read_list("-b", &flags->batches, DSV4_DEFAULT_BATCH, 1, MOST_TOKENS, &batches, err));
    DSV4_TRY(
        read_list("-ub", &flags->ubatches, DSV4_DEFAULT_UBATCH, 1, MOST_TOKENS, &ubatches, err));
    qsort(depths.at, depths.count, sizeof *depths.at, compare_sizes);

    const size_t count =
        runs.count * depths.count * parallel.count * batches.count * ubatches.count;
    if (count == 0)
        return DSV4_REFUSE(err, "there is nothing to measure; give -p, -n or -pg some tokens");
    if (count > MOST_TESTS)
        return DSV4_REFUSE(err, "the lists make %zu tests; at most %d can run", count, MOST_TESTS);
    out->tests = malloc(count * sizeof *out->tests);
    if (!out->tests)
        return DSV4_NO_MEMORY(err);

    out->count = count;
    for (size_t i = 0; i < count; i++) {
        dsv4_test *test = &out->tests[i];
        size_t settings = i / runs.count;
        test->prompt = runs.at[i % runs.count].prompt;
        test->generated = runs.at[i % runs.count].generated;
        test->parallel = choose(&parallel, &settings);
        test->ubatch = choose(&ubatches, &settings);
        test->batch = choose(&batches, &settings);
        test->depth = choose(&depths, &settings);
        test->all_logits = flags->all_logits;
    }
    return DSV4_OK;
}

void dsv4_suite_free(dsv4_suite *suite)
{
    free(suite->tests);
    *suite = (dsv4_suite){0};
}
