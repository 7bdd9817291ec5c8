/* Packs a whole matrix, once. */
#include "kernels/cpu/simd/simd.h"

typedef struct {
    const dsv4_matrix *matrix;
    uint8_t *tiles;
} residency;

static void pack_panel(const void *context, size_t panel, size_t thread)
{
    (void)thread;
    const residency *a = context;
    const size_t row = panel * PANEL, bytes = dsv4_packed_bytes(a->matrix);
    for (size_t col = 0; col < a->matrix->cols; col += TILE_COLS)
        dsv4_pack(a->matrix, row, col, a->tiles + dsv4_tile_index(a->matrix, row, col) * bytes);
}

static bool has_nan_codes(const dsv4_matrix *matrix)
{
    const size_t bytes = matrix->type == DSV4_E4M3 ? dsv4_matrix_code_bytes(matrix) : 0;
    const uint8_t *codes = matrix->data;
    uint8_t largest = 0;
    for (size_t i = 0; i < bytes; i++) {
        const uint8_t magnitude = codes[i] & 0x7f;
        largest = magnitude > largest ? magnitude : largest;
    }
    return largest == 0x7f;
}

static size_t tiled_bytes(const dsv4_matrix *matrix)
{
    return dsv4_tile_index(matrix, dsv4_round_up(matrix->rows, PANEL), 0) *
           dsv4_packed_bytes(matrix);
}

static size_t group_floats(const dsv4_matrix *matrix)
{
    const bool has_groups = matrix->rows == DSV4_MIX_SIZE && matrix->cols % TILE_COLS == 0 &&
                            !dsv4_is_block_format(matrix->type) &&
                            !dsv4_has_scales_apart(matrix->type);
    return has_groups ? matrix->rows * matrix->cols + PANEL : 0;
}

const float *dsv4_row_groups(const dsv4_matrix *matrix)
{
    if (!matrix->repacked || group_floats(matrix) == 0)
        return NULL;
    return (const float *)((const uint8_t *)matrix->repacked + tiled_bytes(matrix));
}

static void make_groups(const dsv4_matrix *matrix, float *groups)
{
    for (size_t row = 0; row < matrix->rows; row++)
        for (size_t col = 0; col < matrix->cols; col += TILE_COLS) {
            const dsv4_matrix part = {matrix->type, 1, TILE_COLS,
                                      matrix->data +
                                          dsv4_dtype_bytes(matrix->type, row * matrix->cols + col)};
            float values[TILE_COLS];
            dsv4_matrix_row(&part, 0, values);
            for (size_t c = 0; c < TILE_COLS; c++)
                groups[(row / GROUP_ROWS * matrix->cols + col + c) * GROUP_ROWS +
                       row % GROUP_ROWS] = values[c];
        }
}

dsv4_status dsv4_repack(dsv4_backend *backend, dsv4_matrix *matrix, dsv4_matrix_source origin,
                        dsv4_error *err)
{
    (void)origin, (void)err;
    dsv4_cpu *cpu = (dsv4_cpu *)backend;
    if (has_nan_codes(matrix)) /* left to the kernel that notices them */
        return DSV4_OK;
    const size_t panels = dsv4_ceil_div(matrix->rows, PANEL);
    const size_t bytes = tiled_bytes(matrix), floats = group_floats(matrix);
    const residency a = {matrix,
                         dsv4_arena_take(&cpu->repacked, bytes + floats * sizeof(float), 1)};
    if (a.tiles)
        dsv4_pool_run(cpu->host.pool, panels, pack_panel, &a);
    if (a.tiles && floats > 0)
        make_groups(matrix, (float *)(a.tiles + bytes));
    matrix->repacked = a.tiles;
    return DSV4_OK;
}
