/* Products with float32 activations. */
#include "kernels/cpu/simd/tile.h"
#include "kernels/minifloat.h"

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

#define TURN_DEPTH ((size_t)16) /* between two looks ahead */

TEMPLATE void gemm_rows(const bool pairs, const size_t rows, size_t depth, dsv4_gemm_operands *op)
{
    vfloat sums[8][2];
    load_sums(op->c, op->c_row, rows, sums);
    UNROLLED
    for (size_t i = 0; i < 2 * rows; i++)
        sums[i / 2][i % 2] = v_opaque(sums[i / 2][i % 2]);
    const float *a = op->a, *b = op->b;
    dsv4_lookahead ahead = op->ahead;
    for (size_t first = 0; first < depth; first += TURN_DEPTH) {
        dsv4_look_ahead_slowly(&ahead);
        /* The next pass's rows, since a prompt's do not fit in L2. */
        if (op->a_col == 1 && op->a_row > 0) {
            UNROLLED
            for (size_t i = 0; i < rows; i++)
                __builtin_prefetch(a + (rows + i) * op->a_row, 0, 3);
        }
        const size_t end = dsv4_min(first + TURN_DEPTH, depth);
#pragma GCC unroll 2
        for (size_t k = first; k < end; k++, a += op->a_col, b += op->b_row) {
            const vfloat low = v_load(b), high = v_load(b + LANES);
            UNROLLED
            for (size_t i = 0; i < rows; i++) {
                const vfloat factor =
                    (vfloat)v_splat_word(dsv4_load_u32((const uint8_t *)(a + i * op->a_row)));
                sums[i][0] =
                    pairs ? v_fma_pairs(factor, low, sums[i][0]) : v_fma(factor, low, sums[i][0]);
                sums[i][1] =
                    pairs ? v_fma_pairs(factor, high, sums[i][1]) : v_fma(factor, high, sums[i][1]);
            }
        }
    }
    op->ahead = ahead;
    UNROLLED
    for (size_t i = 0; i < 2 * rows; i++)
        sums[i / 2][i % 2] = v_opaque(sums[i / 2][i % 2]);
    store_sums(op->c, op->c_row, rows, sums);
}

TEMPLATE void gemm(const bool pairs, size_t rows, size_t depth, dsv4_gemm_operands operands)
{
    if (operands.ahead.end)
        dsv4_spread_lookahead(&operands.ahead,
                              dsv4_ceil_div(rows, FLOAT_TOKENS) * dsv4_ceil_div(depth, TURN_DEPTH));
    for (; rows > FLOAT_TOKENS; rows -= FLOAT_TOKENS) {
        gemm_rows(pairs, FLOAT_TOKENS, depth, &operands);
        operands.a += FLOAT_TOKENS * operands.a_row;
        operands.c += FLOAT_TOKENS * operands.c_row;
    }
#define LAST_ROWS(n) gemm_rows(pairs, n, depth, &operands)
    WITH_CONSTANT(rows, FLOAT_TOKENS, LAST_ROWS)
}

void dsv4_gemm(size_t rows, size_t depth, dsv4_gemm_operands operands)
{
    gemm(false, rows, depth, operands);
}

void dsv4_gemm_pairs(size_t rows, size_t depth, dsv4_gemm_operands operands)
{
    gemm(true, rows, depth, operands);
}

void dsv4_round_to_bf16(float *x, size_t cols)
{
    for (size_t c = 0; c < cols; c += LANES)
        v_store_upto(x + c, cols - c, v_round_to_bf16(v_load_upto(x + c, cols - c)));
}

void dsv4_pair_up(const float *restrict x, size_t cols, float *restrict pairs)
{
    for (size_t i = 0; i < cols / 2; i++)
        pairs[i] = dsv4_bits_float((dsv4_float_bits(x[2 * i]) & 0xffff0000) |
                                   dsv4_float_bits(x[2 * i + 1]) >> 16);
}

bool dsv4_fits_pairs(const dsv4_matrix *matrix)
{
    if (matrix->type != DSV4_E4M3 || matrix->scales.type != DSV4_E8M0)
        return false;
    uint8_t least = UINT8_MAX;
    for (size_t i = 0, count = dsv4_matrix_scale_bytes(matrix); i < count; i++)
        least = matrix->scales.data[i] < least ? matrix->scales.data[i] : least;
    return dsv4_from_e8m0(least) >= LEAST_FACTOR;
}

TEMPLATE size_t columns_per_word(const dsv4_dtype type)
{
    return type == DSV4_F32 ? 1 : type == DSV4_E4M3 || type == DSV4_MXFP8 ? 4 : 2;
}

