#include "kernels/cache.h"

#include "base/util.h"
#include "kernels/minifloat.h"
#include "kernels/shape.h"

/* Compares bits, so that a NaN wins and is not lost. */
static float largest_magnitude(const float *values, size_t count)
{
    uint32_t largest = 0;
    for (size_t i = 0; i < count; i++) {
        const uint32_t bits = dsv4_float_bits(values[i]) & 0x7fffffff;
        largest = bits > largest ? bits : largest;
    }
    return dsv4_bits_float(largest);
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

static void encode_fp8(const float *restrict values, size_t count, float scale,
                       uint8_t *restrict codes)
{
    for (size_t i = 0; i < count; i++)
        codes[i] = dsv4_to_e4m3(values[i] / scale);
}

static void encode_fp4(const float *restrict values, size_t count, float scale,
                       uint8_t *restrict codes)
{
    uint8_t nibbles[DSV4_FP4_RUN];
    for (size_t i = 0; i < count; i++)
        nibbles[i] = dsv4_to_e2m1(values[i] / scale);
    for (size_t i = 0; i < count / 2; i++)
        codes[i] = (uint8_t)(nibbles[2 * i] | nibbles[2 * i + 1] << 4);
}

static size_t run_of(const dsv4_cache_format *format)
{
    return (size_t)1 << dsv4_cache_run_bits(format);
}

size_t dsv4_cache_bytes(const dsv4_cache_format *format)
{
    if (!format->packed)
        return format->size * sizeof(float);
    const size_t runs = dsv4_ceil_div(dsv4_cache_coded(format), run_of(format));
    return dsv4_round_up(dsv4_cache_scales_at(format) + runs, dsv4_cache_is_fp8(format) ? 8 : 4);
}

static void pack(const dsv4_cache_format *format, float *vector, uint8_t *stored)
{
    const size_t coded = dsv4_cache_coded(format), run = run_of(format);
    if (format->rounding == DSV4_ROUND_FP4)
        hadamard(vector, coded);
    uint8_t *scales = stored + dsv4_cache_scales_at(format);
    for (size_t first = 0; first < coded; first += run, scales++) {
        const size_t count = dsv4_min(run, coded - first);
        *scales = dsv4_cache_choose_scale(format, largest_magnitude(vector + first, count));
        const float scale = dsv4_cache_scale(format, *scales);
        if (dsv4_cache_is_fp8(format))
            encode_fp8(vector + first, count, scale, stored + first);
        else
            encode_fp4(vector + first, count, scale, stored + first / 2);
    }
    for (size_t c = coded; c < format->size; c++)
        memcpy(stored + 2 * c - coded, &(uint16_t){dsv4_to_bf16(vector[c])}, 2);
}

void dsv4_cache_round(const dsv4_cache_format *format, float *vector)
{
    if (format->rounding == DSV4_ROUND_NONE)
        return;
    uint8_t stored[2 * DSV4_MAX_HEAD_SIZE + DSV4_MAX_HEAD_SIZE / DSV4_FP8_RUN];
    const dsv4_cache_format packed = {.rounding = format->rounding,
                                      .packed = true,
                                      .size = format->size,
                                      .rope_size = format->rope_size};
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
