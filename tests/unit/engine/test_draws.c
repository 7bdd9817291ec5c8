/* Properties of the sampler, on seeded random input. */
#include <float.h>

#include "base/random.h"
#include "base/util.h"
#include "bench/sampler/plain.h"
#include "rank/sample/sampler.h"
#include "tests/unit/unit.h"

#define ANY_OF(random, values) ((values)[dsv4_random_below(random, DSV4_COUNT(values))])

enum { FULL_VOCABULARY = 129280 };
static float logits[FULL_VOCABULARY];

/* The plain formula gets logits with the biases added, which are chosen to add exactly. */
static void compare_with_plain(uint64_t *random, size_t vocabulary, plain_settings s,
                               size_t bias_count)
{
    static dsv4_candidate storage[FULL_VOCABULARY];
    static float biased[FULL_VOCABULARY];
    const dsv4_sampling sampling = {4,
                                    {{DSV4_TOP_K, (double)s.top_k},
                                     {DSV4_TOP_P, s.top_p},
                                     {DSV4_MIN_P, s.min_p},
                                     {DSV4_TEMPERATURE, s.temperature}},
                                    .bias_count = bias_count};
    dsv4_sampler sampler;
    dsv4_error err;
    assert_ok(dsv4_sampler_init(&sampler, &sampling, vocabulary, 0, &err));
    memcpy(biased, logits, vocabulary * sizeof *logits);
    for (size_t i = 0; i < bias_count; i++) {
        const int32_t best =
            plain_filter(biased, vocabulary, (plain_settings){1, 1, 0, 1}, storage).at->token;
        sampler.biases[i] = (dsv4_bias){best, i % 2 ? -logits[best] : -INFINITY};
        biased[best] += (float)sampler.biases[i].amount;
    }
    const dsv4_candidates kept = plain_filter(biased, vocabulary, s, storage);
    for (size_t position = 0; position < 4; position++) {
        const dsv4_occasion occasion = {dsv4_random_word(random), position};
        dsv4_sampled draw;
        assert_ok(dsv4_sample(&sampler, logits, &occasion, &draw, &err));
        assert_int_equal(draw.token, plain_draw(kept, occasion.seed, position));
        assert_int_equal(dsv4_candidates_list_all(&sampler.pool).count, kept.count);
    }
    dsv4_sampler_free(&sampler);
}

static void fast_draws_equal_the_plain_formula_at_full_size(void **state)
{
    (void)state;
    static const plain_settings CHAINS[] = {{0, 1, 0, 1}, {0, 0.95, 0, 1}, {40, 0.95, 0.05, 0.8}};
    uint64_t random = 1;
    for (size_t i = 0; i < 4 * DSV4_COUNT(CHAINS); i++) {
        make_test_logits(&random, i % 2, logits, FULL_VOCABULARY);
        compare_with_plain(&random, FULL_VOCABULARY, CHAINS[i / 4], 0);
    }
}

static void fast_draws_equal_the_plain_formula_with_ties_masks_and_biases(void **state)
{
    (void)state;
    static const size_t TOP_K[] = {0, 0, 0, 1, 2, 7, 40, 900};
    static const double TOP_P[] = {1, 1, 0, 0.1, 0.5, 0.95, 0.999999}, MIN_P[] = {0, 0, 0.01, 1},
                        TEMPERATURE[] = {1, 1, 1e-20, 0.3, 7};
    uint64_t random = 2;
    for (size_t round = 0; round < 600; round++) {
        const size_t vocabulary = 100 + dsv4_random_below(&random, 3000);
        make_test_logits(&random, round % 2, logits, vocabulary);
        for (size_t t = 0; t < vocabulary; t++) {
            logits[t] = round % 3 == 0 ? floorf(logits[t]) : logits[t];
            logits[t] = round % 5 == 0 && t % 200 > 50 ? -INFINITY : logits[t];
        }
        const plain_settings settings = {ANY_OF(&random, TOP_K), ANY_OF(&random, TOP_P),
                                         ANY_OF(&random, MIN_P), ANY_OF(&random, TEMPERATURE)};
        compare_with_plain(&random, vocabulary, settings, round % 7 < 3 ? 3 : 0);
    }
}

