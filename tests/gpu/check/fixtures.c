/* The tiny models against the outputs of DeepSeek's reference. tests/data/README.md says why the
 * limits are what they are. */
#include "io/weights/safetensors.h"
#include "tests/gpu/check/check.h"

#define F32 "--precision f32 "
#define EXACT "--cache-rounding off "

typedef enum { LARGEST, MEDIAN, RMS } measure;
static const char *const MEASURES[] = {"largest", "median", "RMS"};
static const double LIMITS[] = {1e-4, 0.15, 0.04};

enum { V4, V41 };
static const char *const RESULTS[] = {"v4-tiny/expected.safetensors",
                                      "v41-tiny/expected.safetensors"};

static const struct {
    const char *name;
    size_t results;
    const char *flags, *tensor;
    measure by;
    size_t stride;
} SCORES[] = {
    {"V4 in float32", V4, "-m v4-tiny " F32, "cache.logits", LARGEST, 1},
    {"V4 in float32, unrounded", V4, "-m v4-tiny " F32 EXACT, "exact.logits", LARGEST, 1},
    {"V4 on tensor cores", V4, "-m v4-tiny " EXACT, "exact.logits", MEDIAN, 1},
    {"V4.1 in float32", V41, "-m v41-tiny " F32, "cache.logits", LARGEST, 1},
    {"V4.1 on tensor cores", V41, "-m v41-smooth " EXACT, "smooth.logits", RMS, 4},
};

static const struct {
    const char *name;
    int results;
    const char *flags;
} REPLIES[] = {
    {"V4's greedy tokens with MTP", V4, "-m v4-tiny --spec-type draft-mtp"},
    {"V4's greedy tokens with DSpark", V4, "-m tiny-dspark --spec-type draft-dspark"},
    {"V4.1's greedy tokens with DSpark", V41, "-m v41-tiny --spec-type draft-dspark"},
};

typedef struct {
    void *data; /* mapped, and only read */
    size_t rows, columns;
} table;

static table find_table(checker *c, const dsv4_tensors *results, const char *name)
{
    const dsv4_tensor *tensor = dsv4_tensors_find(results, name);
    const uint8_t *data;
    dsv4_error err = {"the fixture has no such tensor"};
    if (tensor && dsv4_tensor_map(tensor, &data, &err) == DSV4_OK)
        return (table){(void *)data, tensor->shape[0], tensor->shape[1]};
    expect(c, false, name, "%s", err.message);
    return (table){0};
}

static bool prepare(checker *c, dsv4_tensors *results)
{
    for (size_t i = 0; i < DSV4_COUNT(RESULTS); i++) {
        dsv4_error err;
        if (dsv4_safetensors_add(&results[i], RESULTS[i], &err) != DSV4_OK ||
            dsv4_tensors_seal(&results[i], &err) != DSV4_OK)
            return expect(c, false, RESULTS[i], "%s", err.message);
        const table ids = find_table(c, &results[i], "input_ids");
        dsv4_buffer text = {0};
        for (size_t t = 0; t < ids.rows; t++)
            dsv4_buffer_print(&text, "%d\n", ((const int32_t *)ids.data)[t]);
        write_input(c, i == V4 ? "prompt-0" : "prompt-1", &text);
    }
    job *copy = job_run(&c->pool, "sh -ec 'mkdir tiny-dspark v41-smooth; "
                                  "cp v4-tiny/model-0000[1-8]-* v4-tiny/dspark/* tiny-dspark; "
                                  "cp v41-tiny/model* v41-tiny/tokenizer* v41-smooth; "
                                  "cp v41-tiny/config-smooth.json v41-smooth/config.json'");
    return succeeds(c, copy, "copying the fixtures");
}

static void judge_score(checker *c, size_t i, job *j, const dsv4_tensors *results)
{
    char path[32];
    snprintf(path, sizeof path, "fixture-%zu.h5", i);
    const logits got = logits_of(c, j, path, SCORES[i].name);
    if (!got.values)
        return;
    const table wanted = find_table(c, results, SCORES[i].tensor);
    const logit_errors e =
        compare_logits(got, (logits){wanted.rows, wanted.columns, wanted.data}, SCORES[i].stride);
    const measure by = SCORES[i].by;
    const double error = by == LARGEST ? e.largest : by == MEDIAN ? e.median : e.rms;
    expect(c, error <= LIMITS[by], SCORES[i].name, "%s error %.2g, limit %g", MEASURES[by], error,
           LIMITS[by]);
    free(got.values);
}

static void judge_reply(checker *c, const char *name, job *j, table wanted)
{
    json_t *reply = result_of(c, j, name);
    const json_t *tokens = json_object_get(reply, "tokens");
    size_t right = 0;
    for (size_t i = 0; i < dsv4_min(wanted.rows, json_array_size(tokens)); i++)
        right += json_number_value(json_array_get(tokens, i)) == ((const int32_t *)wanted.data)[i];
    if (reply)
        expect(c, right == wanted.rows && number_at(reply, "drafted") > 0, name,
               "%zu of %zu right, with %.0f drafts", right, wanted.rows,
               number_at(reply, "drafted"));
    json_decref(reply);
}

static void run_all(checker *c, const dsv4_tensors *results)
{
    /* No output of dsv4-rank has a drafter's logits, so these two programs compare them. */
    job *v41 = job_start(&c->pool, "dsv4-v41-tests --gpu .");
    job *drafters = job_start(&c->pool, "dsv4-drafters-tests --gpu .");
    job *scores[DSV4_COUNT(SCORES)], *replies[DSV4_COUNT(REPLIES)];
    table greedy[DSV4_COUNT(REPLIES)];
    for (size_t i = 0; i < DSV4_COUNT(SCORES); i++)
        scores[i] = job_start(
            &c->pool, RANKS(2) "score" CUDA "%s--tokens prompt-%zu --json --logits fixture-%zu.h5",
            SCORES[i].flags, SCORES[i].results, i);
    for (size_t i = 0; i < DSV4_COUNT(REPLIES); i++) {
        greedy[i] = find_table(c, &results[REPLIES[i].results], "cache.greedy_ids");
        replies[i] = job_start(&c->pool,
                               RANKS(2) "generate" CUDA F32
                                        "%s --tokens prompt-%d --temp 0 -n %zu --ignore-eos --json",
                               REPLIES[i].flags, REPLIES[i].results, greedy[i].rows);
    }
    for (size_t i = 0; i < DSV4_COUNT(SCORES); i++)
        judge_score(c, i, scores[i], &results[SCORES[i].results]);
    for (size_t i = 0; i < DSV4_COUNT(REPLIES); i++)
        judge_reply(c, REPLIES[i].name, replies[i], greedy[i]);
    expect_success(c, drafters, "the logits of V4's drafters");
    expect_success(c, v41, "V4.1's choices, and its drafter's logits");
    summarise(c, "V4, V4.1 and their drafters match DeepSeek's reference");
}

void check_fixtures(checker *c)
{
    dsv4_tensors results[DSV4_COUNT(RESULTS)] = {0};
    if (!c->flags.fixtures)
        SKIP(c, "it needs --fixtures, the source's tests/data");
    else if (prepare(c, results))
        run_all(c, results);
    for (size_t i = 0; i < DSV4_COUNT(RESULTS); i++)
        dsv4_tensors_free(&results[i]);
}
