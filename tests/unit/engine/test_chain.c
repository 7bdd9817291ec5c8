/* The sampler's stages against recorded cases. */
#include <stdio.h>

#include "base/util.h"
#include "rank/sample/mirostat.h"
#include "rank/sample/sampler.h"
#include "rank/sample/seed.h"
#include "tests/unit/engine/vectors.h"
#include "tests/unit/external.h"

enum { MOST_LOGITS = 10000, MOST_HISTORY = 256 };
static float logits[MOST_LOGITS];

static int load_cases(void **state)
{
    dsv4_error err;
    return (int)dsv4_read_json(DSV4_SOURCE_DIR "/tests/data/samplers.json", (json_t **)state, &err);
}

/* Skips the test if they are absent. The caller releases them. */
static void *load_external_cases(void)
{
    json_t *cases = NULL;
    dsv4_error err;
    assert_ok(dsv4_read_json(external_file("samplers.json").text, &cases, &err));
    return cases;
}

static size_t read_logits(const json_t *vector)
{
    const json_t *values = json_object_get(vector, "logits");
    for (size_t i = 0; i < json_array_size(values); i++) {
        const json_t *value = json_array_get(values, i);
        logits[i] = json_is_string(value) ? strtof(json_string_value(value), NULL)
                                          : (float)json_number_value(value);
    }
    return json_array_size(values);
}

static size_t read_tokens(const json_t *values, int32_t *out)
{
    for (size_t i = 0; i < json_array_size(values); i++)
        out[i] = (int32_t)json_integer_value(json_array_get(values, i));
    return json_array_size(values);
}

/* The cases' parameters are binary32. */
static double parameter(const json_t *stage, const char *key, double fallback)
{
    return json_object_get(stage, key) ? (float)number_in(stage, key) : fallback;
}

static dsv4_filter read_filter(const json_t *stage)
{
    static const char *const NAME_AND_VALUE[DSV4_FILTER_KINDS][2] = {
        {"penalties", "repeat"}, {"dry", "multiplier"}, {"top_n_sigma", "n"}, {"top_k", "k"},
        {"tail_free", "z"},      {"typical", "p"},      {"top_p", "p"},       {"min_p", "p"},
        {"xtc", "probability"},  {"temperature", "t"}};
    const char *name = json_string_value(json_object_get(stage, "stage"));
    dsv4_filter_kind kind = 0;
    while (kind + 1 < DSV4_FILTER_KINDS && strcmp(NAME_AND_VALUE[kind][0], name) != 0)
        kind++;
    assert_string_equal(NAME_AND_VALUE[kind][0], name);
    const double value = (float)number_in(stage, NAME_AND_VALUE[kind][1]);
    return (dsv4_filter){
        .kind = kind,
        .value = kind == DSV4_XTC ? value >= 0.5 : value, /* the cases' coin is always 0.5 */
        .min_keep = (size_t)parameter(stage, "min_keep", 0),
        .last_n = (size_t)(int64_t)parameter(stage, "last_n", 0),
        .frequency = parameter(stage, "frequency", 0),
        .presence = parameter(stage, "presence", 0),
        .base = parameter(stage, "base", 0),
        .allowed_length = (size_t)parameter(stage, "allowed_length", 0),
        .threshold = parameter(stage, "threshold", 0),
        .range = parameter(stage, "range", 0),
        .exponent = parameter(stage, "exponent", 1),
    };
}

static int by_first_token(const void *a, const void *b)
{
    return ((const dsv4_breaker *)a)->tokens[0] - ((const dsv4_breaker *)b)->tokens[0];
}

