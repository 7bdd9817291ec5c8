/* The decode loop against a scripted forward step. */
#include "tests/unit/engine/lone_sequence.h"

enum { VOCABULARY = 10, END = 1, PROMPT_LENGTH = 3 };
static const int32_t PROMPT[PROMPT_LENGTH] = {7, 8, 9};

/* Step numbers count from 1, so that 0 means never. */
typedef struct {
    int32_t says[8];
    bool as_tokens;
    size_t fail_in_step, cancel_in_step, cancel_after_emits, no_token_in_step;
    bool emit_fails;

    float logits[VOCABULARY];
    dsv4_round_result result;
    int32_t fed[16], emitted[8];
    size_t steps, fed_count, emits;
    dsv4_status status;
    dsv4_finish finish;
} script;

static dsv4_status submit(void *context, const dsv4_scheduled_step *scheduled, dsv4_error *err)
{
    script *s = context;
    const dsv4_segment *segment = scheduled->step.segments;
    assert_int_equal(scheduled->step.segment_count, 1);
    assert_int_equal(segment->position, s->fed_count);
    memcpy(s->fed + s->fed_count, scheduled->step.tokens, segment->count * sizeof *s->fed);
    s->fed_count += segment->count;
    return ++s->steps == s->fail_in_step ? DSV4_FAIL(err, "scripted") : DSV4_OK;
}

static dsv4_status collect(void *context, dsv4_step_output *out, dsv4_error *err)
{
    (void)err;
    script *s = context;
    const int32_t next = s->says[s->steps - 1];
    for (int32_t t = 0; t < VOCABULARY; t++)
        s->logits[t] = t == next ? 0 : -INFINITY;
    s->result = (dsv4_round_result){s->steps != s->no_token_in_step, .tokens = {next}};
    *out = s->as_tokens ? (dsv4_step_output){.rounds = &s->result} : (dsv4_step_output){s->logits};
    return DSV4_OK;
}

static dsv4_status poll_script(void *context, dsv4_error *err)
{
    (void)err;
    const script *s = context;
    const bool stops = (s->cancel_in_step && s->steps >= s->cancel_in_step) ||
                       (s->cancel_after_emits && s->emits >= s->cancel_after_emits);
    return stops ? DSV4_STOPPED : DSV4_OK;
}

static dsv4_status on_token(dsv4_sequence *sequence, dsv4_error *err)
{
    script *s = sequence->owner;
    s->emitted[s->emits++] = sequence->reply.tokens[sequence->reply.count - 1];
    return s->emit_fails ? DSV4_FAIL(err, "scripted") : DSV4_OK;
}

static script play(script s, size_t limit)
{
    const dsv4_reply_params params = {PROMPT_LENGTH, limit, .end_token_count = 1,
                                      .end_tokens = {END}};
    dsv4_sequence sequence = {.hooks = &(dsv4_sequence_hooks){on_token}, .owner = &s};
    dsv4_reply *reply = &sequence.reply;
    dsv4_error err;
    assert_ok(dsv4_reply_init(reply, &params, PROMPT, scratch_for(VOCABULARY), &err));
    s.status = run_alone(&sequence, (dsv4_forward){&s, submit, collect, poll_script},
                         (dsv4_draft_config){0}, &(dsv4_engine_counts){0});
    s.finish = reply->finish;
    assert_int_equal(reply->count, s.emits);
    assert_memory_equal(reply->tokens, s.emitted, s.emits * sizeof(int32_t));
    dsv4_reply_free(reply);
    return s;
}

static void expect(script s, dsv4_status status, dsv4_finish finish, size_t steps, size_t emits)
{
    assert_int_equal(s.status, status);
    assert_int_equal(s.finish, finish);
    assert_int_equal(s.steps, steps);
    assert_int_equal(s.emits, emits);
    assert_memory_equal(s.emitted, s.says, emits * sizeof(int32_t));
}

static void the_last_token_is_never_fed(void **state)
{
    (void)state;
    for (int as_tokens = 0; as_tokens < 2; as_tokens++) {
        const script s = play((script){{4, 5, 6, 2}, as_tokens}, 3);
        expect(s, DSV4_OK, DSV4_FINISH_LENGTH, 3, 3);
        assert_int_equal(s.fed_count, 5);
        assert_memory_equal(s.fed, ((int32_t[]){7, 8, 9, 4, 5}), 5 * sizeof(int32_t));
    }
}

static void an_end_token_is_emitted_and_outranks_the_length(void **state)
{
    (void)state;
    expect(play((script){{4, END, 6}}, 5), DSV4_OK, DSV4_FINISH_END_TOKEN, 2, 2);
    expect(play((script){{4, END, 6}}, 2), DSV4_OK, DSV4_FINISH_END_TOKEN, 2, 2);
}

static void a_limit_of_zero_runs_nothing(void **state)
{
    (void)state;
    expect(play((script){{4}}, 0), DSV4_OK, DSV4_FINISH_LENGTH, 0, 0);
}

static void cancelling_discards_the_candidate(void **state)
{
    (void)state;
    expect(play((script){{4, 5, 6}, .cancel_in_step = 2}, 5), DSV4_STOPPED, DSV4_FINISH_CANCELLED,
           2, 1);
    expect(play((script){{4, 5, 6}, .cancel_after_emits = 2}, 5), DSV4_STOPPED,
           DSV4_FINISH_CANCELLED, 2, 2);
}

static void a_failure_leaves_what_was_committed(void **state)
{
    (void)state;
    expect(play((script){{4, 5, 6}, .fail_in_step = 3}, 5), DSV4_FAILED, DSV4_UNFINISHED, 3, 2);
    expect(play((script){{4, 5}, true, .no_token_in_step = 2}, 5), DSV4_FAILED, DSV4_UNFINISHED, 2,
           1);
    expect(play((script){{4, 5}, .emit_fails = true}, 5), DSV4_FAILED, DSV4_UNFINISHED, 1, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_last_token_is_never_fed),
        cmocka_unit_test(an_end_token_is_emitted_and_outranks_the_length),
        cmocka_unit_test(a_limit_of_zero_runs_nothing),
        cmocka_unit_test(cancelling_discards_the_candidate),
        cmocka_unit_test(a_failure_leaves_what_was_committed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
