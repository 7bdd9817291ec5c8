/* Vectors of the instruction set that this compilation is for.
 *
 * Kernels put independent outputs in the lanes, and sum each output in order within its lane, so
 * no result depends on the width. The few sums across lanes always use WIDE_SUM partial sums. */
#ifndef DSV4_KERNELS_CPU_SIMD_VECTOR_H
#define DSV4_KERNELS_CPU_SIMD_VECTOR_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#if defined(DSV4_FOR_AVX512)
#define FOR_ISA(name) name##_avx512
#define VECTOR_BYTES 64
#elif defined(DSV4_FOR_AVX2)
#define FOR_ISA(name) name##_avx2
#define VECTOR_BYTES 32
#elif defined(DSV4_FOR_NEON)
#define FOR_ISA(name) name##_neon
#define VECTOR_BYTES 16
#else
#define FOR_ISA(name) name##_portable
#define VECTOR_BYTES 16
#endif

#define LANES ((size_t)VECTOR_BYTES / 4)
#define PANEL (2 * LANES) /* the outputs that a product kernel works on together */
#define WIDE_SUM ((size_t)32)

/* For functions whose constant arguments pick a variant at compile time. */
#define TEMPLATE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

typedef float vfloat __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t vint __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t vword __attribute__((vector_size(VECTOR_BYTES)));

/* Not memcpy, which some tunings split into halves. */
typedef uint32_t stored_vector __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias));

static inline vword v_load_words(const uint8_t *from)
{
    return *(const stored_vector *)from;
}

static inline void v_store_words(uint8_t *to, vword v)
{
    *(stored_vector *)to = v;
}

static inline vfloat v_load(const float *from)
{
    return (vfloat)v_load_words((const uint8_t *)from);
}

static inline void v_store(float *to, vfloat v)
{
    v_store_words((uint8_t *)to, (vword)v);
}

/* At most `count` floats; the other lanes are zero. */
static inline vfloat v_load_upto(const float *from, size_t count)
{
    if (__builtin_expect(count >= LANES, 1))
        return v_load(from);
    float lanes[LANES] = {0};
    memcpy(lanes, from, count * sizeof *from);
    return v_load(lanes);
}

static inline void v_store_upto(float *to, size_t count, vfloat v)
{
    if (__builtin_expect(count >= LANES, 1)) {
        v_store(to, v);
        return;
    }
    float lanes[LANES];
    v_store(lanes, v);
    memcpy(to, lanes, count * sizeof *to);
}

/* Hides where a vector comes from and goes. Otherwise gcc carries sums through a loop twice, as
 * floats and as the words that are loaded and stored, and runs out of registers. */
static inline vfloat v_opaque(vfloat v)
{
#ifdef DSV4_FOR_AVX512
    __asm__("" : "+v"(v));
#endif
    return v;
}

static inline vfloat v_splat(float value)
{
    return value - (vfloat){0};
}

static inline vword v_splat_word(uint32_t value)
{
    return value + (vword){0};
}

static inline vfloat v_to_float(vint v)
{
    return __builtin_convertvector(v, vfloat);
}

static inline vword v_splat_codes(const int8_t *codes, size_t word)
{
    uint32_t four;
    memcpy(&four, codes + 4 * word, sizeof four);
    return v_splat_word(four);
}

/* Where a dot product begins; see below. */
static inline uint32_t start_for_offset(int32_t offset, int32_t first_pairs, int32_t second_pairs)
{
    return (uint32_t)(-offset * (first_pairs + second_pairs));
}

/* Each header supplies:
 *
 *   v_fma(a, b, c)              a * b + c, rounded once
 *   v_min(a, b), v_max(a, b)    b if either is NaN
 *   v_true_lanes(v)             a bit for each lane of a comparison
 *   v_load_f16(from)            LANES halves
 *   v_from_e4m3(v, out[4])      its bytes, divided by 256
 *   v_load_columns(from, stride, out[4])   out[j] is word j of each of LANES rows
 *   v_split_halves(v), v_split_bytes(v)    all the words' first parts, then their second, ...
 *   v_load_grid(rows[256])      a vgrid, of rows whose nibbles are below 4
 *   v_grid_rows(grid, words, out[4])       out[k] is the row for byte k of each word in memory
 *   v_lookup(table[16], v)      table[byte] for each byte, which is below 16
 *
 * and dot products of the 4 unsigned bytes in each lane with one word of activations in -127..127.
 * They begin at a start value that takes the weights' offset away. It is made from the sums of the
 * activations in bytes 0 and 1, and in bytes 2 and 3.
 *
 *   v_dot, from dot_start       each of those two pairs of products must fit in 16 bits
 *   dot_small_start, v_dot_small, v_dot_small_finish     up to 8 in a row, with |w - offset| <= 16
 *
 * Codes that take a whole byte have the offset BYTE_OFFSET. Where that is 0, they are signed.
 *
 * FLOAT_TOKENS and INT8_TOKENS say how many tokens' sums fit in registers, and NIBBLE_PASSES how
 * often it pays to decode 4-bit codes there. MAX_BUNDLE and
 * PREFETCH_TO_L1 are how one token reads memory fastest, as measured on Zen 3 for AVX2 and on
 * Zen 4 and 5 for AVX-512. */
