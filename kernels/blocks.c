/* Each function gives value i of a block. Its comment lists the block's fields with their bytes;
 * d and dmin are half floats. */
#include "kernels/blocks.h"

#include "kernels/grids.h"
#include "kernels/minifloat.h"

static uint32_t bits(uint32_t word, size_t first, size_t count)
{
    return word >> first & ((1u << count) - 1);
}

static float half(const uint8_t *bytes)
{
    return dsv4_from_f16(dsv4_load_u16(bytes));
}

/* d, codes 32 */
static float q8_0(const uint8_t *block, size_t i)
{
    return half(block) * (float)(int8_t)block[2 + i];
}

/* Of 16 bytes that hold 32 codes. */
static uint32_t nibble(const uint8_t *codes, size_t i)
{
    return bits(codes[i % 16], 4 * (i / 16), 4);
}

/* d, codes 16 */
static float q4_0(const uint8_t *block, size_t i)
{
    return half(block) * ((float)nibble(block + 2, i) - 8);
}

/* d, high bits 4, codes 16 */
static float q5_0(const uint8_t *block, size_t i)
{
    const uint32_t code = nibble(block + 6, i) + 16 * bits(dsv4_load_u32(block + 2), i, 1);
    return half(block) * ((float)code - 16);
}

/* exponent 1, codes 16 */
static float mxfp4(const uint8_t *block, size_t i)
{
    return dsv4_from_e8m0(block[0]) * dsv4_from_e2m1(nibble(block + 1, i));
}

/* exponent 1, codes 32 */
static float mxfp8(const uint8_t *block, size_t i)
{
    return dsv4_from_e8m0(block[0]) * dsv4_from_e4m3(block[1 + i]);
}

static const float IQ4[16] = {DSV4_IQ4_VALUES((float))};

/* d, codes 16 */
static float iq4_nl(const uint8_t *block, size_t i)
{
    return half(block) * IQ4[nibble(block + 2, i)];
}

/* d, scales' high bits 2, scales 4, codes 128 */
static float iq4_xs(const uint8_t *block, size_t i)
{
    const size_t g = i / 32;
    const uint32_t scale =
        bits(dsv4_load_u32(block + 4), 4 * g, 4) + 16 * bits(dsv4_load_u16(block + 2), 2 * g, 2);
    return half(block) * ((float)scale - 32) * IQ4[nibble(block + 8 + 16 * g, i % 32)];
}

/* high bits 32, codes 64, scales 8, scales' high bits 4, d */
static float q3_k(const uint8_t *block, size_t i)
{
    const size_t run = i / 16;
    const uint32_t scale = bits(block[96 + run % 8], 4 * (run / 8), 4) +
                           16 * bits(block[104 + run % 4], 2 * (run / 4), 2);
    const uint32_t code = bits(block[32 + 32 * (i / 128) + i % 32], 2 * (i / 32 % 4), 2) +
                          4 * bits(block[i % 32], i / 32, 1);
    return half(block + 108) * ((float)scale - 32) * ((float)code - 4);
}

/* scales and minimums 16, codes 64, d, dmin */
static float q2_k(const uint8_t *block, size_t i)
{
    const uint32_t code = bits(block[16 + 32 * (i / 128) + i % 32], 2 * (i / 32 % 4), 2);
    return half(block + 80) * (float)bits(block[i / 16], 0, 4) * (float)code -
           half(block + 82) * (float)bits(block[i / 16], 4, 4);
}

/* d, dmin, then 12 bytes that hold a 6-bit scale and minimum for each 32 values. */
static float with_six_bit_scales(const uint8_t *block, size_t i, uint32_t code)
{
    const uint8_t *s = block + 4;
    const size_t g = i / 32;
    const uint32_t scale =
        g < 4 ? bits(s[g], 0, 6) : bits(s[g + 4], 0, 4) + 16 * bits(s[g - 4], 6, 2);
    const uint32_t least =
        g < 4 ? bits(s[g + 4], 0, 6) : bits(s[g + 4], 4, 4) + 16 * bits(s[g], 6, 2);
    return half(block) * (float)scale * (float)code - half(block + 2) * (float)least;
}

static uint32_t k_nibble(const uint8_t *codes, size_t i)
{
    return bits(codes[32 * (i / 64) + i % 32], 4 * (i / 32 % 2), 4);
}

/* d, dmin, scales 12, codes 128 */
static float q4_k(const uint8_t *block, size_t i)
{
    return with_six_bit_scales(block, i, k_nibble(block + 16, i));
}

/* d, dmin, scales 12, high bits 32, codes 128 */
static float q5_k(const uint8_t *block, size_t i)
{
    return with_six_bit_scales(block, i,
                               k_nibble(block + 48, i) + 16 * bits(block[16 + i % 32], i / 32, 1));
}

/* codes 128, high bits 64, signed scales 16, d */
static float q6_k(const uint8_t *block, size_t i)
{
    const uint32_t low = bits(block[64 * (i / 128) + i % 64], 4 * (i / 64 % 2), 4);
    const uint32_t high = bits(block[128 + 32 * (i / 128) + i % 32], 2 * (i / 32 % 4), 2);
    return half(block + 208) * (float)(int8_t)block[192 + i / 16] * ((float)(low + 16 * high) - 32);
}

/* The eighth sign makes the number of negatives even. */
static uint32_t eight_signs(uint32_t seven)
{
    return seven | (uint32_t)__builtin_parity(seven) << 7;
}

