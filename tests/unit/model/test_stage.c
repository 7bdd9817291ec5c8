/* Steps and segments on the tiny models: however a sequence is fed, it gets the same bits. */
#include <stdlib.h>

#include "base/random.h"
#include "rank/model/cut.h"
#include "rank/model/kv_cache/tail.h"
#include "rank/model/stage.h"
#include "tests/unit/allocations.h"
#include "tests/unit/unit.h"

enum { VOCABULARY = 512, LENGTH = 300, SLOTS = 3 };

static dsv4_checkpoint checkpoint;
static size_t layers_per_stage;
static int32_t texts[SLOTS][LENGTH];
static float alone[SLOTS][LENGTH][VOCABULARY]; /* each text's logits, fed whole and alone */
static float logits[LENGTH][VOCABULARY];

typedef struct {
    dsv4_stage *stages[DSV4_MAX_LAYERS];
    size_t count;
    void *cut;
} chain;

static chain *load(size_t total_positions)
{
    chain *model = calloc(1, sizeof *model);
    model->cut = malloc(LENGTH * dsv4_most_cut_bytes(&checkpoint.config));
    dsv4_stage_options options = {
        .limits = {LENGTH, LENGTH, SLOTS, LENGTH, total_positions},
        .cache_rounding = true,
        .backend.threads = layers_per_stage > 1 ? 2 : 1,
    };
    dsv4_error err;
    const dsv4_loader loader = {
        .checkpoint = &checkpoint, .residency = DSV4_REPACK_ALL, .err = &err};
    for (; options.end_layer < checkpoint.config.layer_count;
         options.first_layer = options.end_layer) {
        options.end_layer += layers_per_stage;
        assert_ok(dsv4_stage_load(loader, &options, &model->stages[model->count++]));
    }
    return model;
}

static void unload(chain *model)
{
    for (size_t i = 0; i < model->count; i++)
        dsv4_stage_free(model->stages[i]);
    free(model->cut);
    free(model);
}

static dsv4_status run(chain *model, const dsv4_step *step, dsv4_error *err)
{
    for (size_t i = 0; i < model->count; i++)
        DSV4_TRY(dsv4_stage_run(model->stages[i], step, model->cut,
                                i + 1 < model->count ? model->cut : logits, err));
    return DSV4_OK;
}

static dsv4_status try_feed(chain *model, size_t slot, size_t text, size_t first, size_t end,
                            dsv4_error *err)
{
    const uint32_t count = (uint32_t)(end - first);
    const dsv4_segment segment = {(uint32_t)slot, (uint32_t)first, count, count};
    return run(model, &(dsv4_step){&segment, 1, texts[text] + first}, err);
}

static void feed(chain *model, size_t slot, size_t text, size_t first, size_t end)
{
    dsv4_error err;
    assert_ok(try_feed(model, slot, text, first, end, &err));
}

static void feed_and_check(chain *model, size_t slot, size_t text, size_t first, size_t end)
{
    feed(model, slot, text, first, end);
    assert_memory_equal(logits, alone[text][first], (end - first) * sizeof logits[0]);
}

/* Texts 0 and 1 agree up to SHARED, which is inside a page and inside every kind of group. */
enum { SHARED = 261 };

static void open_model(const char *path)
{
    dsv4_error err;
    assert_ok(dsv4_checkpoint_open(path, &checkpoint, &err));
    layers_per_stage = checkpoint.config.layer_count;
    uint64_t seed = 1;
    for (size_t text = 0; text < SLOTS; text++) {
        for (size_t i = 0; i < LENGTH; i++)
            texts[text][i] = text == 1 && i < SHARED
                                 ? texts[0][i]
                                 : (int32_t)dsv4_random_below(&seed, VOCABULARY);
        chain *model = load(LENGTH);
        feed(model, 0, text, 0, LENGTH);
        memcpy(alone[text], logits, sizeof logits);
        unload(model);
    }
}

static void neighbours_in_a_step_change_nothing_and_nothing_is_allocated(void **state)
{
    (void)state;
    chain *model = load((size_t)SLOTS * LENGTH);
    const size_t allocated = allocated_bytes;
    uint64_t seed = 2;
    uint32_t done[SLOTS] = {0};
    while (done[0] + done[1] + done[2] < SLOTS * LENGTH) {
        dsv4_segment segments[SLOTS];
        int32_t tokens[LENGTH];
        size_t count = 0, rows = 0;
        for (uint32_t slot = 0; slot < SLOTS; slot++) {
            const uint32_t length = (uint32_t)dsv4_min(
                1 + dsv4_random_below(&seed, slot == 2 ? 60 : 7), LENGTH - done[slot]);
            if (length == 0)
                continue;
            segments[count++] = (dsv4_segment){slot, done[slot], length,
                                               (uint32_t)dsv4_random_below(&seed, length + 1)};
            memcpy(tokens + rows, texts[slot] + done[slot], length * sizeof *tokens);
            rows += length;
            done[slot] += length;
        }
        dsv4_error err;
        assert_ok(run(model, &(dsv4_step){segments, count, tokens}, &err));
        for (size_t s = 0, row = 0; s < count; row += segments[s++].logit_rows)
            assert_memory_equal(
                logits[row],
                alone[segments[s].slot][done[segments[s].slot] - segments[s].logit_rows],
                segments[s].logit_rows * sizeof logits[0]);
    }
    assert_int_equal(allocated_bytes, allocated);
    unload(model);
}

