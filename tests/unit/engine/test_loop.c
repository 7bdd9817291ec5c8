/* The decode loop against a scripted forward step. */
#include "rank/engine/loop.h"
#include "tests/unit/unit.h"

enum { VOCABULARY = 10, END = 1, PROMPT_LENGTH = 3 };
static const int32_t PROMPT[PROMPT_LENGTH] = {7, 8, 9};

/* Step numbers count from 1, so that 0 means never. */
typedef struct {
    int32_t says[8];
    bool as_tokens;
    size_t fail_in_step, stop_in_step, cancel_in_step, cancel_after_emits, short_logits_in_step;
    bool emit_fails;

    float logits[VOCABULARY];
    int32_t fed[16], emitted[8];
    size_t steps, fed_count, emits;
    dsv4_status status;
    dsv4_finish finish;
} script;

static dsv4_status forward(void *context, const dsv4_round *round, dsv4_round_output *out,
                           dsv4_error *err)
{
    script *s = context;
    assert_int_equal(round->position, s->fed_count);
    memcpy(s->fed + round->position, round->tokens, round->count * sizeof *s->fed);
    s->fed_count += round->count;
    const int32_t next = s->says[s->steps++];
    if (s->steps == s->fail_in_step)
        return DSV4_FAIL(err, "scripted");
    if (s->steps == s->stop_in_step)
        return DSV4_STOPPED;
    for (int32_t t = 0; t < VOCABULARY; t++)
        s->logits[t] = t == next ? 0 : -INFINITY;
    *out = (dsv4_round_output){s->as_tokens ? NULL : s->logits,
                               VOCABULARY - (s->steps == s->short_logits_in_step),
                               &s->says[s->steps - 1], s->as_tokens};
    return DSV4_OK;
}

static bool cancelled(void *context)
{
    const script *s = context;
    return (s->cancel_in_step && s->steps >= s->cancel_in_step) ||
           (s->cancel_after_emits && s->emits >= s->cancel_after_emits);
}

static dsv4_status emit(void *context, int32_t token, dsv4_error *err)
{
    script *s = context;
    s->emitted[s->emits++] = token;
    return s->emit_fails ? DSV4_FAIL(err, "scripted") : DSV4_OK;
}

static script play(script s, size_t limit)
{
    const dsv4_reply_params request = {PROMPT_LENGTH, limit, .end_token_count = 1,
                                       .end_tokens = {END}};
    dsv4_reply reply;
    dsv4_error err;
    assert_ok(dsv4_reply_init(&reply, &request, VOCABULARY, &err));
    memcpy(reply.history, PROMPT, sizeof PROMPT);
    s.status = dsv4_decode(&reply, &(dsv4_decode_hooks){&s, forward, cancelled, emit}, NULL,
                           &(dsv4_decode_counts){0}, &err);
    s.finish = reply.finish;
    assert_int_equal(reply.count, s.emits);
    assert_memory_equal(reply.tokens, s.emitted, s.emits * sizeof(int32_t));
    dsv4_reply_free(&reply);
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

static void cancelling_discards_the_candidate_and_is_no_failure(void **state)
{
    (void)state;
    expect(play((script){{4, 5, 6}, .cancel_in_step = 2}, 5), DSV4_OK, DSV4_FINISH_CANCELLED, 2, 1);
    expect(play((script){{4, 5, 6}, .cancel_after_emits = 2}, 5), DSV4_OK, DSV4_FINISH_CANCELLED, 2,
           2);
    expect(play((script){{4, 5, 6}, .stop_in_step = 1}, 5), DSV4_OK, DSV4_FINISH_CANCELLED, 1, 0);
}

static void failures_end_the_reply(void **state)
{
    (void)state;
    expect(play((script){{4, 5, 6}, .fail_in_step = 3}, 5), DSV4_FAILED, DSV4_FINISH_ERROR, 3, 2);
    expect(play((script){{4, 5}, .short_logits_in_step = 2}, 5), DSV4_FAILED, DSV4_FINISH_ERROR, 2,
           1);
    expect(play((script){{4, 5}, .emit_fails = true}, 5), DSV4_FAILED, DSV4_FINISH_ERROR, 1, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_last_token_is_never_fed),
        cmocka_unit_test(an_end_token_is_emitted_and_outranks_the_length),
        cmocka_unit_test(a_limit_of_zero_runs_nothing),
        cmocka_unit_test(cancelling_discards_the_candidate_and_is_no_failure),
        cmocka_unit_test(failures_end_the_reply),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
