/* Products with float32 activations. */
#include "kernels/cpu/simd/tile.h"

TEMPLATE void load_sums(const float *from, size_t stride, const size_t rows, vfloat sums[][2])
{
    UNROLLED
    for (size_t i = 0; i < rows; i++) {
        sums[i][0] = v_load(from + i * stride);
        sums[i][1] = v_load(from + i * stride + LANES);
    }
}

TEMPLATE void store_sums(float *to, size_t stride, const size_t rows, vfloat sums[][2])
{
    UNROLLED
    for (size_t i = 0; i < rows; i++) {
        v_store(to + i * stride, sums[i][0]);
        v_store(to + i * stride + LANES, sums[i][1]);
    }
}

TEMPLATE void add_column(const float *a, size_t a_row, vfloat low, vfloat high, const size_t rows,
                         vfloat sums[][2])
{
    UNROLLED
    for (size_t i = 0; i < rows; i++) {
        const vfloat factor = v_splat(a[i * a_row]);
        sums[i][0] = v_fma(factor, low, sums[i][0]);
        sums[i][1] = v_fma(factor, high, sums[i][1]);
    }
}

TEMPLATE void gemm_rows(const size_t rows, size_t depth, const dsv4_gemm_operands *op)
{
    vfloat sums[8][2];
    load_sums(op->c, op->c_row, rows, sums);
    const float *a = op->a, *b = op->b;
    for (size_t k = 0; k < depth; k++, a += op->a_col, b += op->b_row)
        add_column(a, op->a_row, v_load(b), v_load(b + LANES), rows, sums);
    store_sums(op->c, op->c_row, rows, sums);
}

void dsv4_gemm(size_t rows, size_t depth, dsv4_gemm_operands operands)
{
    for (; rows > FLOAT_TOKENS; rows -= FLOAT_TOKENS) {
        gemm_rows(FLOAT_TOKENS, depth, &operands);
        operands.a += FLOAT_TOKENS * operands.a_row;
        operands.c += FLOAT_TOKENS * operands.c_row;
    }
#define LAST_ROWS(n) gemm_rows(n, depth, &operands)
    WITH_CONSTANT(rows, FLOAT_TOKENS, LAST_ROWS)
}

TEMPLATE size_t columns_per_word(const dsv4_dtype type)
{
    return type == DSV4_F32 ? 1 : type == DSV4_E4M3 ? 4 : 2;
}

/* The weights of LANES rows for the columns that one packed word holds. */
TEMPLATE void decode_words(const dsv4_dtype type, const uint8_t *words, float scale, vfloat out[4])
{
    if (type == DSV4_F32) {
        out[0] = (vfloat)v_load_words(words);
    } else if (type == DSV4_BF16) {
        out[0] = (vfloat)(v_load_words(words) << 16);
        out[1] = (vfloat)(v_load_words(words) & 0xffff0000);
    } else if (type == DSV4_F16) {
        out[0] = v_load_f16(words);
        out[1] = v_load_f16(words + 2 * LANES);
    } else {
        v_load_e4m3(words, out);
        v_load_e4m3(words + 2 * LANES, out + 2);
        UNROLLED
        for (size_t j = 0; j < 4; j++)
            out[j] *= scale;
    }
}

/* What each block's decoded FP8 codes are multiplied by. A panel never spans two scale rows. */
static void find_fp8_scales(const dsv4_tile *tile, float scales[TILE_BLOCKS])
{
    const size_t run = tile->matrix->scales.block_cols;
    float scale = 0;
    for (size_t b = 0, end = 0; b < tile->blocks; b++) {
        const size_t col = tile->col + b * BLOCK;
        if (col >= end) {
            scale = 256 * dsv4_matrix_scale(tile->matrix, tile->row, col);
            end = col - col % run + run;
        }
        scales[b] = scale;
    }
}

/* Decodes a tile, and either stores it in `out` (no tokens) or multiplies and adds to `out`. */
TEMPLATE void walk_tile(const dsv4_dtype type, const dsv4_tile *tile, const size_t tokens,
                        const float *x, float *out)
{
    float scales[TILE_BLOCKS] = {0};
    if (type == DSV4_E4M3)
        find_fp8_scales(tile, scales);
    vfloat sums[8][2];
    load_sums(out, PANEL, tokens, sums);

    const size_t step = columns_per_word(type), cols = tile->blocks * BLOCK;
    const uint8_t *words = tile->packed;
    for (size_t col = 0; col < cols; col += step, words += WORD_ROW) {
        vfloat low[4], high[4];
        decode_words(type, words, scales[col / BLOCK], low);
        decode_words(type, words + VECTOR_BYTES, scales[col / BLOCK], high);
        UNROLLED
        for (size_t j = 0; j < step; j++)
            if (tokens > 0) {
                add_column(x + col + j, TILE_COLS, low[j], high[j], tokens, sums);
            } else {
                v_store(out + (col + j) * PANEL, low[j]);
                v_store(out + (col + j) * PANEL + LANES, high[j]);
            }
    }
    store_sums(out, PANEL, tokens, sums);
}

TEMPLATE void walk_any_tile(const dsv4_tile *tile, const size_t tokens, const float *x, float *out)
{
    switch (tile->matrix->type) {
    case DSV4_F32:
        walk_tile(DSV4_F32, tile, tokens, x, out);
        break;
    case DSV4_F16:
        walk_tile(DSV4_F16, tile, tokens, x, out);
        break;
    case DSV4_BF16:
        walk_tile(DSV4_BF16, tile, tokens, x, out);
        break;
    default:
        walk_tile(DSV4_E4M3, tile, tokens, x, out);
    }
}

void dsv4_expand_floats(const dsv4_tile *tile, float *out)
{
    walk_any_tile(tile, 0, NULL, out);
}

void dsv4_stream_floats(const dsv4_tile *tile, size_t tokens, const float *x, float *sums)
{
#define STREAM(n) walk_any_tile(tile, n, x, sums)
    WITH_CONSTANT(tokens, FLOAT_TOKENS, STREAM)
}