/* Value j of a grid row, times d and an odd multiplier. `signs` covers 8 values. */
static float from_grid(const uint8_t *d, size_t i, const dsv4_grid *grid, uint32_t row, size_t j,
                       uint32_t signs, uint32_t scale)
{
    const uint32_t level = bits(grid->rows[row], 8 * (j % 4) + 4 * (j / 4), 3);
    return half(d) * (float)(2 * scale + 1) *
           (float)(grid->codes[level + 8 * bits(signs, i % 8, 1)] - DSV4_GRID_OFFSET);
}

/* d, rows 32, and for each 32 values 16 bits: the rows' high bits, a scale and the shift's sign */
static float iq1_s(const uint8_t *block, size_t i)
{
    const uint32_t rest = dsv4_load_u16(block + 34 + 2 * (i / 32));
    const uint32_t row = block[2 + i / 8] + 256 * bits(rest, 3 * (i / 8 % 4), 3);
    return from_grid(block, i, &dsv4_iq1_grid, row, i % 8, 255 * bits(rest, 15, 1),
                     bits(rest, 12, 3)) /
           8;
}

/* rows 32, for each a nibble of high bits and sign 16, four times four scales under a nibble of d 8
 */
static float iq1_m(const uint8_t *block, size_t i)
{
    const uint8_t d[2] = {block[49] >> 4 | (block[51] & 0xf0), block[53] >> 4 | (block[55] & 0xf0)};
    const uint32_t rest = bits(block[32 + i / 16], 4 * (i / 8 % 2), 4);
    const uint32_t scale = bits(dsv4_load_u16(block + 48 + 2 * (i / 64)), 3 * (i / 16 % 4), 3);
    return from_grid(d, i, &dsv4_iq1_grid, block[i / 8] + 256 * bits(rest, 0, 3), i % 8,
                     255 * bits(rest, 3, 1), scale) /
           8;
}

/* d, then for each 32 values: rows 4, and a word of four 7-bit signs and a scale */
static float iq2_xxs(const uint8_t *block, size_t i)
{
    const uint8_t *group = block + 2 + 8 * (i / 32);
    const uint32_t word = dsv4_load_u32(group + 4);
    return from_grid(block, i, &dsv4_iq2_xxs_grid, group[i / 8 % 4], i % 8,
                     eight_signs(bits(word, 7 * (i / 8 % 4), 7)), bits(word, 28, 4)) /
           8;
}

/* d, 9-bit rows under 7-bit signs 64, scales 8 */
static float iq2_xs(const uint8_t *block, size_t i)
{
    const uint32_t code = dsv4_load_u16(block + 2 + 2 * (i / 8));
    return from_grid(block, i, &dsv4_iq2_xs_grid, bits(code, 0, 9), i % 8,
                     eight_signs(bits(code, 9, 7)), bits(block[66 + i / 32], 4 * (i / 16 % 2), 4)) /
           8;
}

/* d, rows 32, signs 32, rows' high bits 8, scales 8 */
static float iq2_s(const uint8_t *block, size_t i)
{
    const uint32_t row = block[2 + i / 8] + 256 * bits(block[66 + i / 32], 2 * (i / 8 % 4), 2);
    return from_grid(block, i, &dsv4_iq2_s_grid, row, i % 8, block[34 + i / 8],
                     bits(block[74 + i / 32], 4 * (i / 16 % 2), 4)) /
           8;
}

/* d, rows 64, words of signs and a scale as in IQ2_XXS 32 */
static float iq3_xxs(const uint8_t *block, size_t i)
{
    const uint32_t word = dsv4_load_u32(block + 66 + 4 * (i / 32));
    return from_grid(block, i, &dsv4_iq3_xxs_grid, block[2 + i / 4], i % 4,
                     eight_signs(bits(word, 7 * (i / 8 % 4), 7)), bits(word, 28, 4)) /
           4;
}

/* d, rows 64, rows' high bits 8, signs 32, scales 4 */
static float iq3_s(const uint8_t *block, size_t i)
{
    const uint32_t row = block[2 + i / 4] + 256 * bits(block[66 + i / 32], i / 4 % 8, 1);
    return from_grid(block, i, &dsv4_iq3_s_grid, row, i % 4, block[74 + i / 8],
                     bits(block[106 + i / 64], 4 * (i / 32 % 2), 4));
}

void dsv4_decode_blocks(dsv4_dtype type, const uint8_t *blocks, size_t count, float *out)
{
    static float (*const VALUE[DSV4_DTYPE_COUNT])(const uint8_t *, size_t) = {
        [DSV4_Q8_0] = q8_0,       [DSV4_MXFP4] = mxfp4,   [DSV4_Q2_K] = q2_k,
        [DSV4_Q4_K] = q4_k,       [DSV4_Q5_K] = q5_k,     [DSV4_Q6_K] = q6_k,
        [DSV4_IQ2_XXS] = iq2_xxs, [DSV4_IQ2_XS] = iq2_xs, [DSV4_IQ2_S] = iq2_s,
        [DSV4_IQ3_XXS] = iq3_xxs, [DSV4_IQ3_S] = iq3_s,   [DSV4_IQ1_S] = iq1_s,
        [DSV4_IQ1_M] = iq1_m,     [DSV4_IQ4_NL] = iq4_nl, [DSV4_IQ4_XS] = iq4_xs,
        [DSV4_Q3_K] = q3_k,       [DSV4_Q4_0] = q4_0,     [DSV4_Q5_0] = q5_0,
        [DSV4_MXFP8] = mxfp8,
    };
    const dsv4_dtype_info *info = &dsv4_dtypes[type];
    for (size_t first = 0; first < count; first += info->block_values, blocks += info->block_bytes)
        for (size_t i = 0; i < info->block_values; i++)
            out[first + i] = VALUE[type](blocks, i);
}
