/* 64-bit Arm with the dot-product instructions. Included by vector.h, which states the contract. */
#include <arm_neon.h>

#define FLOAT_TOKENS ((size_t)8)
#define INT8_TOKENS ((size_t)4)
#define NIBBLE_PASSES ((size_t)1)
#define MAX_BUNDLE ((size_t)4)
#define PREFETCH_TO_L1 false
#define BYTE_OFFSET 0

static inline vfloat v_fma(vfloat a, vfloat b, vfloat c)
{
    return vfmaq_f32(c, a, b);
}

/* Arm's own minimum and maximum treat NaN and -0 in another way. */
static inline vfloat v_min(vfloat a, vfloat b)
{
    return vbslq_f32(vcltq_f32(a, b), a, b);
}

static inline vfloat v_max(vfloat a, vfloat b)
{
    return vbslq_f32(vcgtq_f32(a, b), a, b);
}

static inline uint32_t v_true_lanes(vint v)
{
    return vaddvq_u32((vword)v & (vword){1, 2, 4, 8});
}

static inline vfloat v_load_f16(const uint8_t *from)
{
    return vcvt_f32_f16((float16x4_t)vld1_u8(from));
}

/* By way of half floats, as in vector_avx2.h. */
static inline void v_from_e4m3(vword codes, vfloat out[4])
{
    UNROLLED
    for (size_t i = 0; i < 2; i++) {
        const int16x8_t shifted = i == 0 ? vshll_n_s8(vget_low_s8((int8x16_t)codes), 7)
                                         : vshll_high_n_s8((int8x16_t)codes, 7);
        const float16x8_t halves = (float16x8_t)(shifted ^ ((shifted + 0x80) & 0x4000));
        out[2 * i] = vcvt_f32_f16(vget_low_f16(halves));
        out[2 * i + 1] = vcvt_high_f32_f16(halves);
    }
}

static inline void v_load_columns(const uint8_t *from, size_t stride, vword out[4])
{
    const vword a = v_load_words(from), b = v_load_words(from + stride);
    const vword c = v_load_words(from + 2 * stride), d = v_load_words(from + 3 * stride);
    const vword low_ac = vzip1q_u32(a, c), low_bd = vzip1q_u32(b, d);
    const vword high_ac = vzip2q_u32(a, c), high_bd = vzip2q_u32(b, d);
    out[0] = vzip1q_u32(low_ac, low_bd);
    out[1] = vzip2q_u32(low_ac, low_bd);
    out[2] = vzip1q_u32(high_ac, high_bd);
    out[3] = vzip2q_u32(high_ac, high_bd);
}

#include "kernels/cpu/simd/vector_plain_grid.h"

static inline vword v_lookup(const uint8_t table[16], vword indices)
{
    return (vword)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)indices);
}

static inline vword v_split_halves(vword v)
{
    const uint8x16_t order = {0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};
    return (vword)vqtbl1q_u8((uint8x16_t)v, order);
}

static inline vword v_split_bytes(vword v)
{
    const uint8x16_t order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    return (vword)vqtbl1q_u8((uint8x16_t)v, order);
}

/* Both factors are signed. Only full-range codes reach 128, and those have no offset here. */
TEMPLATE vword v_dot_small(vword sums, vword w, const int8_t *x, const size_t word)
{
    const int8x16_t four = vld1q_s8(x + word / 4 * 16);
#define DOT(lane) (vword) vdotq_laneq_s32((int32x4_t)sums, (int8x16_t)w, four, lane)
    return word % 4 == 0 ? DOT(0) : word % 4 == 1 ? DOT(1) : word % 4 == 2 ? DOT(2) : DOT(3);
#undef DOT
}

#define dot_small_start start_for_offset
#define v_dot_small_finish(sums) (sums)

#define v_dot v_dot_small
#define dot_start dot_small_start
