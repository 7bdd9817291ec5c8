/* The unit of a matrix product: a tile of PANEL outputs by TILE_COLS inputs.
 *
 * A tile is first *packed*: the stored bytes, with the rows interleaved word by word so that a
 * vector holds one word of LANES rows. That happens once at load for a repacked matrix, and at
 * every use for a mapped one; all that follows is the same, and so are the bits. */
#ifndef DSV4_KERNELS_CPU_SIMD_TILE_H
#define DSV4_KERNELS_CPU_SIMD_TILE_H

#include <stdalign.h>

#include "base/util.h"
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
#define dsv4_gemm_pairs FOR_ISA(dsv4_gemm_pairs)
#define dsv4_round_to_bf16 FOR_ISA(dsv4_round_to_bf16)
#define dsv4_pair_up FOR_ISA(dsv4_pair_up)
#define dsv4_fits_pairs FOR_ISA(dsv4_fits_pairs)
#define dsv4_expand_pairs FOR_ISA(dsv4_expand_pairs)
#define dsv4_expand_floats FOR_ISA(dsv4_expand_floats)
#define dsv4_stream_floats FOR_ISA(dsv4_stream_floats)
#define dsv4_int8_format_of FOR_ISA(dsv4_int8_format_of)
#define dsv4_int8_to_floats FOR_ISA(dsv4_int8_to_floats)
#define dsv4_sum_runs FOR_ISA(dsv4_sum_runs)
#define dsv4_fp4_vectors_to_tile FOR_ISA(dsv4_fp4_vectors_to_tile)
#define dsv4_quantise FOR_ISA(dsv4_quantise)
#define dsv4_int8_multiply FOR_ISA(dsv4_int8_multiply)

/* A kernel takes `count` tiles of the same columns: one, or a bundle. Few tokens leave registers to
 * spare, and a bundle gives the core several chains of sums and several streams from memory. */
static inline size_t dsv4_bundle(size_t tokens)
{
    return tokens <= 2 ? MAX_BUNDLE / tokens : 1;
}

/* ---- pack.c ---- */

/* Weights that will be wanted soon. A kernel asks for a few lines of them at each turn of its loop,
 * so that memory is busy while it computes; asking for all at once would stall it. A bundle of
 * more than LOOKING_TILES does better without: the hardware follows its streams. */
#define LOOKING_TILES ((size_t)2)

typedef struct {
    uintptr_t next, end;
    bool to_l1;   /* or else to L2 */
    size_t lines; /* at each turn, for a kernel that passes over the tile several times */
} dsv4_lookahead;

TEMPLATE void dsv4_look_ahead(dsv4_lookahead *ahead, const size_t lines)
{
    if (ahead->next >= ahead->end)
        return;
    const char *next = (const char *)ahead->next; // NOLINT(performance-no-int-to-ptr): never read
    if (ahead->to_l1) {
        UNROLLED
        for (size_t i = 0; i < lines; i++)
            __builtin_prefetch(next + 64 * i, 0, 3);
    } else {
        UNROLLED
        for (size_t i = 0; i < lines; i++)
            __builtin_prefetch(next + 64 * i, 0, 2);
    }
    ahead->next += 64 * lines;
}

static inline void dsv4_spread_lookahead(dsv4_lookahead *ahead, size_t turns)
{
    ahead->lines = dsv4_ceil_div(ahead->end - ahead->next, 64 * turns);
}

TEMPLATE void dsv4_look_ahead_slowly(dsv4_lookahead *ahead)
{
    const uintptr_t end = dsv4_min(ahead->next + 64 * ahead->lines, ahead->end);
    for (; ahead->next < end; ahead->next += 64)
        __builtin_prefetch((const char *)ahead->next, 0, 2); // NOLINT(performance-no-int-to-ptr)
}

typedef struct {
    const dsv4_matrix *matrix;
    size_t row, col; /* its corner */
    size_t blocks;   /* that reach into the matrix; what lies outside it is zero */
    const uint8_t *packed;
    dsv4_lookahead ahead;
} dsv4_tile;

/* A packed tile is laid out in the order that it is read. The scales come first: d and dmin as
 * halves [field][PANEL], FP4's exponents four to a word. Q8_0's codes are made unsigned. */
size_t dsv4_packed_bytes(const dsv4_matrix *matrix); /* of one tile */
void dsv4_pack(const dsv4_matrix *matrix, size_t row, size_t col, uint8_t *packed);

/* Of LANES rows, for block b of a packed tile whose scales are exponents. */
TEMPLATE vfloat dsv4_packed_exponents(const uint8_t *packed, size_t b, size_t lane)
{
    return v_from_e8m0(v_load_words(packed + b / 4 * WORD_ROW + 4 * lane) >> 8 * (b % 4) & 255);
}

/* ---- float_tiles.c: an output is one chain of fused multiply-adds over the columns ---- */