#if defined(DSV4_FOR_AVX512)
#include "kernels/cpu/simd/vector_avx512.h"
#elif defined(DSV4_FOR_AVX2)
#include "kernels/cpu/simd/vector_avx2.h"
#elif defined(DSV4_FOR_NEON)
#include "kernels/cpu/simd/vector_neon.h"
#else
#include "kernels/cpu/simd/vector_portable.h"
#endif

/* With no factor below this but zero, sums of products of BF16 are never subnormal. */
#define LEAST_FACTOR 0x1p-50f

static inline vfloat v_drop_tiny(vfloat v)
{
    return (vfloat)((vint)v & ~((vfloat)((vword)v & 0x7fffffff) < LEAST_FACTOR));
}

static inline vfloat v_from_e8m0(vword code)
{
    const vfloat power = v_max(v_splat(0x1p-127f), (vfloat)(code << 23));
    return v_fma(power, v_splat(0), power); /* 255 gave infinity, and means NaN */
}

static inline vfloat v_round_to_bf16(vfloat v)
{
    const vword bits = (vword)v_drop_tiny(v), nan = (vword)((vint)(bits & 0x7fffffff) > 0x7f800000);
    return (vfloat)(((bits + 0x7fff + (bits >> 16 & 1)) | nan) & 0xffff0000);
}

/* Of two vectors that are exact in BF16. */
static inline vfloat v_pair(vfloat first, vfloat second)
{
    return (vfloat)(((vword)first & 0xffff0000) | (vword)second >> 16);
}

/* v_fma_pairs is two v_fma on words that hold two BF16 each, the high halves first, provided that
 * nothing is subnormal. Intel's instruction for it is no faster than the two. */
#ifdef HAS_FMA_PAIRS
static inline bool pairs_are_fast(void)
{
    return __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512bf16");
}
#else
static inline bool pairs_are_fast(void)
{
    return false;
}

static inline vfloat v_fma_pairs(vfloat a, vfloat b, vfloat c)
{
    c = v_fma((vfloat)((vword)a & 0xffff0000), (vfloat)((vword)b & 0xffff0000), c);
    return v_fma((vfloat)((vword)a << 16), (vfloat)((vword)b << 16), c);
}
#endif

/* Within 2 units in the last place. The argument is clamped, from below at a value whose result
 * is negligible beside 1 yet leaves products clear of slow subnormals. */
static inline vfloat v_exp(vfloat x)
{
    x = v_min(v_splat(88), v_max(v_splat(-60), x));
    const vfloat rounder = v_splat(0x1.8p23f);
    const vfloat shifted = v_fma(x, v_splat(0x1.715476p0f), rounder);
    const vfloat twos = shifted - rounder;
    vfloat rest = v_fma(twos, v_splat(-0x1.62e4p-1f), x);
    rest = v_fma(twos, v_splat(-0x1.7f7d1cp-20f), rest);

    vfloat sum = v_fma(v_splat(1.0f / 5040), rest, v_splat(1.0f / 720));
    sum = v_fma(sum, rest, v_splat(1.0f / 120));
    sum = v_fma(sum, rest, v_splat(1.0f / 24));
    sum = v_fma(sum, rest, v_splat(1.0f / 6));
    sum = v_fma(sum, rest, v_splat(0.5f));
    sum = v_fma(sum, rest, v_splat(1));
    sum = v_fma(sum, rest, v_splat(1));
    return sum * (vfloat)(((vword)shifted + 127) << 23);
}

/* Adds WIDE_SUM partial sums as a tree. */
static inline float v_total(const vfloat partial[WIDE_SUM / LANES])
{
    float sums[WIDE_SUM];
    for (size_t i = 0; i < WIDE_SUM / LANES; i++)
        v_store(sums + i * LANES, partial[i]);
    UNROLLED
    for (size_t half = WIDE_SUM / 2; half > 0; half /= 2)
        for (size_t i = 0; i < half; i++)
            sums[i] += sums[i + half];
    return sums[0];
}

/* 1 / sqrt(mean of squares + eps) */
static inline float v_inverse_rms(const float *x, size_t size, float eps)
{
    vfloat partial[WIDE_SUM / LANES] = {0};
    for (size_t first = 0; first < size; first += WIDE_SUM) {
        UNROLLED
        for (size_t i = 0; i < WIDE_SUM / LANES; i++) {
            const size_t at = first + i * LANES;
            const vfloat v = at < size ? v_load_upto(x + at, size - at) : v_splat(0);
            partial[i] = v_fma(v, v, partial[i]);
        }
    }
    return 1 / sqrtf(v_total(partial) / (float)size + eps);
}

/* out = x * factor, in place if the caller likes. */
static inline void v_scale(const float *x, size_t size, float factor, float *out)
{
    for (size_t c = 0; c < size; c += LANES)
        v_store_upto(out + c, size - c, v_load_upto(x + c, size - c) * factor);
}

/* Calls `call(n)` with n a constant equal to `count`, which is from 1 to `most`, at most 8. */
#define WITH_CONSTANT(count, most, call) \
    switch (count) {                     \
        CONSTANT_CASE(1, most, call)     \
        CONSTANT_CASE(2, most, call)     \
        CONSTANT_CASE(3, most, call)     \
        CONSTANT_CASE(4, most, call)     \
        CONSTANT_CASE(5, most, call)     \
        CONSTANT_CASE(6, most, call)     \
        CONSTANT_CASE(7, most, call)     \
        CONSTANT_CASE(8, most, call)     \
    }
#define CONSTANT_CASE(n, most, call) \
    case n:                          \
        if ((n) <= (most))           \
            call(n);                 \
        break;

#endif
