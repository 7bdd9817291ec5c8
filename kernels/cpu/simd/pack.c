/* From a matrix as stored to packed tiles. */
#include "base/util.h"
#include "kernels/cpu/simd/tile.h"

/* Rows of stored bytes. */
typedef struct {
    const uint8_t *first;
    size_t stride;
} strip;

/* PANEL rows of `bytes` bytes from a table of `rows` x `row_bytes`, starting at (row, at).
 * Where that overhangs the table, it is a copy in `spare` with zeros around it. */
static strip take_strip(const uint8_t *table, size_t rows, size_t row_bytes, size_t row, size_t at,
                        size_t bytes, uint8_t *spare)
{
    const uint8_t *first = table + row * row_bytes + at;
    if (row + PANEL <= rows && at + bytes <= row_bytes)
        return (strip){first, row_bytes};
    memset(spare, 0, PANEL * bytes);
    for (size_t i = 0; i < dsv4_min(PANEL, rows - row); i++)
        memcpy(spare + i * bytes, first + i * row_bytes, dsv4_min(bytes, row_bytes - at));
    return (strip){spare, bytes};
}

/* Interleaves `bytes` bytes of each row, a multiple of 4, and returns the end of the output.
 * `halves`, for a multiple of 16, splits each vector further into its words' two halves. */
TEMPLATE uint8_t *interleave(strip rows, size_t bytes, const bool halves, uint8_t *out)
{
    size_t at = 0;
    for (; at + 16 <= bytes; at += 16) {
        UNROLLED
        for (size_t half = 0; half < 2; half++) {
            vword words[4];
            v_load_columns(rows.first + half * LANES * rows.stride + at, rows.stride, words);
            UNROLLED
            for (size_t j = 0; j < 4; j++)
                v_store_words(out + at * PANEL + j * WORD_ROW + half * VECTOR_BYTES,
                              halves ? v_split_halves(words[j]) : words[j]);
        }
    }
    for (; at < bytes; at += 4)
        for (size_t i = 0; i < PANEL; i++)
            memcpy(out + at * PANEL + 4 * i, rows.first + i * rows.stride + at, 4);
    return out + bytes * PANEL;
}

/* A block's head is its scales, and as much beside them as leaves whole words. */
static void pack_blocks(strip rows, dsv4_dtype type, uint8_t *out)
{
    const dsv4_dtype_info *info = &dsv4_dtypes[type];
    const size_t block_bytes = info->block_bytes, head_at = info->scale_at;
    const size_t head_bytes = info->scale_bytes + (block_bytes - info->scale_bytes) % 4;
    const size_t blocks = TILE_COLS / info->block_values;
    for (size_t b = 0; b < blocks; b++) {
        const uint8_t *head = rows.first + b * block_bytes + head_at;
        UNROLLED
        for (size_t i = 0; i < PANEL; i++, head += rows.stride) {
            if (head_bytes == 1)
                out[b / 4 * WORD_ROW + 4 * i + b % 4] = *head;
            for (size_t at = 0; at + 2 <= head_bytes; at += 2)
                memcpy(out + (b * head_bytes + at) * PANEL + 2 * i, head + at, 2);
        }
    }
    out += blocks * head_bytes * PANEL;
    const uint8_t *body = rows.first + (head_at == 0 ? head_bytes : 0);
    for (size_t b = 0; b < blocks; b++)
        out = interleave((strip){body + b * block_bytes, rows.stride}, block_bytes - head_bytes,
                         false, out);
}

/* FP4 has a scale for each row, which is packed before the codes. FP8's are read in place. */
static size_t packed_scale_bytes(const dsv4_matrix *matrix)
{
    const size_t run = dsv4_fp4_run(matrix->type);
    return run ? dsv4_dtype_bytes(matrix->scales.type, TILE_COLS / run) : 0;
}

size_t dsv4_packed_bytes(const dsv4_matrix *matrix)
{
    return PANEL * (dsv4_dtype_bytes(matrix->type, TILE_COLS) + packed_scale_bytes(matrix));
}

void dsv4_pack(const dsv4_matrix *matrix, size_t row, size_t col, uint8_t *packed)
{
    uint8_t spare[MAX_PACKED_BYTES];
    const size_t scale_bytes = packed_scale_bytes(matrix);
    if (scale_bytes > 0) {
        const dsv4_scales *scales = &matrix->scales;
        packed = interleave(take_strip(scales->data, matrix->rows,
                                       dsv4_dtype_bytes(scales->type, scales->per_row), row,
                                       col / TILE_COLS * scale_bytes, scale_bytes, spare),
                            scale_bytes, false, packed);
    }

    const dsv4_dtype type = matrix->type;
    const size_t bytes = dsv4_dtype_bytes(type, TILE_COLS);
    const strip codes = take_strip(matrix->data, matrix->rows, dsv4_dtype_bytes(type, matrix->cols),
                                   row, col / TILE_COLS * bytes, bytes, spare);
    if (dsv4_is_block_format(type))
        pack_blocks(codes, type, packed);
    else if (type == DSV4_F16)
        interleave(codes, bytes, true, packed);
    else
        interleave(codes, bytes, false, packed);

    if (type == DSV4_Q8_0 && BYTE_OFFSET != 0)
        for (size_t at = 2 * TILE_BLOCKS * PANEL; at < bytes * PANEL; at += VECTOR_BYTES)
            v_store_words(packed + at, v_load_words(packed + at) ^ 0x80808080);
}
