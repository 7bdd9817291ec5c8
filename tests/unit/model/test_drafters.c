/* MTP and DSpark against DeepSeek's reference. It is built for the CPU and for the emulated GPU. */
#include <stdio.h>

#include "io/safetensors.h"
#include "kernels/cuda/cuda.h"
#include "rank/decode/loop.h"
#include "rank/model/drafter_files.h"
#include "rank/model/stage.h"
#include "tests/unit/allocations.h"
#include "tests/unit/unit.h"

#define TINY DSV4_SOURCE_DIR "/tests/data/v4-tiny"
enum { VOCABULARY = 512, LENGTH = 300, BLOCK = 5, CHUNK = 37 };

typedef struct {
    const char *mode;
    dsv4_tensors trunk_results, dspark_results;
    dsv4_checkpoint checkpoint;
    dsv4_stage *stage;
    const int32_t *tokens;
    size_t fed;
    float logits[1 + BLOCK][VOCABULARY], confidence[BLOCK];
    dsv4_reply reply;
    size_t steady_allocations;
} trial;

static const void *expected(const dsv4_tensors *results, const char *mode, const char *name,
                            size_t *count)
{
    char full_name[64];
    snprintf(full_name, sizeof full_name, "%s%s%s", mode, *mode ? "." : "", name);
    const dsv4_tensor *tensor = dsv4_tensors_find(results, full_name);
    const uint8_t *data;
    dsv4_error err;
    assert_ok(dsv4_tensor_map(tensor, &data, &err));
    if (count)
        *count = tensor->shape[0];
    return data;
}

static void open_trial(trial *t, const char *model, const char *mode, dsv4_backend_kind kind)
{
    *t = (trial){mode};
    dsv4_error err;
    assert_ok(dsv4_safetensors_add(&t->trunk_results, TINY "/expected.safetensors", &err));
    assert_ok(dsv4_safetensors_add(&t->dspark_results, TINY "/dspark/expected.safetensors", &err));
    assert_ok(dsv4_tensors_seal(&t->trunk_results, &err));
    assert_ok(dsv4_tensors_seal(&t->dspark_results, &err));
    t->tokens = expected(&t->trunk_results, "", "input_ids", NULL);

    dsv4_config *config = &t->checkpoint.config;
    assert_ok(dsv4_checkpoint_open(model, &t->checkpoint, &err));
    assert_ok(dsv4_find_drafter(&t->checkpoint, NULL, &config->drafter, &err));
    const dsv4_stage_options options = {0,
                                        config->layer_count,
                                        {CHUNK, 1 + BLOCK, 1, LENGTH, LENGTH},
                                        strcmp(mode, "cache") == 0,
                                        .backend = {kind, DSV4_PRECISION_F32, .threads = 1}};
    const dsv4_loader loader = {
        &t->checkpoint, .adoption = kind == DSV4_BACKEND_CUDA ? DSV4_ADOPT_TO_GPU : DSV4_ADOPT_ALL,
        .err = &err};
    assert_ok(dsv4_stage_load(loader, &options, &t->stage));
}

static void close_trial(trial *t)
{
    dsv4_stage_free(t->stage);
    dsv4_checkpoint_close(&t->checkpoint);
    dsv4_tensors_free(&t->trunk_results);
    dsv4_tensors_free(&t->dspark_results);
}

static void feed(trial *t, const int32_t *tokens, size_t position, size_t count, size_t logit_rows)
{
    const dsv4_segment segment = {0, (uint32_t)position, (uint32_t)count, (uint32_t)logit_rows};
    dsv4_error err;
    assert_ok(
        dsv4_stage_run(t->stage, &(dsv4_step){&segment, 1, tokens}, NULL, t->logits[0], &err));
}

static dsv4_status take_best(void *context, const float *logits, float confidence, int32_t *drafts,
                             size_t index, dsv4_error *err)
{
    (void)err;
    trial *t = context;
    memcpy(t->logits[index], logits, sizeof t->logits[index]);
    t->confidence[index] = confidence;
    drafts[index] = 0;
    for (int32_t token = 1; token < VOCABULARY; token++)
        drafts[index] = logits[token] > logits[drafts[index]] ? token : drafts[index];
    return DSV4_OK;
}

/* Feeds the prompt up to `position` and then some wrong tokens, as a rejected round would. */
static void draft_at(trial *t, size_t position, size_t count, int32_t *drafts)
{
    for (size_t rows; t->fed <= position; t->fed += rows) {
        rows = dsv4_min(CHUNK, position + 1 - t->fed);
        feed(t, t->tokens + t->fed, t->fed, rows, 0);
    }
    feed(t, (const int32_t[]){9, 8, 7}, t->fed, dsv4_min(3, LENGTH - t->fed), 0);
    const dsv4_draft_request request = {
        0, position, t->tokens[position + 1], dsv4_min(count, LENGTH - position), take_best, t};
    dsv4_error err;
    assert_ok(dsv4_stage_draft(t->stage, &request, drafts, &err));
}

static void assert_all_near(const float *got, const float *wanted, size_t count)
{
    for (size_t i = 0; i < count; i++)
        assert_near(got[i], wanted[i], 1e-4);
}

