/* Rounds of drafts against a scripted model, the lookup drafter, and the choice of a width. */
#include "base/random.h"
#include "tests/unit/engine/lone_sequence.h"

enum { VOCABULARY = 16, PROMPT_LENGTH = 2, MOST = 400 };

/* Its next token depends on all that it has been fed, so a wrong rewind shows. */
typedef struct {
    uint64_t seed;
    size_t right_in_100, limit;
    int32_t fed[PROMPT_LENGTH + MOST];
    float logits[1 + DSV4_MAX_DRAFTS][VOCABULARY];
    size_t announced;
    double draft_seconds; /* what a step takes for each draft, beside its own second */
    int confidence;       /* 1: high for right drafts; -1: high for wrong ones; 0: none */
} model;

static double now;

static double scripted_clock(void)
{
    return now;
}

static int32_t follower(const int32_t *tokens, size_t count)
{
    uint64_t state = 0;
    for (size_t i = 0; i < count; i++)
        state += (uint64_t)tokens[i] + dsv4_random_word(&state);
    return (int32_t)dsv4_random_below(&state, VOCABULARY);
}

static dsv4_status submit(void *context, const dsv4_scheduled_step *scheduled, dsv4_error *err)
{
    (void)err;
    model *m = context;
    const dsv4_segment *segment = scheduled->step.segments;
    const size_t end = segment->position + segment->count, drafts = segment->logit_rows - 1;
    assert_true(end < PROMPT_LENGTH + m->limit && drafts <= m->announced);
    m->announced = scheduled->next_drafts;
    now += (1 + m->draft_seconds * (double)drafts) *
           (0.9 + 0.002 * (double)dsv4_random_below(&m->seed, 100));
    memcpy(m->fed + segment->position, scheduled->step.tokens, segment->count * sizeof *m->fed);
    for (size_t row = 0; row <= drafts; row++) {
        const int32_t next = follower(m->fed, end - drafts + row);
        for (int32_t t = 0; t < VOCABULARY; t++)
            m->logits[row][t] = t == next ? 0 : -INFINITY;
    }
    return DSV4_OK;
}

static dsv4_status collect(void *context, dsv4_step_output *out, dsv4_error *err)
{
    (void)err;
    *out = (dsv4_step_output){((model *)context)->logits[0]};
    return DSV4_OK;
}

static dsv4_status draft(void *context, const dsv4_draft_job *job, size_t count, dsv4_error *err)
{
    (void)count, (void)err;
    model *m = context;
    int32_t text[PROMPT_LENGTH + MOST];
    const size_t length = dsv4_reply_length(job->round.reply);
    memcpy(text, job->round.reply->history, length * sizeof *text);
    for (size_t i = 0; i < job->drafts->count; i++) {
        const bool right = dsv4_random_below(&m->seed, 100) < m->right_in_100;
        job->drafts->tokens[i] = text[length + i] =
            (follower(text, length + i) + !right) % VOCABULARY;
        if (m->confidence)
            job->drafts->confidences[i] = (float)(m->confidence * (right ? 3 : -3));
    }
    return DSV4_OK;
}

static void start(dsv4_reply *reply, size_t limit)
{
    dsv4_error err;
    assert_ok(dsv4_reply_init(reply, &(dsv4_reply_params){PROMPT_LENGTH, limit},
                              (const int32_t[]){3, 3}, scratch_for(VOCABULARY), &err));
}

/* Checks that the tokens are those of plain decoding. */
static dsv4_engine_counts play_model(model m, size_t least, size_t most)
{
    const size_t limit = m.limit;
    dsv4_sequence sequence = {.hooks = &(dsv4_sequence_hooks){0}};
    dsv4_reply *reply = &sequence.reply;
    start(reply, limit);
    dsv4_engine_counts counts;
    assert_int_equal(
        run_alone(&sequence,
                  (dsv4_forward){&m, submit, collect, .draft = draft, .clock = scripted_clock},
                  (dsv4_draft_config){DSV4_DRAFTS_BY_MODEL, least, most}, &counts),
        DSV4_OK);
    assert_int_equal(reply->count, limit);
    assert_int_equal(1 + counts.rounds + counts.accepted, limit);
    for (size_t i = 0; i < limit; i++)
        assert_int_equal(reply->tokens[i], follower(reply->history, PROMPT_LENGTH + i));
    dsv4_reply_free(reply);
    return counts;
}

static dsv4_engine_counts play(size_t limit, size_t right_in_100, size_t least, size_t most)
{
    return play_model((model){limit, right_in_100, limit}, least, most);
}

static void any_width_gives_the_plain_tokens_and_stays_within_the_reply(void **state)
{
    (void)state;
    for (size_t width = 0; width <= DSV4_MAX_DRAFTS; width++)
        for (size_t limit = 1; limit < 40; limit++) {
            assert_int_equal(play(limit, 0, width, width).accepted, 0);
            play(limit, 80, width, width);
            assert_int_equal(play(limit, 100, width, width).rounds,
                             dsv4_ceil_div(limit - 1, width + 1));
        }
}