/* The weights of LANES rows for the columns that one packed word holds. */
TEMPLATE void decode_words(const dsv4_dtype type, const uint8_t *words, vfloat scale, vfloat out[4])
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
        v_from_e4m3(v_split_bytes(v_load_words(words)), out);
        UNROLLED
        for (size_t j = 0; j < 4; j++)
            out[j] *= scale;
    }
}

/* What each block's decoded FP8 codes are multiplied by. A panel never spans two scale rows. */
static void find_fp8_scales(const dsv4_tile *tile, float scales[TILE_BLOCKS])
{
    const dsv4_scales *stored = &tile->matrix->scales;
    size_t index = dsv4_scale_index(stored, tile->row, tile->col),
           used = tile->col % stored->block_cols;
    for (size_t b = 0; b < tile->blocks; b++, used += BLOCK) {
        if (used == stored->block_cols) {
            index++;
            used = 0;
        }
        scales[b] = 256 * dsv4_scale_at(stored, index);
    }
}

/* Decodes `count` tiles, and either stores one in `out` (no tokens), or multiplies them and adds to
 * out[tile][token][PANEL]. */
TEMPLATE void walk_tiles(const dsv4_dtype type, const dsv4_tile *tiles, const size_t count,
                         const size_t tokens, const float *x, float *out)
{
    float scales[MAX_BUNDLE][TILE_BLOCKS] = {{0}};
    dsv4_lookahead ahead[MAX_BUNDLE];
    const uint8_t *packed[MAX_BUNDLE];
    UNROLLED
    for (size_t i = 0; i < count; i++) {
        ahead[i] = tiles[i].ahead;
        packed[i] = tiles[i].packed + (type == DSV4_MXFP8 ? TILE_BLOCKS * PANEL : 0);
        if (type == DSV4_E4M3)
            find_fp8_scales(&tiles[i], scales[i]);
    }
    vfloat sums[8][2];
    load_sums(out, PANEL, count * tokens, sums);

    const size_t step = columns_per_word(type), cols = tiles->blocks * BLOCK;
    for (size_t col = 0; col < cols; col += step) {
        UNROLLED
        for (size_t i = 0; i < count; i++) {
            const uint8_t *words = packed[i] + col / step * WORD_ROW;
            if (tokens > 0 && count <= LOOKING_TILES)
                dsv4_look_ahead(&ahead[i], dsv4_ceil_div(WORD_ROW, 64));
            UNROLLED
            for (size_t half = 0; half < 2; half++) {
                vfloat weights[4];
                const vfloat scale =
                    type == DSV4_MXFP8
                        ? 256 * dsv4_packed_exponents(tiles[i].packed, col / BLOCK, half * LANES)
                        : v_splat(scales[i][col / BLOCK]);
                decode_words(type, words + half * VECTOR_BYTES, scale, weights);
                UNROLLED
                for (size_t j = 0; j < step; j++) {
                    if (tokens == 0)
                        v_store(out + (col + j) * PANEL + half * LANES, weights[j]);
                    UNROLLED
                    for (size_t t = 0; t < tokens; t++)
                        sums[i * tokens + t][half] = v_fma(v_splat(x[t * TILE_COLS + col + j]),
                                                           weights[j], sums[i * tokens + t][half]);
                }
            }
        }
    }
    store_sums(out, PANEL, count * tokens, sums);
}

TEMPLATE void walk_any_tiles(const dsv4_tile *tiles, const size_t count, const size_t tokens,
                             const float *x, float *out)
{
    switch (tiles->matrix->type) {
    case DSV4_F32:
        walk_tiles(DSV4_F32, tiles, count, tokens, x, out);
        break;
    case DSV4_F16:
        walk_tiles(DSV4_F16, tiles, count, tokens, x, out);
        break;
    case DSV4_BF16:
        walk_tiles(DSV4_BF16, tiles, count, tokens, x, out);
        break;
    case DSV4_MXFP8:
        walk_tiles(DSV4_MXFP8, tiles, count, tokens, x, out);
        break;
    default:
        walk_tiles(DSV4_E4M3, tiles, count, tokens, x, out);
    }
}

void dsv4_expand_floats(const dsv4_tile *tile, float *out)
{
    walk_any_tiles(tile, 1, 0, NULL, out);
}

void dsv4_expand_pairs(const dsv4_tile *tile, float *out)
{
    float scales[TILE_BLOCKS];
    find_fp8_scales(tile, scales);
    for (size_t col = 0; col < tile->blocks * BLOCK; col += 4) {
        UNROLLED
        for (size_t half = 0; half < 2; half++) {
            vfloat w[4];
            decode_words(DSV4_E4M3, tile->packed + col * PANEL + half * VECTOR_BYTES,
                         v_splat(scales[col / BLOCK]), w);
            UNROLLED
            for (size_t j = 0; j < 2; j++)
                v_store(out + (col / 2 + j) * PANEL + half * LANES, v_pair(w[2 * j], w[2 * j + 1]));
        }
    }
}

