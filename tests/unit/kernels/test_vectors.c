/* The portable vector functions that stand in for instructions. */
#include <float.h>

#include "base/random.h"
#include "kernels/cpu/simd/vector.h"
#include "tests/unit/unit.h"

static void check_fma(float a, float b, float c)
{
    const float wanted = fmaf(a, b, c);
    for (size_t lane = 0; lane < LANES; lane++) {
        vfloat factor = v_splat(0), addend = v_splat(0);
        factor[lane] = a;
        addend[lane] = c;
        const float got = v_fma(factor, v_splat(b), addend)[lane];
        if (dsv4_float_bits(got) != dsv4_float_bits(wanted) && !(isnan(got) && isnan(wanted)))
            fail_msg("%a * %a + %a gave %a, not %a", a, b, c, got, wanted);
    }
}

static void fma_rounds_once(void **state)
{
    (void)state;
    /* Products halfway between two floats, which only the tiny addend tips. */
    check_fma(0x1.001p0f, 0x1.001p0f, 0x1p-80f);
    check_fma(0x1.002p0f, 0x1.0008p0f, -0x1p-80f);
    check_fma(0x1.000002p-75f, 0x1.fffffcp-76f, 0x1.000004p-127f);
    uint64_t seed = 1;
    for (int i = 0; i < 300000; i++) {
        const uint32_t mask = i % 2 ? UINT32_MAX : 0xfffff800;
        const float a = dsv4_bits_float(dsv4_random_word(&seed) & mask);
        const float b = dsv4_bits_float(dsv4_random_word(&seed) & mask);
        check_fma(a, b, dsv4_bits_float(dsv4_random_word(&seed)));
    }
}

static void exp_is_within_two_units(void **state)
{
    (void)state;
    uint64_t seed = 2;
    for (int i = 0; i < 300000; i++) {
        const float x = 14 + 74 * dsv4_random_float(&seed);
        assert_near(v_exp(v_splat(x))[0], exp((double)x), FLT_EPSILON * exp((double)x));
    }
    assert_true(v_exp(v_splat(0))[0] == 1);
    assert_true(isnan(v_exp(v_splat(NAN))[0]));
    assert_near(v_exp(v_splat(-INFINITY))[0], 0, 1e-26);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fma_rounds_once),
        cmocka_unit_test(exp_is_within_two_units),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
