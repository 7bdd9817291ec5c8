#include "kernels/cpu/cpu.h"

#include <stdlib.h>

static const struct {
    const char *name;
    void (*install)(dsv4_cpu *);
} ISAS[] = {
#if defined(__x86_64__)
    [DSV4_ISA_AVX512] = {"cpu (AVX-512)", dsv4_cpu_install_avx512},
    [DSV4_ISA_AVX2] = {"cpu (AVX2)", dsv4_cpu_install_avx2},
#endif
    [DSV4_ISA_PORTABLE] = {"cpu (portable C)", dsv4_cpu_install_portable},
};

bool dsv4_isa_available(dsv4_isa isa)
{
#if defined(__x86_64__)
    /* Every processor with AVX2 and FMA has F16C too. */
    const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (isa == DSV4_ISA_AVX2)
        return avx2;
    if (isa == DSV4_ISA_AVX512)
        return avx2 && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
               __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni");
#endif
    return isa == DSV4_ISA_AUTO || isa == DSV4_ISA_PORTABLE;
}

typedef struct {
    const dsv4_shape *shape;
    const dsv4_cache_update *op;
    const dsv4_row *rows;
} updating;

static void update_row(const void *context, size_t r, size_t thread)
{
    (void)thread;
    const updating *u = context;
    dsv4_update_caches_row(u->shape, u->op, u->rows, r);
}

static void update_caches(dsv4_backend *backend, dsv4_rows rows, const dsv4_cache_update *op)
{
    const updating u = {&backend->shape, op, rows.at};
    dsv4_pool_run(((dsv4_host *)backend)->pool, rows.count, update_row, &u);
}

static void destroy(dsv4_backend *backend)
{
    dsv4_cpu *cpu = (dsv4_cpu *)backend;
    dsv4_pool_free(cpu->host.pool);
    dsv4_arena_free(&cpu->repacked);
    dsv4_arena_free(&cpu->host.arena);
    free(cpu);
}

dsv4_status dsv4_cpu_create(const dsv4_shape *shape, const dsv4_backend_options *options,
                            dsv4_backend **out, dsv4_error *err)
{
    *out = NULL;
    dsv4_isa isa = options->isa;
    if (!dsv4_isa_available(isa))
        return DSV4_REFUSE(err, "this processor lacks the instruction set that --isa asks for");
    if (isa == DSV4_ISA_AUTO)
        isa = dsv4_isa_available(DSV4_ISA_AVX512) ? DSV4_ISA_AVX512
              : dsv4_isa_available(DSV4_ISA_AVX2) ? DSV4_ISA_AVX2
                                                  : DSV4_ISA_PORTABLE;

    dsv4_cpu *cpu = malloc(sizeof *cpu);
    if (!cpu)
        return DSV4_NO_MEMORY(err);
    *cpu = (dsv4_cpu){.threads = options->threads,
                      .max_rows = options->max_rows,
                      .max_entries = options->max_entries};
    dsv4_host_init(&cpu->host, shape, options);
    dsv4_backend *backend = &cpu->host.base;
    backend->precision = options->precision;
    backend->name = ISAS[isa].name;
    backend->arithmetic = options->precision == DSV4_PRECISION_F32 ? "cpu.2-f32" : "cpu.2-fast";
    backend->ops.destroy = destroy;
    backend->ops.update_caches = update_caches;
    ISAS[isa].install(cpu);

    const dsv4_status status = cpu->host.arena.failed
                                   ? DSV4_FAIL(err, "out of memory; a smaller -ub needs less")
                                   : dsv4_pool_create(cpu->threads, &cpu->host.pool, err);
    if (status == DSV4_OK)
        *out = backend;
    else
        destroy(backend);
    return status;
}