static void odd_batches_at_odd_offsets_equal_each_sequence_alone(void **state)
{
    (void)state;
    static const uint32_t COUNTS[] = {3, 5, 6, 7};
    chain *model = load((size_t)SLOTS * LENGTH);
    for (uint32_t trial = 0; trial < 2 * DSV4_COUNT(COUNTS); trial++) {
        const uint32_t offset = 32 + trial % 2, count = COUNTS[trial / 2];
        dsv4_segment segments[SLOTS];
        int32_t tokens[LENGTH];
        for (uint32_t slot = 0; slot < SLOTS; slot++) {
            feed(model, slot, slot, 0, offset);
            segments[slot] = (dsv4_segment){slot, offset, count, count};
            memcpy(tokens + (size_t)slot * count, texts[slot] + offset, count * sizeof *tokens);
        }
        dsv4_error err;
        assert_ok(run(model, &(dsv4_step){segments, SLOTS, tokens}, &err));
        for (size_t slot = 0; slot < SLOTS; slot++)
            assert_memory_equal(logits[slot * count], alone[slot][offset],
                                count * sizeof logits[0]);
    }
    unload(model);
}

/* Wrong tokens cross every window wrap, group boundary and page boundary before being undone. */
static void going_back_undoes_tokens(void **state)
{
    (void)state;
    chain *model = load(LENGTH);
    for (size_t at = 0; at < LENGTH; at += 5) {
        feed(model, 0, 2, at, dsv4_min(at + DSV4_MAX_REWIND, LENGTH));
        feed_and_check(model, 0, 0, at, at + 5);
    }
    unload(model);
}

static void a_fork_and_its_origin_go_their_own_ways(void **state)
{
    (void)state;
    chain *model = load(LENGTH);
    feed(model, 2, 0, 0, SHARED);
    dsv4_error err;
    assert_ok(
        run(model, &(dsv4_step){&(dsv4_segment){0, SHARED, .forks = true, .parent = 2}, 1}, &err));
    for (size_t at = SHARED; at < LENGTH; at += 13) {
        feed_and_check(model, 2, 0, at, at + 13);
        feed_and_check(model, 0, 1, at, at + 13);
    }
    unload(model);
}

static void a_segment_can_fork_with_or_without_tokens(void **state)
{
    (void)state;
    chain *model = load((size_t)SLOTS * LENGTH);
    dsv4_error err;
    feed(model, 2, 0, 0, SHARED);
    const dsv4_segment segments[] = {{0, SHARED, .forks = true, .parent = 2},
                                     {1, SHARED, 1, 1, .forks = true, .parent = 2},
                                     {1, SHARED, .forks = true, .parent = SLOTS}};
    const int32_t *tokens = texts[0] + SHARED;
    assert_ok(run(model, &(dsv4_step){segments, 1, tokens}, &err));
    feed_and_check(model, 0, 1, SHARED, LENGTH);
    assert_ok(run(model, &(dsv4_step){segments + 1, 1, tokens}, &err));
    assert_memory_equal(logits[0], alone[0][SHARED], sizeof logits[0]);
    assert_fails(run(model, &(dsv4_step){segments + 2, 1, tokens}, &err), DSV4_FAILED,
                 "cannot be forked");
    unload(model);
}

static void pages_return_to_the_pool(void **state)
{
    (void)state;
    chain *model = load(LENGTH); /* 4 pages, of which a text takes 2 */
    dsv4_error err;
    feed(model, 0, 0, 0, LENGTH);
    feed(model, 1, 1, 0, LENGTH);
    assert_fails(try_feed(model, 2, 2, 0, 1, &err), DSV4_FAILED, "is full");
    feed_and_check(model, 1, 2, 0, 100);
    feed_and_check(model, 2, 0, 0, 200);
    feed_and_check(model, 1, 2, 100, 256);
    unload(model);
}

