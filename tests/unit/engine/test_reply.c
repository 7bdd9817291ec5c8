/* Choosing, guessing and committing tokens. */
#include "base/random.h"
#include "base/util.h"
#include "rank/sample/reply.h"
#include "tests/unit/allocations.h"
#include "tests/unit/engine/lone_sequence.h"

enum { LIMIT = 8, MARKER = 0 };
static float logits[131072];

static const dsv4_sampling CHAINS[] = {
    {0},
    {4, {{DSV4_TOP_K, 40}, {DSV4_TOP_P, 0.95}, {DSV4_MIN_P, 0.05}, {DSV4_TEMPERATURE, 0.8}}},
    {.selector = DSV4_SELECT_MIROSTAT_1, .tau = 5, .eta = 0.1},
    {.selector = DSV4_SELECT_MIROSTAT_2, .tau = 5, .eta = 0.1},
    {1, {{DSV4_DRY, 0.8, .last_n = 64, .base = 1.75, .allowed_length = 2}}, .breaker_count = 2},
    {2, {{DSV4_PENALTIES, 1.5, .last_n = 4, .frequency = 2}, {DSV4_TOP_P, 0.9}}},
};

static void start(dsv4_reply *reply, dsv4_reply_params request, size_t vocabulary)
{
    dsv4_error err;
    static int32_t prompt[1 << 16];
    assert_true(request.prompt_length <= DSV4_COUNT(prompt));
    for (size_t i = 0; i < request.prompt_length; i++)
        prompt[i] = (int32_t)(i % 3);
    assert_ok(dsv4_reply_init(reply, &request, prompt, scratch_for(vocabulary), &err));
    if (request.sampling.breaker_count > 0) {
        reply->sampler.repetition.breakers[0] = (dsv4_breaker){1, {13}};
        reply->sampler.repetition.breakers[1] = (dsv4_breaker){2, {27, 28}};
    }
}

static int32_t choose(dsv4_reply *reply)
{
    dsv4_error err;
    int32_t token = -1;
    assert_ok(dsv4_reply_choose(reply, logits, &token, &err));
    return token;
}

static void sampling_allocates_nothing(void **state)
{
    (void)state;
    static const size_t SIZES[] = {4, 32, 1024, 131072};
    uint64_t random = 1;
    for (size_t i = 0; i < DSV4_COUNT(SIZES) * DSV4_COUNT(CHAINS); i++) {
        const size_t vocabulary = SIZES[i % DSV4_COUNT(SIZES)], at_start = allocated_bytes;
        dsv4_reply reply;
        start(&reply,
              (dsv4_reply_params){dsv4_min(vocabulary, 96), 3, i, CHAINS[i / DSV4_COUNT(SIZES)],
                                  .wants_logprobs = true, .alternatives = 5},
              vocabulary);
        const size_t when_ready = allocated_bytes;
        assert_true(when_ready > at_start); /* so the counter works */
        dsv4_random_floats(&random, 6, logits, vocabulary);
        while (reply.finish == DSV4_UNFINISHED)
            dsv4_reply_commit(&reply, choose(&reply));
        assert_int_equal(allocated_bytes, when_ready);
        dsv4_reply_free(&reply);
    }
}

static void guesses_foresee_choices_and_change_nothing(void **state)
{
    (void)state;
    enum { VOCABULARY = 12, LENGTH = DSV4_MAX_AHEAD + 1 };
    uint64_t random = 2;
    dsv4_random_floats(&random, 2, logits, VOCABULARY);
    for (size_t i = 0; i < DSV4_COUNT(CHAINS); i++) {
        dsv4_reply plain, guessing;
        dsv4_error err;
        start(&plain, (dsv4_reply_params){5, LENGTH, 9, CHAINS[i]}, VOCABULARY);
        start(&guessing, plain.params, VOCABULARY);
        while (plain.finish == DSV4_UNFINISHED)
            dsv4_reply_commit(&plain, choose(&plain));
        for (size_t done = 0; done < LENGTH; done++) {
            const int32_t chosen = choose(&guessing);
            for (size_t ahead = 0; done + ahead < LENGTH; ahead++) {
                int32_t guess = -1;
                assert_ok(
                    dsv4_reply_guess(&guessing, logits, plain.tokens + done, ahead, &guess, &err));
                if (ahead == 0 || CHAINS[i].eta == 0)
                    assert_int_equal(guess, plain.tokens[done + ahead]);
            }
            dsv4_reply_commit(&guessing, chosen);
        }
        assert_int_equal(guessing.digest, plain.digest);
        assert_near(guessing.mu, plain.mu, 0);
        dsv4_reply_free(&plain);
        dsv4_reply_free(&guessing);
    }
}

static void mu_moves_only_when_the_drawn_token_is_committed(void **state)
{
    (void)state;
    memset(logits, 0, 4 * sizeof *logits);
    dsv4_reply reply;
    start(&reply, (dsv4_reply_params){1, LIMIT, 1, CHAINS[3]}, 4);
    dsv4_reply_commit(&reply, (choose(&reply) + 1) % 4);
    const int32_t token = choose(&reply);
    assert_near(reply.mu, 10, 0);
    for (int times = 0; times < 2; times++) {
        dsv4_reply_commit(&reply, token);
        assert_near(reply.mu, 10 - 0.1 * (2 - 5), 1e-12);
    }
    dsv4_reply_free(&reply);
}

/* One digit for each token. Before `joins` the reply only commits, as if others chose. */
static void expect_budget(dsv4_budget budget, const char *candidates, const char *wanted)
{
    for (size_t joins = 0; joins < LIMIT; joins++) {
        dsv4_reply reply;
        start(&reply, (dsv4_reply_params){2, LIMIT, .budget = budget}, 10);
        for (size_t i = 0; i < LIMIT; i++) {
            for (int t = 0; t < 10; t++)
                logits[t] = t == candidates[i] - '0' ? 0 : -INFINITY;
            if (i >= joins)
                assert_int_equal(choose(&reply), wanted[i] - '0');
            dsv4_reply_commit(&reply, wanted[i] - '0');
        }
        dsv4_reply_free(&reply);
    }
}

static void the_budget_closes_reasoning_once(void **state)
{
    (void)state;
    expect_budget((dsv4_budget){3, 1, {MARKER}}, "12345678", "12345078");
    expect_budget((dsv4_budget){3, 2, {9, MARKER}}, "12345678", "12345908");
    expect_budget((dsv4_budget){3, 2, {9, MARKER}}, "12345078", "12345078");
    expect_budget((dsv4_budget){4, 3, {9, 9, MARKER}}, "12345078", "12349908");
    expect_budget((dsv4_budget){3, 1, {MARKER}}, "10345678", "10345678");
    expect_budget((dsv4_budget){8, 1, {MARKER}}, "12345678", "02345678");
    expect_budget((dsv4_budget){3, 0}, "12345678", "12345678");

    assert_int_equal(dsv4_budget_reserve(65536, 4096, SIZE_MAX), 4096);
    assert_int_equal(dsv4_budget_reserve(9, 4096, SIZE_MAX), 4);
    assert_int_equal(dsv4_budget_reserve(100, 10, 30), 70);
    assert_int_equal(dsv4_budget_reserve(100, 10, 95), 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sampling_allocates_nothing),
        cmocka_unit_test(guesses_foresee_choices_and_change_nothing),
        cmocka_unit_test(mu_moves_only_when_the_drawn_token_is_committed),
        cmocka_unit_test(the_budget_closes_reasoning_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
