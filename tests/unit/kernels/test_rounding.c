/* The discontinuous steps, whose ties no reference model exercises. */
#include <stdlib.h>

#include "base/random.h"
#include "kernels/host.h"
#include "kernels/minifloat.h"
#include "tests/unit/unit.h"

static void e4m3_rounds_to_nearest_and_ties_to_even(void **state)
{
    (void)state;
    assert_true(dsv4_from_e4m3(1) == 0x1p-9f && dsv4_from_e4m3(0x7e) == 448);
    for (uint8_t code = 0; code < 0x7e; code++) {
        const float low = dsv4_from_e4m3(code), middle = (low + dsv4_from_e4m3(code + 1)) / 2;
        assert_int_equal(dsv4_to_e4m3(low), code);
        assert_int_equal(dsv4_to_e4m3(nextafterf(middle, 0)), code);
        assert_int_equal(dsv4_to_e4m3(middle), code + code % 2);
        assert_int_equal(dsv4_to_e4m3(-nextafterf(middle, 999)), 0x80 | (code + 1));
    }
    assert_int_equal(dsv4_to_e4m3(1e9f), 0x7e);
    assert_true(isnan(dsv4_from_e4m3(dsv4_to_e4m3(NAN))));
}

static void e2m1_ties_go_to_even(void **state)
{
    (void)state;
    static const float CASES[][2] = {{0.25f, 0}, {0.75f, 1},    {1.25f, 1}, {1.75f, 2},
                                     {2.5f, 2},  {3.5f, 4},     {5, 4},     {5.01f, 6},
                                     {99, 6},    {-0.3f, -0.5f}};
    for (size_t i = 0; i < DSV4_COUNT(CASES); i++)
        assert_near(dsv4_from_e2m1(dsv4_to_e2m1(CASES[i][0])), CASES[i][1], 0);
}

static void scales_round_up_to_a_power_of_two(void **state)
{
    (void)state;
    assert_near(dsv4_from_e8m0(dsv4_to_e8m0_upward(4)), 4, 0);
    assert_near(dsv4_from_e8m0(dsv4_to_e8m0_upward(nextafterf(4, 9))), 8, 0);
    assert_near(dsv4_from_e8m0(0), 0x1p-127, 0);
}

static void packing_loses_only_the_tail(void **state)
{
    (void)state;
    static const struct {
        dsv4_cache_format format;
        size_t bytes;
    } CASES[] = {
        {{DSV4_ROUND_FP8, true, 512, 64}, 584},       {{DSV4_ROUND_FP8, true, 78, 8}, 88},
        {{DSV4_ROUND_FP4, true, 128, 64}, 68},        {{DSV4_ROUND_FP4, true, 16, 8}, 12},
        {{DSV4_ROUND_FP8_WHOLE, true, 512, 64}, 528}, {{DSV4_ROUND_FP8_WHOLE, true, 96, 6}, 104},
        {{DSV4_ROUND_FP4_FINE, true, 512, 64}, 288},  {{DSV4_ROUND_FP4_FINE, true, 96, 6}, 56},
        {{DSV4_ROUND_FP4_PLAIN, true, 128, 64}, 68},  {{DSV4_ROUND_FP4_PLAIN, true, 96, 6}, 52}};
    uint64_t seed = 1;
    for (size_t i = 0; i < DSV4_COUNT(CASES); i++) {
        const dsv4_cache_format *format = &CASES[i].format;
        float vector[512], rounded[512], loaded[512];
        dsv4_random_floats(&seed, 3, vector, 512);
        memcpy(rounded, vector, sizeof vector);
        dsv4_cache_round(format, rounded);

        assert_int_equal(dsv4_cache_bytes(format), CASES[i].bytes);
        uint8_t *stored = malloc(CASES[i].bytes);
        dsv4_cache_store(format, vector, stored);
        dsv4_cache_load(format, stored, loaded);
        free(stored);
        const size_t tail = format->rounding == DSV4_ROUND_FP8 ? format->rope_size : 0;
        for (size_t c = 0; c < format->size; c++)
            assert_near(loaded[c], rounded[c],
                        c < format->size - tail ? 0 : fabsf(rounded[c]) / 256);
    }
}

enum { RUNS = 4, PAIRS = 6, LONGEST_RUN = 32 };

typedef struct {
    float scale;
    float pairs[PAIRS][2]; /* a value, and what it becomes */
} run_case;

