/* What the vectorised operations offer one another. */
#ifndef DSV4_KERNELS_CPU_SIMD_SIMD_H
#define DSV4_KERNELS_CPU_SIMD_SIMD_H

#include "kernels/cpu/cpu.h"
#include "kernels/cpu/simd/tile.h"

#define dsv4_install_products FOR_ISA(dsv4_install_products)
#define dsv4_install_streams FOR_ISA(dsv4_install_streams)
#define dsv4_install_experts FOR_ISA(dsv4_install_experts)
#define dsv4_install_attention FOR_ISA(dsv4_install_attention)
#define dsv4_install_selection FOR_ISA(dsv4_install_selection)
#define dsv4_repack FOR_ISA(dsv4_repack)
#define dsv4_row_groups FOR_ISA(dsv4_row_groups)
#define dsv4_find_top_k FOR_ISA(dsv4_find_top_k)
#define dsv4_queue_product FOR_ISA(dsv4_queue_product)
#define dsv4_run_products FOR_ISA(dsv4_run_products)
#define dsv4_load_cached FOR_ISA(dsv4_load_cached)
#define dsv4_transpose_lanes FOR_ISA(dsv4_transpose_lanes)

/* Each plans one family's memory and fills in its operations. Running out of memory shows in
 * the host's arena. */
void dsv4_install_products(dsv4_cpu *cpu);
void dsv4_install_streams(dsv4_cpu *cpu);
void dsv4_install_experts(dsv4_cpu *cpu);
void dsv4_install_attention(dsv4_cpu *cpu);
void dsv4_install_selection(dsv4_cpu *cpu);

/* Products are queued so that the threads share out many at once; they are complete after the
 * next dsv4_run_products. Token t reads row source[t] of x, or row t if `source` is NULL.
 * Products in a row with the same input prepare it once. */
void dsv4_queue_product(dsv4_cpu *cpu, const dsv4_product *product, size_t tokens,
                        const int32_t *source);
void dsv4_run_products(dsv4_cpu *cpu);

/* A repacked matrix is its packed tiles, panel after panel. */
static inline size_t dsv4_tile_index(const dsv4_matrix *matrix, size_t row, size_t col)
{
    return row / PANEL * dsv4_ceil_div(matrix->cols, TILE_COLS) + col / TILE_COLS;
}

dsv4_status dsv4_repack(dsv4_backend *backend, dsv4_matrix *matrix, dsv4_matrix_source origin,
                        dsv4_error *err);

/* A mixer's matrix is a single panel, which one token could not share among threads. So repacking
 * also keeps it as floats [group][col][GROUP_ROWS], and a panel more. NULL for other matrices. */
#define GROUP_ROWS ((size_t)4)
const float *dsv4_row_groups(const dsv4_matrix *matrix);

dsv4_top_k_finder dsv4_find_top_k;

/* As dsv4_cache_load. */
void dsv4_load_cached(const dsv4_cache_format *format, const uint8_t *stored, float *vector);

/* Where vector i has its first value, among panels [i / PANEL][stride][PANEL]. */
static inline size_t dsv4_lane_at(size_t i, size_t stride)
{
    return i / PANEL * PANEL * stride + i % PANEL;
}

/* Puts LANES vectors, from `first` on, into such panels. `size` is a multiple of 4. */
void dsv4_transpose_lanes(const float *vectors, size_t stride, size_t size, size_t first,
                          float *panels);

/* A stride that holds `size` floats in whole panels, and spreads the rows over the cache sets. */
static inline size_t dsv4_padded_stride(size_t size)
{
    return dsv4_round_up(size, BLOCK) + 16;
}

#endif
