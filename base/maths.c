#include "base/maths.h"

#include <math.h>

#include "base/util.h"

/* Each constant is split so that a multiple of its head is exact. */
static const double LN2_HEAD = 0x1.62e42feep-1, LN2_TAIL = 0x1.a39ef35793c76p-33;
static const double HALF_PI_HEAD = 0x1.921fbp0, HALF_PI_TAIL = 0x1.5110b4611a626p-22;

/* terms[0] + terms[1] x + terms[2] x^2 + ... */
static double polynomial(const double *terms, size_t count, double x)
{
    double sum = terms[count - 1];
#pragma GCC unroll 16 /* so that a loop of calls can be vectorised */
    for (size_t i = count - 1; i-- > 0;)
        sum = sum * x + terms[i];
    return sum;
}

static double nearest_integer(double x)
{
    return (x + 0x1.8p52) - 0x1.8p52;
}

static const double TAYLOR[] = {
    1.0,
    1.0,
    1.0 / 2,
    1.0 / 6,
    1.0 / 24,
    1.0 / 120,
    1.0 / 720,
    1.0 / 5040,
    1.0 / 40320,
    1.0 / 362880,
    1.0 / 3628800,
    1.0 / 39916800,
    1.0 / 479001600,
    1.0 / 6227020800,
};

double dsv4_exp(double x)
{
    if (isnan(x))
        return x;
    if (x > 710)
        return INFINITY;
    if (x < -746)
        return 0;
    const double twos = nearest_integer(x * M_LOG2E);
    const double rest = (x - twos * LN2_HEAD) - twos * LN2_TAIL;
    return ldexp(polynomial(TAYLOR, DSV4_COUNT(TAYLOR), rest), (int)twos);
}

#ifdef __x86_64__
__attribute__((target_clones("avx512f", "avx2", "default")))
#endif
void dsv4_exp_block(double x[DSV4_EXP_BLOCK])
{
    for (size_t i = 0; i < DSV4_EXP_BLOCK; i++) {
        const double shifted = x[i] * M_LOG2E + 0x1.8p52; /* its low bits are the nearest integer */
        const double twos = shifted - 0x1.8p52;
        const double rest = (x[i] - twos * LN2_HEAD) - twos * LN2_TAIL;
        double power;
        uint64_t bits;
        memcpy(&bits, &shifted, sizeof bits);
        bits = (bits + 1023 + 128) << 52;
        memcpy(&power, &bits, sizeof power);
        /* The first product is exact, so a subnormal result is rounded once, as by ldexp. */
        x[i] = polynomial(TAYLOR, DSV4_COUNT(TAYLOR), rest) * power * 0x1p-128;
    }
}

double dsv4_ln(double x)
{
    /* log m = 2 atanh s, with s = (m - 1) / (m + 1). */
    static const double ATANH[] = {2.0,      2.0 / 3,  2.0 / 5,  2.0 / 7,  2.0 / 9, 2.0 / 11,
                                   2.0 / 13, 2.0 / 15, 2.0 / 17, 2.0 / 19, 2.0 / 21};
    if (x == 0)
        return -INFINITY;
    if (!(x > 0))
        return NAN;
    if (isinf(x))
        return x;
    int twos;
    double m = frexp(x, &twos);
    if (m < M_SQRT1_2) {
        m *= 2;
        twos--;
    }
    const double s = (m - 1) / (m + 1);
    return twos * LN2_HEAD + (s * polynomial(ATANH, DSV4_COUNT(ATANH), s * s) + twos * LN2_TAIL);
}

void dsv4_sincos(double angle, double *sine, double *cosine)
{
    static const double SINE[] = {
        1.0,          -1.0 / 6,        1.0 / 120,        -1.0 / 5040,
        1.0 / 362880, -1.0 / 39916800, 1.0 / 6227020800, -1.0 / 1307674368000,
    };
    static const double COSINE[] = {
        1.0,
        -1.0 / 2,
        1.0 / 24,
        -1.0 / 720,
        1.0 / 40320,
        -1.0 / 3628800,
        1.0 / 479001600,
        -1.0 / 87178291200,
        1.0 / 20922789888000,
    };
    const double quarters = nearest_integer(angle * M_2_PI);
    const double rest = (angle - quarters * HALF_PI_HEAD) - quarters * HALF_PI_TAIL;
    const double s = rest * polynomial(SINE, DSV4_COUNT(SINE), rest * rest);
    const double c = polynomial(COSINE, DSV4_COUNT(COSINE), rest * rest);

    const double turn[] = {s, c, -s, -c};
    const uint64_t quadrant = (uint64_t)(int64_t)quarters;
    *sine = turn[quadrant % 4];
    *cosine = turn[(quadrant + 1) % 4];
}
