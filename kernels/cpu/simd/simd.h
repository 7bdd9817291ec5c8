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
#define dsv4_queue_product FOR_ISA(dsv4_queue_product)
#define dsv4_run_products FOR_ISA(dsv4_run_products)
#define dsv4_load_cached FOR_ISA(dsv4_load_cached)
#define dsv4_transpose_panel FOR_ISA(dsv4_transpose_panel)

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

/* As dsv4_cache_load. */
void dsv4_load_cached(const dsv4_cache_format *format, const uint8_t *stored, float *vector);

/* out[c][i] = vectors[i][c], for PANEL vectors. `size` is a multiple of 4. */
void dsv4_transpose_panel(const float *vectors, size_t stride, size_t size, float *out);

/* A stride that holds `size` floats in whole panels, and spreads the rows over the cache sets. */
static inline size_t dsv4_padded_stride(size_t size)
{
    return dsv4_round_up(size, BLOCK) + 16;
}

#endif
