/* The tuned CPU back end. The sources in simd/ are compiled once for each instruction set. */
#ifndef DSV4_KERNELS_CPU_CPU_H
#define DSV4_KERNELS_CPU_CPU_H

#include "kernels/host.h"

/* Up to so many rows are too few tasks for a large host, so operations divide each further. */
enum { DSV4_FEW_ROWS = 8 };

typedef struct {
    dsv4_host host;
    size_t threads, max_rows, max_entries;
    dsv4_arena repacked; /* apart, because running out of it is no failure */

    /* Working memory, which each family of operations plans for itself. */
    float *pooled; /* [compression][DSV4_FEW_ROWS][DSV4_MAX_HEAD_SIZE] */
    struct dsv4_product_space *products;
    struct dsv4_expert_space *experts;
    struct dsv4_attention_space *attention;
    struct dsv4_selection_space *selection;
} dsv4_cpu;

/* As dsv4_backend_create. Refuses an instruction set that this processor lacks. */
dsv4_status dsv4_cpu_create(const dsv4_shape *shape, const dsv4_backend_options *options,
                            dsv4_backend **out, dsv4_error *err);

void dsv4_cpu_install_caches(dsv4_cpu *cpu);

/* Each fills in the vectorised operations and takes their memory from the host's arena. */
void dsv4_cpu_install_avx512(dsv4_cpu *cpu);
void dsv4_cpu_install_avx2(dsv4_cpu *cpu);
void dsv4_cpu_install_neon(dsv4_cpu *cpu);
void dsv4_cpu_install_portable(dsv4_cpu *cpu);

#endif
