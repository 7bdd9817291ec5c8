#include <float.h>

#include "base/maths.h"
#include "base/random.h"
#include "tests/unit/unit.h"

static void exp_and_ln_agree_with_libm(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (int i = 0; i < 200000; i++) {
        const double x = dsv4_random_float(&seed) * (i % 2 ? 700.1 : 1.01), y = exp(x);
        assert_near(dsv4_exp(x), y, 2 * DBL_EPSILON * y);
        assert_near(dsv4_ln(y), log(y), 3 * DBL_EPSILON * fabs(log(y)));
    }
}

static void extremes_follow_ieee(void **state)
{
    (void)state;
    assert_true(dsv4_exp(0) == 1 && dsv4_exp(-INFINITY) == 0 && dsv4_exp(1e300) == INFINITY);
    assert_true(dsv4_ln(1) == 0 && dsv4_ln(0) == -INFINITY && dsv4_ln(INFINITY) == INFINITY);
    assert_true(isnan(dsv4_exp(NAN)) && isnan(dsv4_ln(NAN)) && isnan(dsv4_ln(-1)));
}

static void sincos_holds_at_the_furthest_positions(void **state)
{
    (void)state;
    uint64_t seed = 2;
    for (int i = 0; i < 200000; i++) {
        const double angle = ldexp(dsv4_random_float(&seed), i % 32);
        double sine, cosine;
        dsv4_sincos(angle, &sine, &cosine);
        assert_near(sine, sin(angle), 1e-12);
        assert_near(cosine, cos(angle), 1e-12);
    }
}

static void a_block_has_the_bits_of_exp(void **state)
{
    (void)state;
    enum { BLOCKS = 30011 };
    for (size_t b = 0; b <= BLOCKS; b++) {
        double x[DSV4_EXP_BLOCK], wanted[DSV4_EXP_BLOCK];
        for (size_t i = 0; i < DSV4_EXP_BLOCK; i++) {
            x[i] = DSV4_EXP_FLOOR * ((double)b / BLOCKS) / (double)(1 + i * i);
            wanted[i] = dsv4_exp(x[i]);
        }
        dsv4_exp_block(x);
        assert_memory_equal(x, wanted, sizeof x);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_block_has_the_bits_of_exp),
        cmocka_unit_test(exp_and_ln_agree_with_libm),
        cmocka_unit_test(extremes_follow_ieee),
        cmocka_unit_test(sincos_holds_at_the_furthest_positions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
