/* Products with 8-bit activations. */
#include "kernels/cpu/simd/tile.h"
#include "kernels/minifloat.h"

static void quantise_block(dsv4_int8_layout layout, const float *x, dsv4_int8_block *out)
{
    /* Comparing bits lets a NaN win, so that it reaches the result through the scale. */
    uint32_t largest = 0;
    for (size_t i = 0; i < BLOCK; i++) {
        const uint32_t bits = dsv4_float_bits(x[i]) & 0x7fffffff;
        largest = bits > largest ? bits : largest;
    }
    const float top = dsv4_bits_float(largest);
    const float inverse = top > 0x1p-120f && top < INFINITY ? 127 / top : 0;
    out->scale = top / 127;

    int8_t codes[BLOCK];
    for (size_t i = 0; i < BLOCK; i++) /* the sum rounds, and leaves the integer in the low bits */
        codes[i] = (int8_t)dsv4_float_bits(x[i] * inverse + 0x1.8p23f);
    if (layout.evens_first)
        for (size_t i = 0; i < BLOCK / 2; i++) {
            out->codes[i] = codes[2 * i];
            out->codes[BLOCK / 2 + i] = codes[2 * i + 1];
        }
    else
        memcpy(out->codes, codes, BLOCK);

    int32_t first_pairs = 0, second_pairs = 0;
    for (size_t i = 0; i < BLOCK; i += 4) {
        first_pairs += out->codes[i] + out->codes[i + 1];
        second_pairs += out->codes[i + 2] + out->codes[i + 3];
    }
    out->start = layout.small ? dot_small_start(layout.offset, first_pairs, second_pairs)
                              : dot_signed_start(first_pairs, second_pairs);
}

void dsv4_quantise(dsv4_int8_layout layout, const float *x, size_t blocks, dsv4_int8_block *out)
{
    for (size_t b = 0; b < blocks; b++)
        quantise_block(layout, x + b * BLOCK, &out[b]);
}

TEMPLATE void add_block(const bool small, const uint8_t *codes, const float *scales,
                        const size_t tokens, const dsv4_int8_block *x, float *sums)
{
    vword dots[8][2];
    UNROLLED
    for (size_t t = 0; t < tokens; t++)
        dots[t][0] = dots[t][1] = v_splat_word(x[t * TILE_BLOCKS].start);
    UNROLLED
    for (size_t word = 0; word < BLOCK / 4; word++) {
        const vword low = v_load_words(codes + word * WORD_ROW);
        const vword high = v_load_words(codes + word * WORD_ROW + VECTOR_BYTES);
        UNROLLED
        for (size_t t = 0; t < tokens; t++) {
            const vword four =
                v_splat_word(dsv4_load_u32((const uint8_t *)x[t * TILE_BLOCKS].codes + 4 * word));
            dots[t][0] = (small ? v_dot_small : v_dot_signed)(dots[t][0], low, four);
            dots[t][1] = (small ? v_dot_small : v_dot_signed)(dots[t][1], high, four);
        }
    }
    UNROLLED
    for (size_t t = 0; t < tokens; t++) {
        UNROLLED
        for (size_t half = 0; half < 2; half++) {
            const vword dot = small ? v_dot_small_finish(dots[t][half]) : dots[t][half];
            const vfloat scale = v_load(scales + half * LANES) * x[t * TILE_BLOCKS].scale;
            float *sum = sums + t * PANEL + half * LANES;
            v_store(sum, v_fma(v_to_float((vint)dot), scale, v_load(sum)));
        }
    }
}

TEMPLATE void add_blocks(const bool small, const dsv4_int8_tile *tile, size_t blocks,
                         const size_t tokens, const dsv4_int8_block *x, float *sums)
{
    for (size_t b = 0; b < blocks; b++)
        add_block(small, tile->codes + b * BLOCK * PANEL, tile->scales[b], tokens, x + b, sums);
}

TEMPLATE void multiply(const bool small, const dsv4_int8_tile *tile, size_t blocks, size_t tokens,
                       const dsv4_int8_block *x, float *sums)
{
    for (; tokens > INT8_TOKENS; tokens -= INT8_TOKENS) {
        add_blocks(small, tile, blocks, INT8_TOKENS, x, sums);
        x += INT8_TOKENS * TILE_BLOCKS;
        sums += INT8_TOKENS * PANEL;
    }
#define LAST_TOKENS(n) add_blocks(small, tile, blocks, n, x, sums)
    WITH_CONSTANT(tokens, INT8_TOKENS, LAST_TOKENS)
}

void dsv4_int8_multiply(dsv4_int8_layout layout, const dsv4_int8_tile *tile, size_t blocks,
                        size_t tokens, const dsv4_int8_block *x, float *sums)
{
    if (layout.small)
        multiply(true, tile, blocks, tokens, x, sums);
    else
        multiply(false, tile, blocks, tokens, x, sums);
}

void dsv4_int8_to_floats(dsv4_int8_layout layout, const dsv4_int8_tile *tile, size_t blocks,
                         float *out)
{
    for (size_t at = 0; at < blocks * BLOCK; at++) {
        const size_t b = at / BLOCK, i = at % BLOCK;
        const size_t col = b * BLOCK + (layout.evens_first ? i % 16 * 2 + i / 16 : i);
        for (size_t lane = 0; lane < PANEL; lane += LANES) {
            const vword word = v_load_words(tile->codes + at / 4 * WORD_ROW + 4 * lane);
            const vint code = ((vint)(word << (24 - 8 * (at % 4))) >> 24) - layout.offset;
            v_store(out + col * PANEL + lane, v_to_float(code) * v_load(tile->scales[b] + lane));
        }
    }
}