static void check_mtp(trial *t)
{
    size_t count;
    const int32_t *positions = expected(&t->trunk_results, "", "mtp_positions", &count);
    const float *logits = expected(&t->trunk_results, t->mode, "mtp_logits", NULL);
    const int32_t *best = expected(&t->trunk_results, t->mode, "mtp_argmax", NULL);
    assert_int_equal(count, 16);
    for (size_t i = 0; i < count; i++) {
        int32_t drafts[3];
        draft_at(t, (size_t)positions[i], 3, drafts);
        assert_all_near(t->logits[0], logits + i * VOCABULARY, VOCABULARY);
        assert_int_equal(drafts[0], best[positions[i]]);
    }
}

static void check_dspark(trial *t)
{
    size_t count;
    const int32_t *positions = expected(&t->dspark_results, "", "positions", &count);
    const float *logits = expected(&t->dspark_results, t->mode, "logits", NULL);
    const float *confidence = expected(&t->dspark_results, t->mode, "confidence", NULL);
    const int32_t *ids = expected(&t->dspark_results, t->mode, "draft_ids", NULL);
    assert_int_equal(count, 4);
    for (size_t i = 0; i < count; i++) {
        int32_t drafts[BLOCK];
        const size_t made = dsv4_min(BLOCK, LENGTH - (size_t)positions[i]);
        draft_at(t, (size_t)positions[i], BLOCK, drafts);
        assert_all_near(t->logits[0], logits + i * BLOCK * VOCABULARY, made * VOCABULARY);
        assert_all_near(t->confidence, confidence + i * BLOCK, made);
        assert_memory_equal(drafts, ids + i * BLOCK, made * sizeof *drafts);
    }
}

static bool has_gpu(void)
{
    dsv4_gpu gpu;
    dsv4_error err;
    assert_ok(dsv4_gpu_open(0, &gpu, &err));
    return gpu.present;
}

static void on_each_back_end(const char *model, void (*check)(trial *))
{
    static trial t;
    const dsv4_backend_kind first = has_gpu() ? DSV4_BACKEND_CUDA : DSV4_BACKEND_CPU;
    for (dsv4_backend_kind kind = first; kind <= (has_gpu() ? first : DSV4_BACKEND_REF); kind++)
        /* The emulator is slow, and the mode without cache rounding only leaves steps out. */
        for (int rounding = has_gpu(); rounding < 2; rounding++) {
            open_trial(&t, model, rounding ? "cache" : "exact", kind);
            check(&t);
            close_trial(&t);
        }
}

static void mtp_matches_the_reference(void **state)
{
    (void)state;
    on_each_back_end(TINY, check_mtp);
}

static void dspark_matches_the_reference(void **state)
{
    (void)state;
    on_each_back_end(DSV4_TINY_DSPARK, check_dspark);
}

static dsv4_status forward(void *context, const dsv4_round *round, dsv4_prediction *out,
                           dsv4_error *err)
{
    (void)err;
    trial *t = context;
    feed(t, round->tokens, round->position, round->count, 1 + round->drafts);
    *out = (dsv4_prediction){t->logits[0], (1 + round->drafts) * VOCABULARY};
    return DSV4_OK;
}

static dsv4_status draft(void *context, int32_t *drafts, size_t *count, dsv4_error *err)
{
    trial *t = context;
    const size_t newest = t->reply.count;
    const dsv4_draft_request request = {0,      newest - 1, t->reply.history[newest],
                                        *count, take_best,  t};
    return dsv4_stage_draft(t->stage, &request, drafts, err);
}

static bool never(void *context)
{
    (void)context;
    return false;
}

static dsv4_status note_allocations(void *context, int32_t token, dsv4_error *err)
{
    (void)token, (void)err;
    trial *t = context;
    if (t->reply.count == 1)
        t->steady_allocations = allocated_bytes;
    return DSV4_OK;
}

static void steady_rounds_allocate_nothing(void **state)
{
    (void)state;
    static trial t;
    dsv4_error err;
    for (int dspark = 0; dspark < 2; dspark++) {
        open_trial(&t, dspark ? DSV4_TINY_DSPARK : TINY, "cache",
                   has_gpu() ? DSV4_BACKEND_CUDA : DSV4_BACKEND_CPU);
        assert_ok(dsv4_reply_init(&t.reply, &(dsv4_request){1, 8}, VOCABULARY, &err));
        t.reply.history[0] = 0;
        dsv4_pacer pacer = dsv4_pacer_start(2, 2);
        pacer.costs[2] = 1;
        dsv4_decode_counts counts;
        assert_ok(dsv4_decode(&t.reply,
                              &(dsv4_decode_hooks){&t, forward, never, note_allocations, draft},
                              &pacer, &counts, &err));
        assert_true(counts.drafted > 4);
        assert_int_equal(allocated_bytes, t.steady_allocations);
        dsv4_reply_free(&t.reply);
        close_trial(&t);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(mtp_matches_the_reference),
        cmocka_unit_test(dspark_matches_the_reference),
        cmocka_unit_test(steady_rounds_allocate_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