/* The engine's guess is always 0.18 for a draft. */
static double speedup(size_t right_in_100, double draft_seconds, int confidence)
{
    const dsv4_engine_counts counts = play_model(
        (model){1, right_in_100, MOST, .draft_seconds = draft_seconds, confidence}, 0, 5);
    const double gain = (double)(counts.rounds + counts.accepted) /
                        ((double)counts.rounds + draft_seconds * (double)counts.drafted);
    print_message("right %zu, cost %.2f, confidence %d: %.3f\n", right_in_100, draft_seconds,
                  confidence, gain);
    return gain;
}

static void the_window_follows_the_drafts(void **state)
{
    (void)state;
    assert_true(speedup(0, 0.18, 0) > 0.97);
    assert_true(speedup(75, 0.18, 0) > 1.6);
    assert_true(speedup(100, 0.18, 0) > 2.9); /* 3.16, but for the plain steps that are timed */
}

/* At best these give 1, 1.09 and 2.6. The guess alone would give 0.74, 0.98 and 2.5. */
static void the_window_follows_the_clock(void **state)
{
    (void)state;
    assert_true(speedup(75, 0.9, 0) > 0.96);
    assert_true(speedup(75, 0.6, 0) > 1.0);
    assert_true(speedup(75, 0.05, 0) > 2.3);
}

static void confidence_counts_as_far_as_it_is_borne_out(void **state)
{
    (void)state;
    const double without = speedup(60, 0.18, 0);
    assert_true(speedup(60, 0.18, 1) > 1.15 * without);
    assert_true(speedup(60, 0.18, -1) > 0.95 * without);
}

static void drafts_that_get_better_are_noticed(void **state)
{
    (void)state;
    dsv4_draft_length draft_length = dsv4_draft_length_start(0, 5);
    price_drafts(NULL, 1, draft_length.costs);
    for (size_t round = 0; round < 100000; round++)
        dsv4_draft_length_learn(&draft_length, NULL, dsv4_draft_length_choose(&draft_length), 0);
    size_t width = 0;
    for (size_t round = 0; round < 80; round++) {
        width = dsv4_draft_length_choose(&draft_length);
        dsv4_draft_length_learn(&draft_length, NULL, width, width);
    }
    assert_int_equal(width, 5);
}

static void lookup_takes_the_longest_and_then_the_latest_match(void **state)
{
    (void)state;
    static const struct {
        const char *history;
        size_t limit;
        const char *proposal;
    } CASES[] = {{"1234123", 5, "4123"}, {"91235812369123", 2, "58"}, {"12351236123", 2, "61"},
                 {"7777", 4, "7"},       {"123423", 4, ""},           {"777", 4, ""}};
    for (size_t c = 0; c < DSV4_COUNT(CASES); c++) {
        const size_t length = strlen(CASES[c].history);
        dsv4_arena arena = {0};
        dsv4_lookup lookup = dsv4_lookup_plan(length, &arena);
        int32_t history[16], drafts[8];
        size_t count = 0;
        for (size_t i = 0; i < length; i++) {
            history[i] = (unsigned char)CASES[c].history[i];
            if (i % 3 == 0 || i + 1 == length)
                count = dsv4_lookup_propose(&lookup, history, i + 1, CASES[c].limit, drafts);
        }
        assert_int_equal(count, strlen(CASES[c].proposal));
        for (size_t i = 0; i < count; i++)
            assert_int_equal(drafts[i], CASES[c].proposal[i]);
        dsv4_arena_free(&arena);
    }
}

static void a_lookup_without_memory_proposes_nothing(void **state)
{
    (void)state;
    dsv4_arena arena = {0};
    dsv4_lookup lookup = dsv4_lookup_plan(SIZE_MAX / 16, &arena);
    const int32_t history[] = {7, 7, 7, 7, 7};
    int32_t drafts[4];
    assert_true(arena.failed);
    assert_int_equal(dsv4_lookup_propose(&lookup, history, 5, 4, drafts), 0);
    dsv4_arena_free(&arena);
}

static void a_bad_row_fails_only_when_it_comes_first(void **state)
{
    (void)state;
    float logits[2][VOCABULARY] = {{[5] = 100}, {NAN}};
    dsv4_reply reply;
    dsv4_error err;
    start(&reply, 4);
    assert_ok(dsv4_reply_commit_round(&reply, &(dsv4_round_output){logits[0]},
                                      &(dsv4_round){(const int32_t[]){5}, 1}, &err));
    assert_int_equal(reply.count, 1);
    assert_int_equal(reply.tokens[0], 5);
    assert_int_equal(reply.fault.status, DSV4_SAMPLED);
    assert_int_not_equal(
        dsv4_reply_commit_round(&reply, &(dsv4_round_output){logits[1]}, &(dsv4_round){0}, &err),
        DSV4_OK);
    dsv4_reply_free(&reply);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_width_gives_the_plain_tokens_and_stays_within_the_reply),
        cmocka_unit_test(the_window_follows_the_drafts),
        cmocka_unit_test(the_window_follows_the_clock),
        cmocka_unit_test(confidence_counts_as_far_as_it_is_borne_out),
        cmocka_unit_test(drafts_that_get_better_are_noticed),
        cmocka_unit_test(a_lookup_without_memory_proposes_nothing),
        cmocka_unit_test(a_bad_row_fails_only_when_it_comes_first),
        cmocka_unit_test(lookup_takes_the_longest_and_then_the_latest_match),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