/* An E4M3 code shifted into a float's place is its value times 2^-120, subnormals included. The
 * scale can then go with the activations instead, and if it is a power of two and none of them
 * overflows, every product is the same real number as before. False if that does not hold. */
static bool move_scales_to_input(const dsv4_tile *tile, const float *x, float *scaled)
{
    float factors[TILE_BLOCKS];
    find_fp8_scales(tile, factors);
    vfloat overflow = v_splat(0);
    for (size_t b = 0; b < tile->blocks; b++) {
        if (!(factors[b] >= 0x1p-90f))
            return false;
        UNROLLED
        for (size_t c = b * BLOCK; c < (b + 1) * BLOCK; c += LANES) {
            const vfloat value = v_load(x + c) * (factors[b] * 0x1p112f);
            v_store(scaled + c, value);
            // NOLINTNEXTLINE(misc-redundant-expression): NaN unless the value is finite
            overflow = (vfloat)((vword)overflow | (vword)(value - value));
        }
    }
    for (size_t lane = 0; lane < LANES; lane++)
        if (overflow[lane] != 0)
            return false;
    return true;
}

/* Twice as fast as converting the codes. It needs a matrix without NaN, as a repacked one is. */
static void stream_shifted_fp8(const dsv4_tile tiles[MAX_BUNDLE],
                               const float *const scaled[MAX_BUNDLE], float *out)
{
    typedef int16_t vshort __attribute__((vector_size(VECTOR_BYTES)));
    const uint32_t sign_and_code = 0x87f00000;
    vfloat sums[MAX_BUNDLE][2];
    load_sums(out, PANEL, MAX_BUNDLE, sums);
    dsv4_lookahead ahead[MAX_BUNDLE];
    for (size_t i = 0; i < MAX_BUNDLE; i++)
        ahead[i] = tiles[i].ahead;
    const size_t cols = tiles->blocks * BLOCK;
    for (size_t col = 0; col < cols; col += 4) {
        for (size_t i = 0, count = MAX_BUNDLE; count <= LOOKING_TILES && i < count; i++)
            dsv4_look_ahead(&ahead[i], dsv4_ceil_div(WORD_ROW, 64));
        UNROLLED
        for (size_t i = 0; i < 2 * MAX_BUNDLE; i++) {
            const vword word =
                v_load_words(tiles[i / 2].packed + col * PANEL + i % 2 * VECTOR_BYTES);
            const vword even = (vword)((vshort)(word << 8) >> 4), odd = (vword)((vshort)word >> 4);
            const vword columns[4] = {even << 16, odd << 16, even, odd};
            UNROLLED
            for (size_t j = 0; j < 4; j++)
                sums[i / 2][i % 2] =
                    v_fma(v_splat(scaled[i / 2][col + j]), (vfloat)(columns[j] & sign_and_code),
                          sums[i / 2][i % 2]);
        }
    }
    store_sums(out, PANEL, MAX_BUNDLE, sums);
}

/* Other processors take a slow path for each subnormal factor. */
static bool subnormals_are_fast(void)
{
#if defined(__x86_64__)
    return __builtin_cpu_is("amd");
#else
    return false;
#endif
}

/* Tiles in one row of scale blocks share their scaled input. */
static bool scale_inputs(const dsv4_tile tiles[MAX_BUNDLE], const float *x,
                         float room[MAX_BUNDLE][TILE_COLS], const float *scaled[MAX_BUNDLE])
{
    const dsv4_matrix *matrix = tiles->matrix;
    if (matrix->type != DSV4_E4M3 || matrix->scales.type != DSV4_E8M0 || !matrix->repacked ||
        !subnormals_are_fast())
        return false;
    for (size_t i = 0; i < MAX_BUNDLE; i++) {
        const bool shares = i > 0 && tiles[i].row % matrix->scales.block_rows != 0;
        scaled[i] = shares ? scaled[i - 1] : room[i];
        if (!shares && !move_scales_to_input(&tiles[i], x, room[i]))
            return false;
    }
    return true;
}

void dsv4_stream_floats(const dsv4_tile *tiles, size_t count, size_t tokens, const float *x,
                        float *sums)
{
    alignas(64) float room[MAX_BUNDLE][TILE_COLS];
    const float *scaled[MAX_BUNDLE];
    if (count == 1) {
#define STREAM(n) walk_any_tiles(tiles, 1, n, x, sums)
        WITH_CONSTANT(tokens, FLOAT_TOKENS, STREAM)
    } else if (tokens == 2) {
        walk_any_tiles(tiles, MAX_BUNDLE / 2, 2, x, sums);
    } else if (scale_inputs(tiles, x, room, scaled)) {
        stream_shifted_fp8(tiles, scaled, sums);
    } else {
        walk_any_tiles(tiles, MAX_BUNDLE, 1, x, sums);
    }
}
