/* Steps and segments on the tiny model: however a sequence is fed, it gets the same bits. */
#include "base/random.h"
#include "rank/model/stage.h"
#include "tests/unit/allocations.h"
#include "tests/unit/unit.h"

enum { VOCABULARY = 512, LENGTH = 300, SLOTS = 3 };

static dsv4_checkpoint checkpoint;
static int32_t texts[SLOTS][LENGTH];
static float alone[SLOTS][LENGTH][VOCABULARY]; /* each text's logits, fed whole and alone */
static float logits[LENGTH][VOCABULARY];

static dsv4_stage *load(size_t total_positions)
{
    const dsv4_stage_options options = {
        .end_layer = checkpoint.config.layer_count,
        .limits = {LENGTH, LENGTH, SLOTS, LENGTH, total_positions},
        .cache_rounding = true,
        .backend.threads = 2,
    };
    dsv4_stage *stage;
    dsv4_error err;
    const dsv4_loader loader = {.checkpoint = &checkpoint, .adoption = DSV4_ADOPT_ALL, .err = &err};
    assert_ok(dsv4_stage_load(loader, &options, &stage));
    return stage;
}

static dsv4_status try_feed(dsv4_stage *stage, size_t slot, size_t text, size_t first, size_t end,
                            dsv4_error *err)
{
    const uint32_t count = (uint32_t)(end - first);
    const dsv4_segment segment = {(uint32_t)slot, (uint32_t)first, count, count};
    return dsv4_stage_run(stage, &(dsv4_step){&segment, 1, texts[text] + first}, NULL, logits[0],
                          err);
}

static void feed(dsv4_stage *stage, size_t slot, size_t text, size_t first, size_t end)
{
    dsv4_error err;
    assert_ok(try_feed(stage, slot, text, first, end, &err));
}

static void feed_and_check(dsv4_stage *stage, size_t slot, size_t text, size_t first, size_t end)
{
    feed(stage, slot, text, first, end);
    assert_memory_equal(logits, alone[text][first], (end - first) * sizeof logits[0]);
}

/* Texts 0 and 1 agree up to SHARED, which is inside a page and inside every kind of group. */
enum { SHARED = 261 };

static int set_up(void **state)
{
    (void)state;
    dsv4_error err;
    assert_ok(dsv4_checkpoint_open(DSV4_SOURCE_DIR "/tests/data/v4-tiny", &checkpoint, &err));
    uint64_t seed = 1;
    for (size_t text = 0; text < SLOTS; text++) {
        for (size_t i = 0; i < LENGTH; i++)
            texts[text][i] = text == 1 && i < SHARED
                                 ? texts[0][i]
                                 : (int32_t)dsv4_random_below(&seed, VOCABULARY);
        dsv4_stage *stage = load(LENGTH);
        feed(stage, 0, text, 0, LENGTH);
        memcpy(alone[text], logits, sizeof logits);
        dsv4_stage_free(stage);
    }
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    dsv4_checkpoint_close(&checkpoint);
    return 0;
}

static void neighbours_in_a_step_change_nothing_and_nothing_is_allocated(void **state)
{
    (void)state;
    dsv4_stage *stage = load((size_t)SLOTS * LENGTH);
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
        assert_ok(
            dsv4_stage_run(stage, &(dsv4_step){segments, count, tokens}, NULL, logits[0], &err));
        for (size_t s = 0, row = 0; s < count; row += segments[s++].logit_rows)
            assert_memory_equal(
                logits[row],
                alone[segments[s].slot][done[segments[s].slot] - segments[s].logit_rows],
                segments[s].logit_rows * sizeof logits[0]);
    }
    assert_int_equal(allocated_bytes, allocated);
    dsv4_stage_free(stage);
}

