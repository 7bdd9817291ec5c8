/* The unit of a matrix product: a tile of PANEL outputs by TILE_COLS inputs.
 *
 * A tile is first *packed*: the stored bytes, with the rows interleaved word by word so that a
 * vector holds one word of LANES rows. That happens once at load for an adopted matrix, and at
 * every use for a mapped one; all that follows is the same, and so are the bits. */
#ifndef DSV4_KERNELS_CPU_SIMD_TILE_H
#define DSV4_KERNELS_CPU_SIMD_TILE_H

#include <stdalign.h>

#include "kernels/cpu/simd/vector.h"
#include "kernels/matrix.h"

#define BLOCK ((size_t)32) /* columns that share a scale */
#define TILE_BLOCKS ((size_t)8)
#define TILE_COLS (TILE_BLOCKS * BLOCK)
#define WORD_ROW (4 * PANEL) /* bytes: one word of every row */
#define MAX_PACKED_BYTES (PANEL * TILE_COLS * sizeof(float))

#define dsv4_packed_bytes FOR_ISA(dsv4_packed_bytes)
#define dsv4_pack FOR_ISA(dsv4_pack)
#define dsv4_gemm FOR_ISA(dsv4_gemm)
#define dsv4_expand_floats FOR_ISA(dsv4_expand_floats)
#define dsv4_stream_floats FOR_ISA(dsv4_stream_floats)
#define dsv4_int8_format_of FOR_ISA(dsv4_int8_format_of)
#define dsv4_int8_to_floats FOR_ISA(dsv4_int8_to_floats)
#define dsv4_quantise FOR_ISA(dsv4_quantise)
#define dsv4_int8_multiply FOR_ISA(dsv4_int8_multiply)

/* ---- pack.c ---- */

typedef struct {
    const dsv4_matrix *matrix;
    size_t row, col; /* its corner */
    size_t blocks;   /* that reach into the matrix; what lies outside it is zero */
    const uint8_t *packed;
} dsv4_tile;

/* A block format packs its blocks without their leading scales (d, dmin or an exponent) first.
 * Those follow: halves as [field][PANEL], exponents four to a word. Q8_0's codes are made unsigned.
 */
size_t dsv4_packed_bytes(const dsv4_matrix *matrix); /* of one tile */
void dsv4_pack(const dsv4_matrix *matrix, size_t row, size_t col, uint8_t *packed);

/* ---- float_tiles.c: an output is one chain of fused multiply-adds over the columns ---- */

/* c[i][0:PANEL] += sum over k of a[i][k] * b[k][0:PANEL]. Strides count floats. */
typedef struct {
    const float *a;
    size_t a_row, a_col;
    const float *b;
    size_t b_row;
    float *c;
    size_t c_row;
} dsv4_gemm_operands;

void dsv4_gemm(size_t rows, size_t depth, dsv4_gemm_operands operands);

/* For F32, F16, BF16 and FP8. out[col][PANEL] */
void dsv4_expand_floats(const dsv4_tile *tile, float *out);

/* As expanding and then dsv4_gemm, without the trip through memory. At most FLOAT_TOKENS tokens.
 * x[token][TILE_COLS], sums[token][PANEL] */
void dsv4_stream_floats(const dsv4_tile *tile, size_t tokens, const float *x, float *sums);

/* ---- int8_formats.c and int8_tiles.c ----
 * For each tile in turn, an output adds its runs' exact integer sums in order, then the minimums.
 */

#define MAX_RUNS (2 * TILE_BLOCKS)

/* weight = scale * (code - offset) + minimum, with a scale and a minimum for each *run*. */
typedef struct {
    const uint8_t *codes; /* [word of 4 columns][PANEL][4], unsigned */
    /* If set, a byte of `codes` holds two indices into this table: for its own column of the
     * block's first half, and above that for the same column of the second. */
    const uint8_t *nibble_codes;
    alignas(64) float scales[MAX_RUNS][PANEL];
    alignas(64) float minimums[MAX_RUNS][PANEL];
    alignas(64) uint8_t own_codes[TILE_COLS * PANEL];
} dsv4_int8_tile;

/* What a format's codes are like, and so how activations must be quantised to meet them. */
typedef struct {
    bool small;       /* fit for v_dot_small */
    bool full_range;  /* codes above 128 occur; see dsv4_quantise */
    bool half_runs;   /* a run is 16 columns, not a block */
    bool minimums;    /* they are not all zero */
    bool evens_first; /* the order of a block's columns: 0, 2, ... 30, 1, 3, ... 31 */
    uint8_t offset;
} dsv4_int8_layout;

typedef struct {
    void (*expand)(const dsv4_tile *tile, dsv4_int8_tile *out);
    dsv4_int8_layout layout;
} dsv4_int8_format;

/* NULL for the types that dsv4_expand_floats takes. */
const dsv4_int8_format *dsv4_int8_format_of(dsv4_dtype type);

/* The exact weights, for float32 precision. out[col][PANEL] */
void dsv4_int8_to_floats(dsv4_int8_layout layout, dsv4_int8_tile *tile, size_t blocks, float *out);

/* One token's activations for the columns of a tile. */
typedef struct {
    int8_t codes[TILE_COLS];
    float scales[TILE_BLOCKS];
    uint32_t starts[MAX_RUNS]; /* of each run's dot product */
    float sums[MAX_RUNS];      /* of each run's values, which the minimums multiply */
} dsv4_int8_input;

/* A block's scale maps its largest magnitude to 127. For full-range codes the sum of each even
 * column and the next counts as a magnitude too, so that their two products fit in 16 bits. That
 * costs a third of a bit, and saves AVX2 a quarter of its instructions. */
void dsv4_quantise(dsv4_int8_layout layout, const float *x, size_t blocks, dsv4_int8_input *out);

/* sums[token][PANEL] += tile * x[token] */
void dsv4_int8_multiply(dsv4_int8_layout layout, dsv4_int8_tile *tile, size_t blocks, size_t tokens,
                        const dsv4_int8_input *x, float *sums);

#endif
