#include "kernels/cache.h"

#include "base/util.h"
#include "kernels/minifloat.h"
#include "kernels/shape.h"

/* How many leading values become codes. */
static size_t coded_size(const dsv4_cache_format *format)
{
    return format->rounding == DSV4_ROUND_FP8 ? format->size - format->rope_size : format->size;
}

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

static void encode_fp8(const float *values, size_t size, uint8_t *codes)
{
    uint8_t *scale = codes + size;
    for (size_t first = 0; first < size; first += DSV4_FP8_RUN, scale++) {
        const size_t end = dsv4_min(first + DSV4_FP8_RUN, size);
        *scale = dsv4_to_e8m0_upward(largest_magnitude(values + first, end - first, 1e-4f) *
                                     (1.0f / 448));
        const float inverse = 1 / dsv4_from_e8m0(*scale);
        for (size_t i = first; i < end; i++)
            codes[i] = dsv4_to_e4m3(values[i] * inverse);
    }
}

static void decode_fp8(const uint8_t *codes, size_t size, float *values)
{
    for (size_t i = 0; i < size; i++)
        values[i] = dsv4_from_e4m3(codes[i]) * dsv4_from_e8m0(codes[size + i / DSV4_FP8_RUN]);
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
        *scale = dsv4_to_e8m0_upward(largest_magnitude(values + first, count, 6 * 0x1p-126f) *
                                     (1.0f / 6));
        const float inverse = 1 / dsv4_from_e8m0(*scale);
        uint8_t nibbles[DSV4_FP4_RUN];
        for (size_t i = 0; i < count; i++)
            nibbles[i] = dsv4_to_e2m1(values[first + i] * inverse);
        for (size_t i = 0; i < count / 2; i++)
            codes[first / 2 + i] = (uint8_t)(nibbles[2 * i] | nibbles[2 * i + 1] << 4);
    }
}

static void decode_fp4(const uint8_t *codes, size_t size, float *values)
{
    for (size_t i = 0; i < size; i++)
        values[i] = dsv4_from_e2m1((unsigned)codes[i / 2] >> 4 * (i % 2)) *
                    dsv4_from_e8m0(codes[size / 2 + i / DSV4_FP4_RUN]);
}

size_t dsv4_cache_bytes(const dsv4_cache_format *format)
{
    const size_t coded = coded_size(format);
    if (!format->packed)
        return format->size * sizeof(float);
    if (format->rounding == DSV4_ROUND_FP8)
        return coded + dsv4_ceil_div(coded, DSV4_FP8_RUN) + 2 * format->rope_size;
    return coded / 2 + dsv4_ceil_div(coded, DSV4_FP4_RUN);
}

void dsv4_cache_round(const dsv4_cache_format *format, float *vector)
{
    uint8_t codes[DSV4_MAX_HEAD_SIZE + DSV4_MAX_HEAD_SIZE / DSV4_FP8_RUN];
    const size_t coded = coded_size(format);
    if (format->rounding == DSV4_ROUND_FP8) {
        encode_fp8(vector, coded, codes);
        decode_fp8(codes, coded, vector);
    } else if (format->rounding == DSV4_ROUND_FP4) {
        encode_fp4(vector, coded, codes);
        decode_fp4(codes, coded, vector);
    }
}

void dsv4_cache_store(const dsv4_cache_format *format, float *vector, uint8_t *stored)
{
    const size_t coded = coded_size(format);
    if (!format->packed) {
        dsv4_cache_round(format, vector);
        memcpy(stored, vector, format->size * sizeof(float));
    } else if (format->rounding == DSV4_ROUND_FP8) {
        encode_fp8(vector, coded, stored);
        uint8_t *tail = stored + coded + dsv4_ceil_div(coded, DSV4_FP8_RUN);
        for (size_t i = 0; i < format->rope_size; i++) {
            const uint16_t code = dsv4_to_bf16(vector[coded + i]);
            memcpy(tail + 2 * i, &code, sizeof code);
        }
    } else {
        encode_fp4(vector, coded, stored);
    }
}

void dsv4_cache_load(const dsv4_cache_format *format, const uint8_t *stored, float *vector)
{
    const size_t coded = coded_size(format);
    if (!format->packed) {
        memcpy(vector, stored, format->size * sizeof(float));
    } else if (format->rounding == DSV4_ROUND_FP8) {
        decode_fp8(stored, coded, vector);
        const uint8_t *tail = stored + coded + dsv4_ceil_div(coded, DSV4_FP8_RUN);
        for (size_t i = 0; i < format->rope_size; i++)
            vector[coded + i] = dsv4_from_bf16(dsv4_load_u16(tail + 2 * i));
    } else {
        decode_fp4(stored, coded, vector);
    }
}