static void odd_batches_at_odd_offsets_equal_each_sequence_alone(void **state)
{
    (void)state;
    static const uint32_t COUNTS[] = {3, 5, 6, 7};
    dsv4_stage *stage = load((size_t)SLOTS * LENGTH);
    for (uint32_t trial = 0; trial < 2 * DSV4_COUNT(COUNTS); trial++) {
        const uint32_t offset = 32 + trial % 2, count = COUNTS[trial / 2];
        dsv4_segment segments[SLOTS];
        int32_t tokens[LENGTH];
        for (uint32_t slot = 0; slot < SLOTS; slot++) {
            feed(stage, slot, slot, 0, offset);
            segments[slot] = (dsv4_segment){slot, offset, count, count};
            memcpy(tokens + (size_t)slot * count, texts[slot] + offset, count * sizeof *tokens);
        }
        dsv4_error err;
        assert_ok(
            dsv4_stage_run(stage, &(dsv4_step){segments, SLOTS, tokens}, NULL, logits[0], &err));
        for (size_t slot = 0; slot < SLOTS; slot++)
            assert_memory_equal(logits[slot * count], alone[slot][offset],
                                count * sizeof logits[0]);
    }
    dsv4_stage_free(stage);
}

/* Wrong tokens cross every window wrap, group boundary and page boundary before being undone. */
static void going_back_undoes_tokens(void **state)
{
    (void)state;
    dsv4_stage *stage = load(LENGTH);
    for (size_t at = 0; at < LENGTH; at += 5) {
        feed(stage, 0, 2, at, dsv4_min(at + DSV4_MAX_REWIND, LENGTH));
        feed_and_check(stage, 0, 0, at, at + 5);
    }
    dsv4_stage_free(stage);
}

static void a_fork_and_its_origin_go_their_own_ways(void **state)
{
    (void)state;
    dsv4_stage *stage = load(LENGTH);
    feed(stage, 2, 0, 0, SHARED);
    dsv4_stage_fork(stage, 2, 0);
    for (size_t at = SHARED; at < LENGTH; at += 13) {
        feed_and_check(stage, 2, 0, at, at + 13);
        feed_and_check(stage, 0, 1, at, at + 13);
    }
    dsv4_stage_free(stage);
}

static void a_segment_can_fork_with_or_without_tokens(void **state)
{
    (void)state;
    dsv4_stage *stage = load((size_t)SLOTS * LENGTH);
    dsv4_error err;
    feed(stage, 2, 0, 0, SHARED);
    const dsv4_segment segments[] = {{0, SHARED, .forks = true, .parent = 2},
                                     {1, SHARED, 1, 1, .forks = true, .parent = 2},
                                     {1, SHARED, .forks = true, .parent = SLOTS}};
    const int32_t *tokens = texts[0] + SHARED;
    assert_ok(dsv4_stage_run(stage, &(dsv4_step){segments, 1, tokens}, NULL, logits[0], &err));
    feed_and_check(stage, 0, 1, SHARED, LENGTH);
    assert_ok(dsv4_stage_run(stage, &(dsv4_step){segments + 1, 1, tokens}, NULL, logits[0], &err));
    assert_memory_equal(logits[0], alone[0][SHARED], sizeof logits[0]);
    assert_fails(dsv4_stage_run(stage, &(dsv4_step){segments + 2, 1, tokens}, NULL, NULL, &err),
                 DSV4_FAILED, "cannot be forked");
    dsv4_stage_free(stage);
}

static void pages_return_to_the_pool(void **state)
{
    (void)state;
    dsv4_stage *stage = load(LENGTH); /* 4 pages, of which a text takes 2 */
    dsv4_error err;
    feed(stage, 0, 0, 0, LENGTH);
    feed(stage, 1, 1, 0, LENGTH);
    assert_fails(try_feed(stage, 2, 2, 0, 1, &err), DSV4_FAILED, "is full");
    feed_and_check(stage, 1, 2, 0, 100);
    feed_and_check(stage, 2, 0, 0, 200);
    feed_and_check(stage, 1, 2, 100, 256);
    dsv4_stage_free(stage);
}

static void a_segment_must_follow_its_sequence(void **state)
{
    (void)state;
    dsv4_stage *stage = load(LENGTH);
    dsv4_error err;
    feed(stage, 0, 0, 0, 50);
    assert_fails(try_feed(stage, 0, 0, 51, 52, &err), DSV4_FAILED, "from position 51");
    assert_fails(try_feed(stage, 0, 0, 49 - DSV4_MAX_REWIND, 52, &err), DSV4_FAILED,
                 "cannot go on");
    assert_fails(try_feed(stage, SLOTS, 0, 0, 1, &err), DSV4_FAILED, "no room");
    dsv4_stage_free(stage);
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
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
