#include "kernels/cache.h"

#include "base/util.h"
#include "kernels/minifloat.h"
#include "kernels/shape.h"

/* Compares bits, so that a NaN wins and is not lost. */
static float largest_magnitude(const float *values, size_t count, float least)
{
    uint32_t largest = dsv4_float_bits(least);
    for (size_t i = 0; i < count; i++) {
        const uint32_t bits = dsv4_float_bits(values[i]) & 0x7fffffff;
        largest = bits > largest ? bits : largest;
    }
    return dsv4_bits_float(largest);
}

static void encode_fp8(const float *values, size_t size, uint8_t *codes, uint8_t *scale)
{
    for (size_t first = 0; first < size; first += DSV4_FP8_RUN, scale++) {
        const size_t end = dsv4_min(first + DSV4_FP8_RUN, size);
        *scale = dsv4_to_e8m0_upward(
            largest_magnitude(values + first, end - first, DSV4_FP8_LEAST) * (1.0f / 448));
        const float inverse = 1 / dsv4_from_e8m0(*scale);
        for (size_t i = first; i < end; i++)
            codes[i] = dsv4_to_e4m3(values[i] * inverse);
    }
}

/* `size` is a power of two. Every pass joins neighbours and puts the differences last, which
 * vectorises and ends in the natural order. */
static void hadamard(float *values, size_t size)
{
    float spare[DSV4_MAX_HEAD_SIZE], *from = values, *to = spare;
    for (size_t span = 1; span < size; span *= 2) {
        for (size_t i = 0; i < size / 2; i++) {
            const float a = from[2 * i], b = from[2 * i + 1];
            to[i] = a + b;
            to[size / 2 + i] = a - b;
        }
        from = to;
        to = from == spare ? values : spare;
    }
    const float scale = 1 / sqrtf((float)size);
    for (size_t i = 0; i < size;
         i++) // NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): size is even
        values[i] = from[i] * scale;
}

static void encode_fp4(float *restrict values, size_t size, uint8_t *restrict codes)
{
    hadamard(values, size);
    uint8_t *scale = codes + size / 2;
    for (size_t first = 0; first < size; first += DSV4_FP4_RUN, scale++) {
        const size_t count = dsv4_min(DSV4_FP4_RUN, size - first);
        *scale = dsv4_to_e8m0_upward(largest_magnitude(values + first, count, DSV4_FP4_LEAST) *
                                     (1.0f / 6));
        const float inverse = 1 / dsv4_from_e8m0(*scale);
        uint8_t nibbles[DSV4_FP4_RUN];
        for (size_t i = 0; i < count; i++)
            nibbles[i] = dsv4_to_e2m1(values[first + i] * inverse);
        for (size_t i = 0; i < count / 2; i++)
            codes[first / 2 + i] = (uint8_t)(nibbles[2 * i] | nibbles[2 * i + 1] << 4);
    }
}

size_t dsv4_cache_bytes(const dsv4_cache_format *format)
{
    if (!format->packed)
        return format->size * sizeof(float);
    const bool fp8 = format->rounding == DSV4_ROUND_FP8;
    const size_t runs = dsv4_ceil_div(dsv4_cache_coded(format), fp8 ? DSV4_FP8_RUN : DSV4_FP4_RUN);
    return dsv4_round_up(dsv4_cache_scales_at(format) + runs, fp8 ? 8 : 4);
}

static void pack(const dsv4_cache_format *format, float *vector, uint8_t *stored)
{
    const size_t coded = dsv4_cache_coded(format);
    if (format->rounding == DSV4_ROUND_FP4)
        encode_fp4(vector, coded, stored);
    else
        encode_fp8(vector, coded, stored, stored + dsv4_cache_scales_at(format));
    for (size_t c = coded; c < format->size; c++)
        memcpy(stored + 2 * c - coded, &(uint16_t){dsv4_to_bf16(vector[c])}, 2);
}

void dsv4_cache_round(const dsv4_cache_format *format, float *vector)
{
    if (format->rounding == DSV4_ROUND_NONE)
        return;
    uint8_t stored[2 * DSV4_MAX_HEAD_SIZE + DSV4_MAX_HEAD_SIZE / DSV4_FP8_RUN];
    const dsv4_cache_format packed = {format->rounding, true, format->size, format->rope_size};
    pack(&packed, vector, stored);
    for (size_t c = 0; c < dsv4_cache_coded(&packed); c++)
        vector[c] = dsv4_cache_value(&packed, stored, c);
}

void dsv4_cache_store(const dsv4_cache_format *format, float *vector, uint8_t *stored)
{
    if (format->packed) {
        pack(format, vector, stored);
    } else {
        dsv4_cache_round(format, vector);
        memcpy(stored, vector, format->size * sizeof(float));
    }
}

void dsv4_cache_load(const dsv4_cache_format *format, const uint8_t *stored, float *vector)
{
    const dsv4_cache_format known = *format;
    for (size_t c = 0; c < known.size; c++)
        vector[c] = dsv4_cache_value(&known, stored, c);
}
