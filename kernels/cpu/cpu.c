#include "kernels/cpu/cpu.h"

#include <stdlib.h>
#include <sys/auxv.h>

#include "kernels/profile.h"

static const struct {
    const char *name;
    void (*install)(dsv4_cpu *);
} ISAS[] = {
#if defined(__x86_64__)
    [DSV4_ISA_AVX512] = {"cpu (AVX-512)", dsv4_cpu_install_avx512},
    [DSV4_ISA_AVX2] = {"cpu (AVX2)", dsv4_cpu_install_avx2},
#elif defined(__aarch64__)
    [DSV4_ISA_NEON] = {"cpu (NEON)", dsv4_cpu_install_neon},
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
#elif defined(__aarch64__)
    if (isa == DSV4_ISA_NEON)
        return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#endif
    return isa == DSV4_ISA_AUTO || isa == DSV4_ISA_PORTABLE;
}

typedef struct {
    const dsv4_matrix *table;
    const dsv4_row *rows;
    float *streams, *carried;
} embedding;

static void embed_row(const void *context, size_t r, size_t thread)
{
    (void)thread;
    const embedding *e = context;
    dsv4_embed_row(e->table, e->rows, r, e->streams, e->carried);
}

static void embed(dsv4_backend *backend, dsv4_rows rows, const dsv4_matrix *table, float *streams,
                  float *carried)
{
    const embedding e = {table, rows.at, streams, carried};
    dsv4_pool_run(((dsv4_host *)backend)->pool, rows.count, embed_row, &e);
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
    while (isa == DSV4_ISA_AUTO || !dsv4_isa_available(isa))
        isa++;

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
    backend->ops.embed = embed;
    dsv4_cpu_install_caches(cpu);
    ISAS[isa].install(cpu);

    const dsv4_status status = cpu->host.arena.failed
                                   ? DSV4_FAIL(err, "out of memory; a smaller -ub needs less")
                                   : dsv4_pool_create(cpu->threads, &cpu->host.pool, err);
    if (status == DSV4_OK && options->profile)
        dsv4_pool_time(cpu->host.pool, &options->profile->call);
    if (status == DSV4_OK)
        *out = backend;
    else
        destroy(backend);
    return status;
}
