/* A weight matrix as the file stores it: row-major, at any alignment. It owns no memory. */
#ifndef DSV4_KERNELS_MATRIX_H
#define DSV4_KERNELS_MATRIX_H

#include <stdint.h>

#include "base/dtype.h"
#include "kernels/minifloat.h"
#include "kernels/shards.h"

/* For FP8 and FP4: value[n][c] = code[n][c] * scale[n / block_rows][c / block_cols].
 * FP4 blocks are 1 x 32, and NVFP4's 1 x 16. The sides of FP8 blocks are multiples of 32. */
typedef struct {
    const uint8_t *data; /* NULL for the other types */
    dsv4_dtype type;     /* E8M0 or F32; E4M3 for NVFP4 */
    size_t block_rows, block_cols, per_row;
    float factor; /* of all E4M3 scales */
} dsv4_scales;

/* The columns under one scale of an FP4 type; 0 for any other. */
static inline size_t dsv4_fp4_run(dsv4_dtype type)
{
    return type == DSV4_E2M1 ? 32 : type == DSV4_NVFP4 ? 16 : 0;
}

static inline size_t dsv4_scale_index(const dsv4_scales *scales, size_t row, size_t col)
{
    return row / scales->block_rows * scales->per_row + col / scales->block_cols;
}

static inline float dsv4_scale_at(const dsv4_scales *scales, size_t index)
{
    if (scales->type == DSV4_E4M3)
        return dsv4_from_e4m3(scales->data[index]) * scales->factor;
    return scales->type == DSV4_E8M0 ? dsv4_from_e8m0(scales->data[index])
                                     : dsv4_bits_float(dsv4_load_u32(scales->data + 4 * index));
}

typedef struct {
    dsv4_dtype type;
    size_t rows, cols; /* outputs, inputs */
    const uint8_t *data;
    dsv4_scales scales;
    const void *repacked; /* the back end's own form of it, if it has made one */

    /* If tensor shards divide it, the rest describes only the rows from `first_row` on, which cover
     * this shard's part. */
    dsv4_partition parts;
    size_t first_row;
} dsv4_matrix;

/* Of all shards together. */
static inline size_t dsv4_matrix_outputs(const dsv4_matrix *matrix)
{
    return matrix->parts.shards > 0 ? matrix->parts.size : matrix->rows;
}

/* Those that a shard computes. */
static inline dsv4_part dsv4_own_outputs(const dsv4_matrix *matrix, size_t shard)
{
    const dsv4_part all = {0, matrix->rows};
    return matrix->parts.shards > 0 ? dsv4_part_of(matrix->parts, shard) : all;
}

/* Decodes one row exactly. This is the definition of every weight format. */
void dsv4_matrix_row(const dsv4_matrix *matrix, size_t row, float *out);

size_t dsv4_matrix_code_bytes(const dsv4_matrix *matrix);
size_t dsv4_matrix_scale_bytes(const dsv4_matrix *matrix);

#endif