/* c[i][0:PANEL] += sum over k of a[i][k] * b[k][0:PANEL]. Strides count floats. */
typedef struct {
    const float *a;
    size_t a_row, a_col;
    const float *b;
    size_t b_row;
    float *c;
    size_t c_row;
    dsv4_lookahead ahead; /* optional */
} dsv4_gemm_operands;

void dsv4_gemm(size_t rows, size_t depth, dsv4_gemm_operands operands);

/* For F32, F16, BF16, FP8 and MXFP8. out[col][PANEL] */
void dsv4_expand_floats(const dsv4_tile *tile, float *out);

/* As expanding and then dsv4_gemm, without the trip through memory. At most FLOAT_TOKENS tokens.
 * x[token][TILE_COLS], sums[tile][token][PANEL] */
void dsv4_stream_floats(const dsv4_tile *tiles, size_t count, size_t tokens, const float *x,
                        float *sums);

/* In `fast`, what multiplies FP8 weights or cached FP8 is rounded so. Tiny values become zero. */
void dsv4_round_to_bf16(float *x, size_t cols);

/* If the other factor is exact in BF16 too, a word can hold two columns of each. That gives the
 * same bits, on some processors twice as fast. */
bool dsv4_fits_pairs(const dsv4_matrix *matrix);
void dsv4_pair_up(const float *restrict x, size_t cols, float *restrict pairs);
void dsv4_expand_pairs(const dsv4_tile *tile, float *out); /* out[col / 2][PANEL] */
void dsv4_gemm_pairs(size_t rows, size_t depth, dsv4_gemm_operands operands);

/* ---- int8_formats.c, int8_inputs.c and int8_tiles.c ----
 * For each tile in turn, an output adds its runs' exact integer sums in order,
 * then the minimums. */

#define MAX_RUNS (2 * TILE_BLOCKS)

/* True in the lanes that are not from 2^-60 to 2^60. The product of two that are is normal. */
TEMPLATE vword dsv4_immoderate(vfloat scales)
{
    return (vword) ~((scales >= 0x1p-60f) & (scales <= 0x1p60f));
}

/* weight = scale * (code - offset) + minimum, with a scale and a minimum for each *run*. */
typedef struct {
    const uint8_t *codes; /* [word of 4 columns][PANEL][4], unsigned */
    /* If set, a byte of `codes` holds two indices into this table: for its own column of the
     * run's first half, and above that for the same column of the second. */
    const uint8_t *nibble_codes;
    bool has_moderate_powers; /* of two, as all its scales */
    dsv4_lookahead ahead;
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
    bool evens_first; /* the order of a run's columns: 0, 2, 4, ... 1, 3, 5, ... */
    uint8_t offset;
} dsv4_int8_layout;

typedef struct {
    void (*expand)(const dsv4_tile *tile, dsv4_int8_tile *out);
    dsv4_int8_layout layout;
    bool in_place; /* the kernel reads the packed codes, and so gains from a bundle */
} dsv4_int8_format;

/* NULL for the types that dsv4_expand_floats takes. */
const dsv4_int8_format *dsv4_int8_format_of(dsv4_dtype type);

/* Makes a tile, of FP4's layout, from PANEL packed cache vectors that lie `stride` bytes apart.
 * `nibbles` is room for their codes. */
void dsv4_fp4_vectors_to_tile(const uint8_t *vectors, size_t stride, size_t blocks,
                              uint8_t *nibbles, dsv4_int8_tile *out);

/* The exact weights, for float32 precision. out[col][PANEL] */
void dsv4_int8_to_floats(dsv4_int8_layout layout, dsv4_int8_tile *tile, size_t blocks, float *out);

/* One token's activations for the columns of a tile. */
typedef struct {
    int8_t codes[TILE_COLS];
    float scales[TILE_BLOCKS];
    uint32_t starts[MAX_RUNS]; /* of each run's dot product */
    float sums[MAX_RUNS];      /* of each run's values, which the minimums multiply */
    bool has_moderate_scales;
} dsv4_int8_input;

/* A block's scale maps its largest magnitude to 127. For full-range codes the sum of each even
 * column and the next counts as a magnitude too, so that their two products fit in 16 bits. That
 * costs a third of a bit, and saves AVX2 a quarter of its instructions. */
void dsv4_quantise(dsv4_int8_layout layout, const float *x, size_t blocks, dsv4_int8_input *out);

/* Fills in the starts and the sums, from the codes and the scales. */
void dsv4_sum_runs(dsv4_int8_layout layout, size_t blocks, dsv4_int8_input *out);

/* sums[tile][token][PANEL] += tiles[tile] * x[token] */
void dsv4_int8_multiply(dsv4_int8_layout layout, dsv4_int8_tile *tiles, size_t count, size_t blocks,
                        size_t tokens, const dsv4_int8_input *x, float *sums);

#endif