/* The values stand at the end of each run, so the last ones lie in the rotary tail. */
static void check_runs(dsv4_rounding rounding, size_t run, const run_case cases[RUNS])
{
    const dsv4_cache_format format = {rounding, true, RUNS * run, 8};
    float vector[RUNS * LONGEST_RUN] = {0}, wanted[RUNS * LONGEST_RUN] = {0};
    for (size_t r = 0; r < RUNS; r++)
        for (size_t i = 0; i < PAIRS; i++) {
            vector[(r + 1) * run - 1 - i] = cases[r].pairs[i][0];
            wanted[(r + 1) * run - 1 - i] = cases[r].pairs[i][1];
        }
    float rounded[RUNS * LONGEST_RUN];
    uint8_t stored[2 * RUNS * LONGEST_RUN];
    memcpy(rounded, vector, sizeof vector);
    dsv4_cache_round(&format, rounded);
    dsv4_cache_store(&format, vector, stored);
    for (size_t c = 0; c < format.size; c++) {
        assert_near(rounded[c], wanted[c], 0);
        assert_near(dsv4_cache_value(&format, stored, c), wanted[c], 0);
    }
    for (size_t r = 0; r < RUNS; r++)
        assert_near(dsv4_cache_scale(&format, stored[dsv4_cache_scales_at(&format) + r]),
                    cases[r].scale, 0);
}

static void whole_fp8_has_these_values(void **state)
{
    (void)state;
    static const run_case CASES[RUNS] = {
        /* Ties, subnormal ones among them. */
        {1, {{448, 448}, {17, 16}, {-19, -20}, {432, 448}, {0x1p-10f, 0}, {0x3p-10f, 0x1p-8f}}},
        /* The least scale: 1e-4 / 448 lies between 2^-23 and 2^-22. */
        {0x1p-22f, {{0x1p-30f, 0x1p-30f}, {0x1p-32f, 0}, {-0x3p-32f, -0x1p-30f}}},
        {0x1p-22f, {{0, 0}}},
        /* The scale rounds up, so nothing is clamped. */
        {2, {{-449, -448}, {0x1p-9f, 0}, {1.07f, 1.125f}}},
    };
    check_runs(DSV4_ROUND_FP8_WHOLE, 32, CASES);
}

static void fine_fp4_has_these_values(void **state)
{
    (void)state;
    static const run_case CASES[RUNS] = {
        /* Ties, under a scale that is no power of two. */
        {1.75f,
         {{10.5f, 10.5f},
          {0.4375f, 0},
          {1.3125f, 1.75f},
          {-4.375f, -3.5f},
          {6.125f, 7},
          {8.75f, 7}}},
        /* 6.375 / 6 ties down to 1, which clamps the largest values. */
        {1, {{6.375f, 6}, {-6.25f, -6}, {5.125f, 6}}},
        /* The least scale, and the greatest. */
        {0x1p-9f, {{0x1p-9f, 0x1p-9f}, {0x1p-11f, 0}, {-0x3p-12f, -0x1p-10f}}},
        {448, {{-1e6f, -2688}, {500, 448}}},
    };
    check_runs(DSV4_ROUND_FP4_FINE, 16, CASES);
}

static void plain_fp4_has_these_values(void **state)
{
    (void)state;
    static const run_case CASES[RUNS] = {
        /* Ties. */
        {1, {{6, 6}, {0.25f, 0}, {-0.75f, -1}, {2.5f, 2}, {3.5f, 4}, {5, 4}}},
        /* The scale rounds up, so nothing is clamped. */
        {2, {{6.125f, 6}, {0.5f, 0}, {-1.25f, -1}}},
        /* The least scale. */
        {0x1p-126f, {{0x1p-126f, 0x1p-126f}, {-0x1.4p-125f, -0x1p-125f}}},
        {0x1p100f, {{0x1.ap101f, 0x1.8p101f}, {1, 0}}},
    };
    check_runs(DSV4_ROUND_FP4_PLAIN, 32, CASES);
}

static void top_k_prefers_the_lower_index(void **state)
{
    (void)state;
    static const float VALUES[] = {-0.0f, 0, 1, -1, 1.0000001f, -INFINITY, 3e-40f, 7};
    uint64_t seed = 2;
    for (int trial = 0; trial < 2000; trial++) {
        float scores[40];
        int32_t topk_indices[40];
        const size_t count = 1 + dsv4_random_below(&seed, 40),
                     wanted = 1 + dsv4_random_below(&seed, 40);
        for (size_t i = 0; i < count; i++)
            scores[i] = VALUES[dsv4_random_below(&seed, DSV4_COUNT(VALUES))];
        dsv4_top_k(scores, count, wanted, topk_indices);

        for (size_t i = 0, next = 0; i < count; i++) {
            size_t ahead = 0;
            for (size_t j = 0; j < count; j++)
                ahead += scores[j] > scores[i] || (scores[j] == scores[i] && j < i);
            if (ahead < wanted)
                assert_int_equal(topk_indices[next++], i);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(e4m3_rounds_to_nearest_and_ties_to_even),
        cmocka_unit_test(e2m1_ties_go_to_even),
        cmocka_unit_test(scales_round_up_to_a_power_of_two),
        cmocka_unit_test(packing_loses_only_the_tail),
        cmocka_unit_test(whole_fp8_has_these_values),
        cmocka_unit_test(fine_fp4_has_these_values),
        cmocka_unit_test(plain_fp4_has_these_values),
        cmocka_unit_test(top_k_prefers_the_lower_index),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