static void top_p_is_exact_when_the_mass_just_meets_it(void **state)
{
    (void)state;
    static const size_t MIN_KEEP_AND_KEPT[][2] = {{0, 512}, {600, 600}, {5000, 1024}};
    memset(logits, 0, 1024 * sizeof *logits);
    for (size_t i = 0; i < 2 * DSV4_COUNT(MIN_KEEP_AND_KEPT); i++) {
        const size_t *expected = MIN_KEEP_AND_KEPT[i / 2];
        const dsv4_sampling sampling = {1, {{DSV4_TOP_P, i % 2 ? 0.5 : 0.4999, expected[0]}}};
        dsv4_sampler sampler;
        dsv4_error err;
        dsv4_sampled draw;
        assert_ok(dsv4_sampler_init(&sampler, &sampling, 1024, 0, &err));
        assert_ok(dsv4_sample(&sampler, logits, &(dsv4_occasion){0}, &draw, &err));
        assert_int_equal(sampler.pool.list.count, expected[1]);
        for (size_t j = 0; j < expected[1]; j++)
            assert_in_range(sampler.pool.list.at[j].token, 0, expected[1] - 1);
        dsv4_sampler_free(&sampler);
    }
}

static void draws_follow_the_softmax(void **state)
{
    (void)state;
    enum { VOCABULARY = 100, DRAWS = 40000 };
    const double ONE_IN_A_THOUSAND = 148.23; /* chi-square, 99 degrees of freedom */
    uint64_t random = 3;
    dsv4_random_floats(&random, 1.5f, logits, VOCABULARY);
    double total = 0;
    for (size_t t = 0; t < VOCABULARY; t++)
        total += exp(logits[t] / 0.8);
    for (size_t run = 0; run < 4; run++) {
        const dsv4_sampling sampling = {
            1, {{DSV4_TEMPERATURE, 0.8}}, run % 2 ? DSV4_SELECT_DIST : DSV4_SELECT_KEYED};
        dsv4_sampler sampler;
        dsv4_error err;
        assert_ok(dsv4_sampler_init(&sampler, &sampling, VOCABULARY, 0, &err));
        double seen[VOCABULARY] = {0}, chi_square = 0;
        for (size_t i = 0; i < DRAWS; i++) {
            const dsv4_occasion occasion = run < 2 ? (dsv4_occasion){7, i} : (dsv4_occasion){i, 7};
            dsv4_sampled draw;
            assert_ok(dsv4_sample(&sampler, logits, &occasion, &draw, &err));
            seen[draw.token]++;
        }
        for (size_t t = 0; t < VOCABULARY; t++) {
            const double expected = DRAWS * exp(logits[t] / 0.8) / total;
            chi_square += (seen[t] - expected) * (seen[t] - expected) / expected;
        }
        assert_near(chi_square, 0, ONE_IN_A_THOUSAND);
        dsv4_sampler_free(&sampler);
    }
}

static double absurd_real(uint64_t *random)
{
    static const double VALUES[] = {0,  1,      -1,   0.5,     0.05,     0.999,    1.75,      3,
                                    40, 1e-300, 1e30, DBL_MAX, -DBL_MAX, INFINITY, -INFINITY, NAN};
    return ANY_OF(random, VALUES);
}

