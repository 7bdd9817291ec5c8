#include "kernels/check/synthetic.h"

#include "base/random.h"
#include "kernels/minifloat.h"

const dsv4_weight_format dsv4_weight_formats[DSV4_WEIGHT_FORMATS] = {
    {DSV4_F32},
    {DSV4_F16},
    {DSV4_BF16},
    {DSV4_E4M3, DSV4_E8M0, 128},
    {DSV4_E4M3, DSV4_F32, 32},
    {DSV4_E2M1, DSV4_E8M0},
    {DSV4_E2M1, DSV4_F32},
    {DSV4_Q8_0},
    {DSV4_MXFP4},
    {DSV4_Q2_K},
    {DSV4_Q4_K},
    {DSV4_Q5_K},
    {DSV4_Q6_K},
    {DSV4_IQ2_XXS},
    {DSV4_IQ2_XS},
    {DSV4_IQ2_S},
    {DSV4_IQ3_XXS},
    {DSV4_IQ3_S},
    {DSV4_IQ1_S},
    {DSV4_IQ1_M},
    {DSV4_IQ4_NL},
    {DSV4_IQ4_XS},
    {DSV4_Q3_K},
    {DSV4_Q4_0},
    {DSV4_Q5_0},
    {DSV4_MXFP8},
    {DSV4_NVFP4, DSV4_E4M3},
};

size_t dsv4_fit_columns(dsv4_weight_format format, size_t cols)
{
    return dsv4_round_up(cols,
                         dsv4_fp4_run(format.type) ? 32 : dsv4_dtypes[format.type].block_values);
}

/* Random bytes, but for tame scales. */
static void random_block(uint64_t *seed, dsv4_dtype type, uint8_t *block)
{
    const dsv4_dtype_info *info = &dsv4_dtypes[type];
    for (size_t i = 0; i < info->block_bytes; i++) {
        block[i] = (uint8_t)dsv4_random_word(seed);
        if (type == DSV4_MXFP8 && (block[i] & 0x7f) == 0x7f)
            block[i]--;
    }
    if (info->scale_bytes == 1)
        block[0] = (uint8_t)((type == DSV4_MXFP8 ? 115 : 117) + block[0] % 4);
    for (size_t i = 1; i < info->scale_bytes; i += 2)
        block[info->scale_at + i] &= 0x8f;
    if (type == DSV4_IQ1_M) /* the top of d */
        block[info->block_bytes - 1] &= 0x8f;
}

static const uint8_t *random_codes(dsv4_arena *arena, uint64_t *seed, dsv4_dtype type, size_t count)
{
    const size_t bytes = dsv4_dtype_bytes(type, count), step = dsv4_dtypes[type].block_bytes;
    uint8_t *data = dsv4_arena_take(arena, bytes + 1, 1);
    if (!data++)
        return NULL;
    for (size_t at = 0; at < bytes; at += step) {
        if (dsv4_is_block_format(type)) {
            random_block(seed, type, data + at);
            continue;
        }
        const float value = dsv4_random_float(seed);
        uint32_t code = dsv4_random_word(seed);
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

dsv4_matrix dsv4_random_matrix(dsv4_arena *arena, uint64_t *seed, dsv4_weight_format format,
                               size_t rows, size_t cols)
{
    dsv4_matrix m = {.type = format.type,
                     .rows = rows,
                     .cols = cols,
                     .data = random_codes(arena, seed, format.type, rows * cols)};
    if (dsv4_has_scales_apart(format.type)) {
        const size_t run = dsv4_fp4_run(format.type);
        const size_t high = run ? 1 : format.block_side, wide = run ? run : format.block_side;
        const size_t per_row = dsv4_ceil_div(cols, wide);
        m.scales = (dsv4_scales){
            random_codes(arena, seed, format.scale_type, dsv4_ceil_div(rows, high) * per_row),
            format.scale_type,
            high,
            wide,
            per_row,
            3e-4f};
    }
    return m;
}
