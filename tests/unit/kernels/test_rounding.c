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
    } CASES[] = {{{DSV4_ROUND_FP8, true, 512, 64}, 584},
                 {{DSV4_ROUND_FP8, true, 78, 8}, 88},
                 {{DSV4_ROUND_FP4, true, 128, 64}, 68},
                 {{DSV4_ROUND_FP4, true, 16, 8}, 12}};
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

static void top_k_prefers_the_lower_index(void **state)
{
    (void)state;
    static const float VALUES[] = {-0.0f, 0, 1, -1, 1.0000001f, -INFINITY, 3e-40f, 7};
    uint64_t seed = 2;
    for (int trial = 0; trial < 2000; trial++) {
        float scores[40];
        int32_t picks[40];
        const size_t count = 1 + dsv4_random_below(&seed, 40),
                     wanted = 1 + dsv4_random_below(&seed, 40);
        for (size_t i = 0; i < count; i++)
            scores[i] = VALUES[dsv4_random_below(&seed, DSV4_COUNT(VALUES))];
        dsv4_top_k(scores, count, wanted, picks);

        for (size_t i = 0, next = 0; i < count; i++) {
            size_t ahead = 0;
            for (size_t j = 0; j < count; j++)
                ahead += scores[j] > scores[i] || (scores[j] == scores[i] && j < i);
            if (ahead < wanted)
                assert_int_equal(picks[next++], i);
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
        cmocka_unit_test(top_k_prefers_the_lower_index),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
