#include "base/random.h"
#include "base/util.h"
#include "rank/sample/sampler.h"
#include "rank/sample/seed.h"
#include "tests/unit/engine/vectors.h"

static float logits[129280];

static size_t make_logits(const json_t *recipe)
{
    if (json_is_array(recipe)) {
        for (size_t i = 0; i < json_array_size(recipe); i++) {
            const json_t *value = json_array_get(recipe, i);
            logits[i] = json_is_string(value) ? -INFINITY : (float)json_number_value(value);
        }
        return json_array_size(recipe);
    }
    const char *kind = json_string_value(json_object_get(recipe, "kind"));
    const size_t count = (size_t)number_in(recipe, "vocab");
    const uint64_t offset = ((uint64_t)number_in(recipe, "c") + 1) * 0x9E3779B97F4A7C15u;
    for (size_t i = 0; i < count; i++) {
        const uint64_t h = dsv4_mix64(i + offset);
        logits[i] = strcmp(kind, "flat") == 0 ? (float)(h >> 44) / 65536 - 8
                    : strcmp(kind, "ties") == 0
                        ? (float)(h >> 60) / 2 - 4
                        : 1.5f * (float)__builtin_ctzll(h | 1 << 20) + (float)(h >> 54) / 1024;
    }
    return count;
}

static dsv4_status draw(size_t vocabulary, const dsv4_sampling *sampling, uint64_t seed,
                        size_t position, int32_t *token, size_t *kept, dsv4_error *err)
{
    dsv4_sampler sampler;
    DSV4_TRY(dsv4_sampler_init(&sampler, sampling, vocabulary, 0, err));
    sampler.biases[0] = (dsv4_bias){1, -INFINITY}; /* if the settings count one */
    dsv4_sampled drawn;
    const dsv4_status status =
        dsv4_sample(&sampler, logits, &(dsv4_occasion){seed, position}, &drawn, err);
    *token = drawn.token;
    *kept = dsv4_candidates_list_all(&sampler.pool).count;
    dsv4_sampler_free(&sampler);
    return status;
}

/* The vectors' source applies the temperature before top-p and min-p. */
static void recorded_choices(void **state)
{
    json_t *cases = cases_of(state, "keyed_choice", 64), *vector, *wanted;
    size_t index, j;
    json_array_foreach (cases, index, vector) {
        const size_t vocabulary = make_logits(json_object_get(vector, "logits"));
        const dsv4_sampling sampling = {
            .filter_count = 4,
            .filters = {{DSV4_TOP_K, number_in(vector, "top_k")},
                        {DSV4_TEMPERATURE, number_in(vector, "temperature")},
                        {DSV4_TOP_P, number_in(vector, "top_p")},
                        {DSV4_MIN_P, number_in(vector, "min_p")}}};
        json_array_foreach (json_object_get(vector, "tokens"), j, wanted) {
            dsv4_error err;
            int32_t token = -1;
            size_t kept = 0;
            assert_ok(draw(vocabulary, &sampling, integer_in(vector, "seed", 10),
                           (size_t)number_in(vector, "first_position") + j, &token, &kept, &err));
            assert_int_equal(token, json_integer_value(wanted));
            assert_int_equal(kept, number_in(vector, "kept"));
        }
    }
}

/* The draw skips the noise of hopeless candidates, which must never change the winner. */
static void the_draw_equals_the_plain_formula(void **state)
{
    (void)state;
    enum { VOCABULARY = 300 };
    uint64_t random = 1;
    for (size_t position = 0; position < 3000; position++) {
        dsv4_random_floats(&random, (float)(position % 9), logits, VOCABULARY);
        double best = -INFINITY;
        int32_t wanted = -1, token = -1;
        for (int32_t t = 0; t < VOCABULARY; t++) {
            const uint64_t key = dsv4_token_key(dsv4_position_key(5, position), (uint64_t)t);
            const double score = logits[t] - log(-log(dsv4_key_uniform(key)));
            wanted = score > best ? t : wanted;
            best = fmax(best, score);
        }
        dsv4_error err;
        size_t kept;
        assert_ok(draw(VOCABULARY, &(dsv4_sampling){0}, 5, position, &token, &kept, &err));
        assert_int_equal(token, wanted);
    }
}

static void the_tightest_filters_keep_the_first_best_token(void **state)
{
    (void)state;
    static const dsv4_filter FILTERS[] = {{DSV4_TEMPERATURE, 0}, {DSV4_TOP_K, 1}, {DSV4_TOP_P, 0}};
    memcpy(logits, (float[]){1, 9, 3, 3, -INFINITY}, 5 * sizeof(float));
    for (size_t i = 0; i < 20 * DSV4_COUNT(FILTERS); i++) {
        const dsv4_sampling sampling = {1, {FILTERS[i % DSV4_COUNT(FILTERS)]}, .bias_count = 1};
        dsv4_error err;
        int32_t token = -1;
        size_t kept;
        assert_ok(draw(5, &sampling, i, 0, &token, &kept, &err));
        assert_int_equal(token, 2);
    }
}

static void broken_logits_are_refused(void **state)
{
    (void)state;
    static const struct {
        float logits[2];
        const char *message;
    } CASES[] = {
        {{0, NAN}, "NaN logits for position 7, first at token 1"},
        {{INFINITY, NAN}, "infinite logits for position 7, first at token 0"},
        {{-INFINITY, -INFINITY}, "every token is masked"},
    };
    for (size_t i = 0; i < DSV4_COUNT(CASES); i++) {
        dsv4_error err;
        int32_t token;
        size_t kept;
        memcpy(logits, CASES[i].logits, sizeof CASES[i].logits);
        assert_fails(draw(2, &(dsv4_sampling){0}, 0, 7, &token, &kept, &err), DSV4_BAD_INPUT,
                     CASES[i].message);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(recorded_choices),
        cmocka_unit_test(the_draw_equals_the_plain_formula),
        cmocka_unit_test(the_tightest_filters_keep_the_first_best_token),
        cmocka_unit_test(broken_logits_are_refused),
    };
    return cmocka_run_group_tests(tests, load_vectors, free_vectors);
}
