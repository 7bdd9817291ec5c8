#include "tests/emulator/tensor_core.h"

#include <cfloat>
#include <cmath>
#include <cstring>

extern "C" {
#include "kernels/minifloat.h"
}

namespace
{

constexpr int ROWS = 16, DEPTH = 16, COLS = 8;
constexpr int BIAS = 127, NOT_FINITE = 255 - BIAS, BF16_FRACTION = 7, FLOAT_FRACTION = 23;
constexpr int OF_ZERO = -1000; /* an exponent that never decides the alignment */

/* Its magnitude is significand * 2^(exponent - the fraction's bits). */
struct number {
    int32_t negative, exponent, significand; /* negative is 0 or -1 */
};

inline number split(uint32_t bits, int fraction_bits)
{
    const int32_t field = int32_t(bits >> fraction_bits & 255);
    const int32_t significand = int32_t(bits & ((1u << fraction_bits) - 1)) | (field > 0)
                                                                                  << fraction_bits;
    return {-int32_t(bits >> (fraction_bits + 8)),
            significand == 0 ? OF_ZERO : field + (field == 0) - BIAS, significand};
}

inline int32_t aligned(int32_t negative, int32_t magnitude, int32_t shift)
{
    return (magnitude >> (shift < 31 ? shift : 31) ^ negative) - negative;
}

/* sum * 2^exponent, towards zero. */
inline float truncated(double sum, int32_t exponent)
{
    const uint64_t bits = uint64_t(1023 + (exponent > OF_ZERO ? exponent : OF_ZERO)) << 52;
    double power;
    memcpy(&power, &bits, sizeof power);
    const double exact = sum * power;
    const float nearest = float(exact);
    const bool is_above = std::fabs(nearest) > std::fabs(exact),
               is_finite = std::fabs(nearest) <= FLT_MAX;
    const bool too_far = is_above & is_finite;
    return dsv4_bits_float(dsv4_float_bits(nearest) - too_far);
}

template <int SIDE> struct numbers {
    int32_t negative[SIDE], exponent[SIDE], significand[SIDE];

    /* False if any is infinite or NaN. */
    template <typename Bits> bool fill(const void *from, int fraction_bits)
    {
        Bits bits[SIDE];
        memcpy(bits, from, sizeof bits);
        int32_t not_finite = 0;
        for (int i = 0; i < SIDE; i++) {
            const number n = split(bits[i], fraction_bits);
            negative[i] = n.negative, exponent[i] = n.exponent, significand[i] = n.significand;
            not_finite |= n.exponent == NOT_FINITE;
        }
        return !not_finite;
    }
};

/* Infinities and NaN come out as in any order of sums. */
void put_back_what_is_not_finite(const emu::mma_operands &before, float (&c)[ROWS][COLS])
{
    for (int i = 0; i < ROWS; i++)
        for (int j = 0; j < COLS; j++) {
            float sum = before.c[i][j];
            for (int k = 0; k < DEPTH; k++)
                sum += dsv4_from_bf16(before.a[i][k]) * dsv4_from_bf16(before.b[k][j]);
            c[i][j] = std::isfinite(sum) ? c[i][j] : sum;
        }
}

/* Products are not normalised, so each is below 4 and 16 of them fit 31 bits. */
bool add_blocks(emu::mma_operands &m, int block, int kept_bits)
{
    numbers<ROWS * DEPTH> a;
    numbers<DEPTH * COLS> b;
    numbers<ROWS * COLS> c;
    bool finite = a.fill<uint16_t>(m.a, BF16_FRACTION);
    finite &= b.fill<uint16_t>(m.b, BF16_FRACTION);
    for (int first = 0; first < DEPTH; first += block) {
        finite &= c.fill<uint32_t>(m.c, FLOAT_FRACTION);
        int32_t tops[ROWS * COLS], sums[ROWS * COLS] = {};
        memcpy(tops, c.exponent, sizeof tops);
        for (int i = 0; i < ROWS; i++) {
            const auto for_each_product = [&](auto use) {
                for (int k = first; k < first + block; k++)
#pragma GCC unroll 1
                    for (int j = 0; j < COLS; j++)
                        use(i * COLS + j, i * DEPTH + k, k * COLS + j);
            };
            for_each_product([&](int out, int x, int y) {
                const int32_t exponent = a.exponent[x] + b.exponent[y];
                tops[out] = exponent > tops[out] ? exponent : tops[out];
            });
            for_each_product([&](int out, int x, int y) {
                sums[out] +=
                    aligned(a.negative[x] ^ b.negative[y],
                            a.significand[x] * b.significand[y] << (kept_bits - 2 * BF16_FRACTION),
                            tops[out] - a.exponent[x] - b.exponent[y]);
            });
        }
        float results[ROWS * COLS];
        for (int out = 0; out < ROWS * COLS; out++) {
            const int32_t carried =
                aligned(c.negative[out], c.significand[out] << (kept_bits - FLOAT_FRACTION),
                        tops[out] - c.exponent[out]);
            results[out] = truncated(double(sums[out]) + carried, tops[out] - kept_bits);
        }
        memcpy(m.c, results, sizeof results);
    }
    return finite;
}

__attribute__((target("avx2"), flatten)) bool add_blocks_with_avx2(emu::mma_operands &m, int block,
                                                                   int kept_bits)
{
    return add_blocks(m, block, kept_bits);
}

} // namespace

void emu::multiply_and_add(mma_operands &m, long architecture)
{
    const auto add = __builtin_cpu_supports("avx2") ? add_blocks_with_avx2 : add_blocks;
    const mma_operands before = m;
    const bool hopper = architecture >= 90;
    if (!add(m, hopper ? 16 : 8, hopper ? 25 : 24))
        put_back_what_is_not_finite(before, m.c);
}