/* Runs the first `count` stages. The caller frees the sampler, whose pool holds what is left. */
static void run_stages(const json_t *vector, size_t count, size_t vocabulary, dsv4_sampler *sampler)
{
    dsv4_sampling sampling = {.filter_count = count, .selector = DSV4_SELECT_GREEDY};
    const json_t *breakers = NULL;
    for (size_t i = 0; i < count; i++) {
        const json_t *stage = json_array_get(json_object_get(vector, "stages"), i);
        sampling.filters[i] = read_filter(stage);
        if (sampling.filters[i].kind == DSV4_DRY)
            breakers = json_object_get(stage, "breakers");
    }
    sampling.breaker_count = json_array_size(breakers);
    dsv4_error err;
    assert_ok(dsv4_sampler_init(sampler, &sampling, vocabulary, MOST_HISTORY, &err));
    dsv4_breaker *table = sampler->repetition.breakers;
    for (size_t i = 0; i < sampling.breaker_count; i++)
        table[i].length = (uint32_t)read_tokens(json_array_get(breakers, i), table[i].tokens);
    qsort(table, sampling.breaker_count, sizeof *table, by_first_token);

    int32_t history[MOST_HISTORY];
    const dsv4_occasion occasion = {
        .history = {history, read_tokens(json_object_get(vector, "history"), history)}};
    dsv4_sampled draw;
    assert_ok(dsv4_sample(sampler, logits, &occasion, &draw, &err));
}

static double probability_of(dsv4_candidate_pool *pool, json_int_t token)
{
    const dsv4_softmax softmax = dsv4_candidates_softmax(pool);
    for (size_t i = 0; i < pool->list.count; i++)
        if (pool->list.at[i].token == token)
            return exp(pool->list.at[i].logit - softmax.top) / softmax.total;
    return NAN;
}

static void check_survivors(const json_t *cases)
{
    json_t *vector, *token;
    size_t index, j;
    json_array_foreach (cases, index, vector) {
        const json_t *keep = json_object_get(vector, "keep"),
                     *probs = json_object_get(vector, "probs");
        dsv4_sampler sampler;
        run_stages(vector, json_array_size(json_object_get(vector, "stages")), read_logits(vector),
                   &sampler);
        if (dsv4_candidates_list_all(&sampler.pool).count != json_array_size(keep))
            fail_msg("case %zu keeps %zu candidates", index, sampler.pool.list.count);
        json_array_foreach (keep, j, token)
            assert_near(probability_of(&sampler.pool, json_integer_value(token)),
                        json_number_value(json_array_get(probs, j)), 1e-5);
        dsv4_sampler_free(&sampler);
    }
}

static void generated_cases(void **state)
{
    check_survivors(cases_of(state, "generated", 60));
}

static void upstream_cases(void **state)
{
    (void)state;
    void *file = load_external_cases();
    check_survivors(cases_of(&file, "upstream", 44));
    json_decref(file);
}

static void upstream_queues(void **state)
{
    (void)state;
    void *file = load_external_cases();
    for (size_t t = 0; t < MOST_LOGITS; t++)
        logits[t] = logf((float)t);
    json_t *cases = cases_of(&file, "queues", 24), *vector, *kept;
    size_t index, stage;
    json_array_foreach (cases, index, vector) {
        json_array_foreach (json_object_get(vector, "kept_after_each_stage"), stage, kept) {
            dsv4_sampler sampler;
            run_stages(vector, stage + 1, MOST_LOGITS, &sampler);
            const dsv4_candidates list = dsv4_candidates_list_all(&sampler.pool);
            assert_int_equal(list.count, json_integer_value(kept));
            for (size_t i = 0; i < list.count; i++)
                assert_in_range(list.at[i].token, MOST_LOGITS - list.count, MOST_LOGITS - 1);
            dsv4_sampler_free(&sampler);
        }
    }
    json_decref(file);
}

