#include "rank/modes/bench/suite.h"

#include <stdlib.h>

#include "base/number_list.h"

enum { MOST_TESTS = 1 << 16, MOST_TOKENS = DSV4_LARGEST_LISTED, MOST_PARALLEL = 4096 };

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

static dsv4_status read_list(const char *flag, const dsv4_texts *texts, size_t fallback,
                             size_t least, size_t most, dsv4_number_list *out, dsv4_error *err)
{
    *out = (dsv4_number_list){texts->count == 0, {fallback}};
    for (size_t i = 0; i < texts->count; i++)
        DSV4_TRY(dsv4_number_list_add(out, flag, texts->at[i], least, most, err));
    return DSV4_OK;
}

/* What is run under each combination of settings: the prompts, the decodes, then the pairs. */
typedef struct {
    size_t count;
    struct {
        size_t prompt, generated;
    } at[3 * DSV4_MOST_LISTED];
} lengths;

static void add_lengths(lengths *all, size_t prompt, size_t generated)
{
    all->at[all->count].prompt = prompt;
    all->at[all->count].generated = generated;
    all->count += prompt + generated > 0;
}

static dsv4_status read_lengths(const dsv4_suite_flags *flags, lengths *out, dsv4_error *err)
{
    _Static_assert(DSV4_COUNT(flags->pairs.at) <= DSV4_MOST_LISTED, "there is room for the pairs");
    dsv4_number_list prompts, generated;
    DSV4_TRY(read_list("-p", &flags->prompts, 512, 0, MOST_TOKENS, &prompts, err));
    DSV4_TRY(read_list("-n", &flags->generated, 128, 0, MOST_TOKENS, &generated, err));
    out->count = 0;
    for (size_t i = 0; i < prompts.count; i++)
        add_lengths(out, prompts.at[i], 0);
    for (size_t i = 0; i < generated.count; i++)
        add_lengths(out, 0, generated.at[i]);
    for (size_t i = 0; i < flags->pairs.count; i++) {
        size_t first, second;
        if (!dsv4_number_pair(flags->pairs.at[i], &first, &second))
            return DSV4_REFUSE(err, "-pg takes two token counts, as in 512,128, not '%s'",
                               flags->pairs.at[i]);
        add_lengths(out, first, second);
    }
    return DSV4_OK;
}

/* Takes the lowest digit off a number whose digits choose among the lists' values. */
static size_t choose(const dsv4_number_list *values, size_t *number)
{
    const size_t value = values->at[*number % values->count];
    *number /= values->count;
    return value;
}

dsv4_status dsv4_suite_make(const dsv4_suite_flags *flags, dsv4_suite *out, dsv4_error *err)
{
    lengths runs;
    dsv4_number_list depths, parallel, batches, ubatches;
    DSV4_TRY(read_lengths(flags, &runs, err));
    DSV4_TRY(read_list("-d", &flags->depths, 0, 0, MOST_TOKENS, &depths, err));
    DSV4_TRY(read_list("--parallel", &flags->parallel, 1, 1, MOST_PARALLEL, &parallel, err));
    DSV4_TRY(read_list("-b", &flags->batches, DSV4_DEFAULT_BATCH, 1, MOST_TOKENS, &batches, err));
    DSV4_TRY(
        read_list("-ub", &flags->ubatches, DSV4_DEFAULT_UBATCH, 1, MOST_TOKENS, &ubatches, err));
    dsv4_number_list_sort(&depths);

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