static void a_segment_must_follow_its_sequence(void **state)
{
    (void)state;
    chain *model = load(LENGTH);
    dsv4_error err;
    feed(model, 0, 0, 0, 50);
    assert_fails(try_feed(model, 0, 0, 51, 52, &err), DSV4_FAILED, "from position 51");
    assert_fails(try_feed(model, 0, 0, 49 - DSV4_MAX_REWIND, 52, &err), DSV4_FAILED,
                 "cannot go on");
    assert_fails(try_feed(model, SLOTS, 0, 0, 1, &err), DSV4_FAILED, "no room");
    unload(model);
}

static dsv4_segment shallow(uint32_t slot, uint32_t first, uint32_t end)
{
    return (dsv4_segment){slot, first, end - first, .shallow = true};
}

/* Each slot has the text of its number. */
static dsv4_status run_segments(chain *model, const dsv4_segment *segments, size_t count,
                                dsv4_error *err)
{
    int32_t tokens[LENGTH], *next = tokens;
    for (const dsv4_segment *s = segments; s < segments + count; next += s++->count)
        memcpy(next, texts[s->slot] + s->position, s->count * sizeof *tokens);
    return run(model, &(dsv4_step){segments, count, tokens}, err);
}

/* The windows are first filled with another text, and shallow rows stand before, between and
 * after deep ones. */
static void shallow_tokens_change_nothing_after_the_tail(void **state)
{
    (void)state;
    chain *model = load((size_t)SLOTS * LENGTH);
    const uint32_t tail = (uint32_t)dsv4_exact_tail(&checkpoint.config);
    assert_int_equal(tail, 187);
    dsv4_error err;
    feed(model, 0, 2, 0, 70);
    const dsv4_segment first[] = {shallow(0, 0, 51), {1, 0, 40, 3}, shallow(2, 0, 9)};
    assert_ok(run_segments(model, first, DSV4_COUNT(first), &err));
    assert_memory_equal(logits, alone[1][37], 3 * sizeof logits[0]);
    const dsv4_segment second[] = {{2, 9, tail, 1}, shallow(0, 51, 101), {1, 40, 2, 2}};
    assert_ok(run_segments(model, second, DSV4_COUNT(second), &err));
    assert_memory_equal(logits[0], alone[2][9 + tail - 1], sizeof logits[0]);
    assert_memory_equal(logits[1], alone[1][40], 2 * sizeof logits[0]);

    assert_ok(run_segments(model, (dsv4_segment[]){shallow(1, 42, 100)}, 1, &err));
    for (uint32_t slot = 0; slot < 2; slot++) {
        assert_ok(run_segments(model, &(dsv4_segment){slot, 101 - slot, tail - 1}, 1, &err));
        feed_and_check(model, slot, slot, 100 - slot + tail, LENGTH);
    }
    unload(model);
}

static void logits_within_the_tail_are_refused(void **state)
{
    (void)state;
    chain *model = load(LENGTH);
    dsv4_error err;
    assert_ok(run_segments(model, (dsv4_segment[]){shallow(0, 0, 10)}, 1, &err));
    assert_fails(run_segments(model, &(dsv4_segment){0, 10, 187, 2}, 1, &err), DSV4_FAILED,
                 "position 195, but are exact only from 196");
    feed_and_check(model, 0, 0, 0, 5);
    unload(model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(neighbours_in_a_step_change_nothing_and_nothing_is_allocated),
        cmocka_unit_test(odd_batches_at_odd_offsets_equal_each_sequence_alone),
        cmocka_unit_test(going_back_undoes_tokens),
        cmocka_unit_test(a_fork_and_its_origin_go_their_own_ways),
        cmocka_unit_test(a_segment_can_fork_with_or_without_tokens),
        cmocka_unit_test(pages_return_to_the_pool),
        cmocka_unit_test(a_segment_must_follow_its_sequence),
    };
    const struct CMUnitTest tail_tests[] = {
        cmocka_unit_test(shallow_tokens_change_nothing_after_the_tail),
        cmocka_unit_test(logits_within_the_tail_are_refused),
    };
    open_model(DSV4_SOURCE_DIR "/tests/data/v4-tiny");
    int failures = cmocka_run_group_tests_name("V4", tests, NULL, NULL);
    dsv4_checkpoint_close(&checkpoint);

    open_model(DSV4_SOURCE_DIR "/tests/data/v41-tiny");
    failures += cmocka_run_group_tests_name("V4.1's tail", tail_tests, NULL, NULL);
    layers_per_stage = 1;
    failures += cmocka_run_group_tests_name("V4.1's tail, cut everywhere", tail_tests, NULL, NULL);
    failures += cmocka_run_group_tests_name("V4.1, cut everywhere", tests, NULL, NULL);
    dsv4_checkpoint_close(&checkpoint);
    return failures;
}