static void mirostat_cases(void **state)
{
    json_t *cases = cases_of(state, "mirostat", 6), *vector, *step;
    size_t index, j;
    json_array_foreach (cases, index, vector) {
        const size_t vocabulary = (size_t)number_in(vector, "vocab");
        for (size_t t = 0; t < vocabulary; t++)
            logits[t] =
                (float)(-number_in(vector, "s") * log(1 + (double)((37 * t + 11) % vocabulary)));
        const dsv4_sampling sampling = {.selector = number_in(vector, "version") == 1
                                                        ? DSV4_SELECT_MIROSTAT_1
                                                        : DSV4_SELECT_MIROSTAT_2,
                                        .tau = number_in(vector, "tau"),
                                        .eta = number_in(vector, "eta")};
        dsv4_sampler sampler;
        dsv4_error err;
        assert_ok(dsv4_sampler_init(&sampler, &sampling, vocabulary, 0, &err));
        dsv4_occasion occasion = {.mu = dsv4_mirostat_first_mu(&sampling)};
        json_array_foreach (json_object_get(vector, "steps"), j, step) {
            /* The recorded token is forced by trying seeds until it is drawn. */
            dsv4_sampled draw;
            do {
                assert_ok(dsv4_sample(&sampler, logits, &occasion, &draw, &err));
                assert_int_equal(sampler.pool.list.count, number_in(step, "kept"));
                assert_in_range(++occasion.seed, 0, 1000000);
            } while (draw.token != number_in(step, "token"));
            assert_near(probability_of(&sampler.pool, draw.token), number_in(step, "p"), 1e-5);
            assert_near(draw.next_mu, number_in(step, "mu_after"), 1e-3);
            occasion.mu = draw.next_mu;
        }
        dsv4_sampler_free(&sampler);
    }
}

static void the_mixer_is_splitmix64s(void **state)
{
    json_t *cases = cases_of(state, "splitmix64", 5), *vector, *output;
    size_t index, j;
    json_array_foreach (cases, index, vector) {
        json_array_foreach (json_object_get(vector, "outputs"), j, output) {
            const uint64_t mixed =
                dsv4_mix64(integer_in(vector, "seed", 10) + (j + 1) * 0x9E3779B97F4A7C15u);
            assert_int_equal(mixed, strtoull(json_string_value(output), NULL, 16));
            assert_near((double)(mixed >> 11) * 0x1p-53,
                        json_number_value(json_array_get(json_object_get(vector, "unit"), j)), 0);
        }
    }
}

static void errors_are_typed(void **state)
{
    static const char *const NAMES[] = {
        [DSV4_SAMPLED] = "token",           [DSV4_NO_LOGITS] = "empty",
        [DSV4_NAN_LOGIT] = "invalid_logit", [DSV4_INFINITE_LOGIT] = "invalid_logit",
        [DSV4_ALL_MASKED] = "all_masked",   [DSV4_NO_SELECTION] = "no_selection"};
    json_t *cases = cases_of(state, "errors", 7), *vector;
    size_t index;
    json_array_foreach (cases, index, vector) {
        const dsv4_sampling sampling = {1,
                                        {{DSV4_TOP_K, 40}},
                                        json_object_get(vector, "chain") ? DSV4_SELECT_NOTHING
                                                                         : DSV4_SELECT_KEYED};
        dsv4_sampler sampler;
        dsv4_error err;
        dsv4_sampled draw;
        assert_ok(dsv4_sampler_init(&sampler, &sampling, read_logits(vector), 0, &err));
        const dsv4_status status = dsv4_sample(&sampler, logits, &(dsv4_occasion){0}, &draw, &err);
        assert_string_equal(NAMES[draw.status],
                            json_string_value(json_object_get(vector, "result")));
        assert_int_equal(status, draw.status == DSV4_SAMPLED ? DSV4_OK : DSV4_BAD_INPUT);
        assert_int_equal(draw.token,
                         (int32_t)parameter(vector, "token", parameter(vector, "index", -1)));
        dsv4_sampler_free(&sampler);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(generated_cases),          cmocka_unit_test(upstream_cases),
        cmocka_unit_test(upstream_queues),          cmocka_unit_test(mirostat_cases),
        cmocka_unit_test(the_mixer_is_splitmix64s), cmocka_unit_test(errors_are_typed),
    };
    return cmocka_run_group_tests(tests, load_cases, free_vectors);
}
