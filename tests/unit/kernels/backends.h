/* What the tests of operations share: back ends to compare, and random weights. */
#ifndef DSV4_TESTS_KERNELS_BACKENDS_H
#define DSV4_TESTS_KERNELS_BACKENDS_H

#include "base/arena.h"
#include "kernels/backend.h"
#include "kernels/minifloat.h"
#include "tests/unit/random.h"
#include "tests/unit/unit.h"

/* Registers a test once for each instruction set. */
#define ON_ISA(test, isa)                                \
    {                                                    \
#test " on " #isa, test, NULL, NULL, &(dsv4_isa) \
        {                                                \
            DSV4_ISA_##isa                               \
        }                                                \
    }
#define ON_EACH_ISA(test) ON_ISA(test, PORTABLE), ON_ISA(test, AVX2), ON_ISA(test, AVX512)

static inline dsv4_isa isa_or_skip(void **state)
{
    const dsv4_isa isa = *(dsv4_isa *)*state;
    if (!dsv4_isa_available(isa))
        skip();
    return isa;
}

static inline dsv4_backend *make_backend(const dsv4_shape *shape, dsv4_backend_options options)
{
    dsv4_backend *backend;
    dsv4_error err;
    assert_ok(dsv4_backend_create(shape, &options, &backend, &err));
    return backend;
}

static inline float *random_vector(dsv4_arena *arena, uint64_t *seed, size_t size, float scale)
{
    float *values = dsv4_arena_take(arena, size, sizeof *values);
    random_floats(seed, scale, values, size);
    return values;
}

/* Random bytes, but for tame scales. */
static inline void random_block(uint64_t *seed, dsv4_dtype type, uint8_t *block)
{
    const size_t bytes = dsv4_dtypes[type].block_bytes;
    for (size_t i = 0; i < bytes; i++)
        block[i] = (uint8_t)random_word(seed);
    if (type == DSV4_MXFP4) {
        block[0] = 117 + block[0] % 4;
        return;
    }
    const size_t halves = type == DSV4_Q2_K || type == DSV4_Q4_K || type == DSV4_Q5_K ? 2 : 1;
    uint8_t *scales = type == DSV4_Q2_K || type == DSV4_Q6_K ? block + bytes - 2 * halves : block;
    for (size_t i = 0; i < halves; i++)
        scales[2 * i + 1] &= 0x8f;
}

/* Any finite code with a magnitude of at most about 1. It starts at an odd address. */
static inline const uint8_t *random_codes(dsv4_arena *arena, uint64_t *seed, dsv4_dtype type,
                                          size_t count)
{
    const size_t bytes = dsv4_dtype_bytes(type, count), step = dsv4_dtypes[type].block_bytes;
    uint8_t *data = (uint8_t *)dsv4_arena_take(arena, bytes + 1, 1) + 1;
    for (size_t at = 0; at < bytes; at += step) {
        if (dsv4_is_block_format(type)) {
            random_block(seed, type, data + at);
            continue;
        }
        const float value = random_float(seed);
        uint32_t code = random_word(seed);
        if (type == DSV4_F32)
            code = dsv4_float_bits(value);
        else if (type == DSV4_BF16)
            code = dsv4_to_bf16(value);
        else if (type == DSV4_F16)
            code = (code & 0x8000) | (code >> 16) % 0x3c00;
        else if (type == DSV4_E4M3)
            code = (code & 0x80) | (code >> 8) % 0x7f;
        else if (type == DSV4_E8M0)
            code = 117 + code % 4;
        memcpy(data + at, &code, step);
    }
    return data;
}

typedef struct {
    dsv4_dtype type, scale_type;
    size_t block_side; /* of FP8's scales */
} weight_format;

static inline dsv4_matrix random_matrix(dsv4_arena *arena, uint64_t *seed, weight_format format,
                                        size_t rows, size_t cols)
{
    dsv4_matrix m = {format.type, rows, cols, random_codes(arena, seed, format.type, rows * cols)};
    if (format.type == DSV4_E4M3 || format.type == DSV4_E2M1) {
        const bool fp4 = format.type == DSV4_E2M1;
        const size_t high = fp4 ? 1 : format.block_side, wide = fp4 ? 32 : format.block_side;
        const size_t per_row = dsv4_ceil_div(cols, wide);
        m.scales = (dsv4_scales){
            random_codes(arena, seed, format.scale_type, dsv4_ceil_div(rows, high) * per_row),
            format.scale_type, high, wide, per_row};
    }
    return m;
}

#endif