static dsv4_sampling absurd_sampling(uint64_t *random)
{
    static const size_t COUNTS[] = {0, 1, 2, 5, 64, SIZE_MAX};
    dsv4_sampling s = {
        .filter_count = dsv4_random_below(random, 7), .bias_count = 2, .breaker_count = 1};
    s.selector = (dsv4_selector)dsv4_random_below(random, DSV4_SELECT_NOTHING);
    s.tau = absurd_real(random);
    s.eta = absurd_real(random);
    for (dsv4_filter *f = s.filters; f < s.filters + s.filter_count; f++) {
        f->kind = (dsv4_filter_kind)dsv4_random_below(random, DSV4_FILTER_KINDS);
        double *reals[] = {&f->value,     &f->frequency, &f->presence, &f->base,
                           &f->threshold, &f->range,     &f->exponent};
        for (size_t i = 0; i < DSV4_COUNT(reals); i++)
            *reals[i] = absurd_real(random);
        f->min_keep = ANY_OF(random, COUNTS);
        f->last_n = ANY_OF(random, COUNTS);
        f->allowed_length = ANY_OF(random, COUNTS);
    }
    return s;
}

static void absurd_settings_end_in_a_token_or_an_error(void **state)
{
    (void)state;
    enum { ROUNDS = 10000, HISTORY = 40 };
    static const size_t SIZES[] = {1, 2, 3, 9, 64, 65, 700};
    static const float EXTREMES[] = {-INFINITY, -INFINITY, FLT_MAX, -FLT_MAX, FLT_MIN, 0};
    uint64_t random = 4;
    size_t drawn = 0;
    for (size_t round = 0; round < ROUNDS; round++) {
        const size_t vocabulary = ANY_OF(&random, SIZES);
        dsv4_random_floats(&random, 20, logits, vocabulary);
        for (size_t i = 0; i < vocabulary * (round % 3); i++)
            logits[dsv4_random_below(&random, vocabulary)] = ANY_OF(&random, EXTREMES);
        if (round % 50 == 0)
            logits[dsv4_random_below(&random, vocabulary)] = round % 100 ? NAN : INFINITY;
        int32_t history[HISTORY];
        for (size_t i = 0; i < HISTORY; i++)
            history[i] = (int32_t)dsv4_random_below(&random, 5) - 1;

        const dsv4_sampling sampling = absurd_sampling(&random);
        dsv4_sampler sampler;
        dsv4_error err;
        assert_ok(dsv4_sampler_init(&sampler, &sampling, vocabulary, HISTORY, &err));
        for (int32_t i = 0; i < 2; i++)
            sampler.biases[i] = (dsv4_bias){2 * i, absurd_real(&random)};
        sampler.repetition.breakers[0] = (dsv4_breaker){2, {1, 2}};
        const dsv4_occasion occasion = {
            round, round, {history, round % HISTORY}, absurd_real(&random)};
        dsv4_sampled draw;
        if (dsv4_sample(&sampler, logits, &occasion, &draw, &err) == DSV4_OK) {
            drawn++;
            assert_in_range(draw.token, 0, vocabulary - 1);
            assert_true(logits[draw.token] > -INFINITY && round % 50 != 0);
            const dsv4_candidates left = dsv4_candidates_list_all(&sampler.pool);
            for (size_t i = 0; i < left.count; i++)
                assert_true(isfinite(left.at[i].logit));
        } else {
            const dsv4_sample_status invalid =
                round % 50 == 0 && isnan(logits[draw.token]) ? DSV4_NAN_LOGIT : DSV4_INFINITE_LOGIT;
            assert_int_equal(draw.status, round % 50 == 0 ? invalid : DSV4_ALL_MASKED);
        }
        dsv4_sampler_free(&sampler);
    }
    assert_in_range(drawn, ROUNDS * 8 / 10, ROUNDS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fast_draws_equal_the_plain_formula_at_full_size),
        cmocka_unit_test(fast_draws_equal_the_plain_formula_with_ties_masks_and_biases),
        cmocka_unit_test(top_p_is_exact_when_the_mass_just_meets_it),
        cmocka_unit_test(draws_follow_the_softmax),
        cmocka_unit_test(absurd_settings_end_in_a_token_or_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
