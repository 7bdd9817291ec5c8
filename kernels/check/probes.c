#include "kernels/check/probes.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/log.h"
#include "base/random.h"
#include "kernels/check/flash.h"
#include "kernels/check/trials.h"
#include "kernels/cpu/pool.h"
#include "kernels/create.h"
#include "kernels/profile.h"

static const double TIMED_SECONDS = 0.04, BUSY_SECONDS = 0.15;
static const double MOST_SETUP_SECONDS = 1.5; /* a device that needs more is not bound by memory */

/* Several times the last-level cache that so many threads, or a GPU, can have. */
enum { LEAST_BYTES = 256 << 20, BYTES_PER_THREAD = 24 << 20, MOST_BYTES = 1 << 30 };
enum { INPUTS = 4096, MATRICES_PER_CALL = 2, MOST_MATRICES = 512 };
enum { OUTPUTS = DSV4_PROBED_WEIGHTS / INPUTS / MATRICES_PER_CALL };
enum { PIECE_BYTES = 1 << 20, LINE_BYTES = 64, MOST_READ_STREAMS = 8 };

const dsv4_shape dsv4_probed_shape = {
    DSV4_FLASH_ATTENTION_SIZES, .experts = 1,      .active_experts = 1, .expert_size = OUTPUTS,
    .sinkhorn_iterations = 20,  .norm_eps = 1e-6f, .mix_eps = 1e-6f,
};

struct dsv4_probe {
    dsv4_probe_kind kind;
    dsv4_backend *backend; /* NULL for the host's memory */
    dsv4_profile profile;
    dsv4_arena arena;
    size_t bytes;

    dsv4_pool *pool;
    uint8_t *memory;
    size_t read_streams;

    dsv4_matrix matrices[MOST_MATRICES];
    size_t matrix_count, next_matrix;
    float *x, *y;
};

/* ---- Memory ---- */

static void touch_piece(const void *context, size_t piece, size_t thread)
{
    (void)thread;
    memset(((const dsv4_probe *)context)->memory + piece * PIECE_BYTES, 1, PIECE_BYTES);
}

/* A load from each cache line moves the same data as a kernel does, on any instruction set. */
static void read_piece(const void *context, size_t piece, size_t thread)
{
    (void)thread;
    const dsv4_probe *probe = context;
    const volatile uint8_t *start = probe->memory + piece * PIECE_BYTES;
    const size_t run = PIECE_BYTES / probe->read_streams;
    for (size_t offset = 0; offset < run; offset += LINE_BYTES)
        for (size_t at = offset; at < PIECE_BYTES; at += run)
            (void)start[at];
}

static double read_once(const dsv4_probe *probe)
{
    const double started = dsv4_now();
    dsv4_pool_run(probe->pool, probe->bytes / PIECE_BYTES, read_piece, probe);
    return dsv4_now() - started;
}

/* Processors differ in how many streams their prefetchers like. */
static dsv4_status open_host_memory(dsv4_probe *probe, size_t threads, dsv4_error *err)
{
    DSV4_TRY(dsv4_pool_create(threads, &probe->pool, err));
    probe->memory = dsv4_arena_take(&probe->arena, probe->bytes, 1);
    if (!probe->memory)
        return DSV4_NO_MEMORY(err);
    dsv4_pool_run(probe->pool, probe->bytes / PIECE_BYTES, touch_piece, probe);
    size_t best = 1;
    double least = INFINITY;
    for (probe->read_streams = 1; probe->read_streams <= MOST_READ_STREAMS;
         probe->read_streams *= 2) {
        const double seconds = read_once(probe);
        best = seconds < least ? probe->read_streams : best;
        least = fmin(least, seconds);
    }
    probe->read_streams = best;
    return DSV4_OK;
}

/* Each of these does some work and returns its units. */

static double pass_over_memory(dsv4_probe *probe)
{
    const size_t half = probe->bytes / 2;
    if (probe->backend) /* a GPU reads one half and writes the other */
        probe->backend->ops.copy(probe->backend, probe->memory, probe->memory + half, half);
    else
        read_once(probe);
    return (double)probe->bytes;
}

static double multiply_next(dsv4_probe *probe, size_t rows)
{
    dsv4_product products[MATRICES_PER_CALL];
    for (size_t i = 0; i < MATRICES_PER_CALL; i++)
        products[i] =
            (dsv4_product){.matrix = &probe->matrices[probe->next_matrix++ % probe->matrix_count],
                           .first_output = 0,
                           .outputs = OUTPUTS,
                           .x = probe->x,
                           .x_stride = INPUTS,
                           .y = probe->y + i * OUTPUTS,
                           .y_stride = (size_t)MATRICES_PER_CALL * OUTPUTS};
    probe->backend->ops.multiply(probe->backend, rows, products, MATRICES_PER_CALL);
    return DSV4_PROBED_WEIGHTS;
}

/* ---- Products ---- */

static dsv4_status open_products(dsv4_probe *probe, dsv4_dtype type, dsv4_error *err)
{
    dsv4_backend *backend = probe->backend;
    uint64_t seed = 1;
    const size_t floats = (size_t)DSV4_MOST_PROBED_ROWS * INPUTS;
    const dsv4_matrix source = dsv4_random_matrix(
        &probe->arena, &seed, (dsv4_weight_format){type, DSV4_E8M0, 128}, OUTPUTS, INPUTS);
    float *x = dsv4_arena_take(&probe->arena, floats, sizeof *x);
    probe->x = backend->ops.allocate(backend, floats, sizeof *x);
    probe->y = backend->ops.allocate(backend, (size_t)DSV4_MOST_PROBED_ROWS * OUTPUTS,
                                     MATRICES_PER_CALL * sizeof *x);
    if (probe->arena.failed || !probe->x || !probe->y)
        return DSV4_NO_MEMORY(err);
    dsv4_random_floats(&seed, 1, x, floats);
    backend->ops.upload(backend, probe->x, x, floats * sizeof *x);

    const size_t wanted = dsv4_min(probe->bytes / dsv4_matrix_code_bytes(&source), MOST_MATRICES);
    const double deadline = dsv4_now() + MOST_SETUP_SECONDS;
    do { /* each repacking makes a copy */
        dsv4_matrix *copy = &probe->matrices[probe->matrix_count++];
        *copy = source;
        DSV4_TRY(backend->ops.repack(backend, copy, (dsv4_matrix_source){0}, err));
    } while (probe->matrix_count < wanted && dsv4_now() < deadline);
    return DSV4_OK;
}

/* ---- The other operations, which trials set up and a profile times ---- */

static const struct {
    dsv4_trial trial;
    const char *operations[2];
} LAYER_PARTS[DSV4_PROBE_KINDS] = {
    [DSV4_PROBE_STREAMS] = {{DSV4_TRIAL_STREAMS}, {"mix_in", "mix_out"}},
    [DSV4_PROBE_CACHES] = {{DSV4_TRIAL_CACHES, .position = 2, .ratio = 4},
                           {"update_caches", "keep"}},
    [DSV4_PROBE_WINDOW] = {{DSV4_TRIAL_ATTENTION, .position = 2047}, {"attend", ""}},
    [DSV4_PROBE_ATTENTION] = {{DSV4_TRIAL_ATTENTION, .position = 2047, .ratio = 4}, {"attend", ""}},
    [DSV4_PROBE_SELECTION] = {{DSV4_TRIAL_SELECTION, .position = 4 * DSV4_PROBED_KEYS - 1,
                               .ratio = 4},
                              {"select", ""}},
};

static dsv4_status time_layer_part(dsv4_probe *probe, size_t rows, double *out, dsv4_error *err)
{
    dsv4_trial trial = LAYER_PARTS[probe->kind].trial;
    trial.rows = rows;
    trial.level = true;
    trial.packed = probe->backend->precision == DSV4_PRECISION_FAST;
    probe->profile = (dsv4_profile){.recording = true};
    dsv4_trial_results ignored;
    dsv4_arena_free(&probe->arena);
    DSV4_TRY(dsv4_trial_run(&trial, probe->backend, 0, rows, &probe->arena, &ignored, err));
    *out = 0;
    for (size_t i = 0; i < probe->profile.count; i++) {
        const dsv4_profile_entry *entry = &probe->profile.entries[i];
        for (size_t k = 0; k < 2; k++)
            if (strcmp(entry->key.operation, LAYER_PARTS[probe->kind].operations[k]) == 0)
                *out += entry->seconds / (double)entry->calls;
    }
    return DSV4_OK;
}

dsv4_status dsv4_probe_open(dsv4_backend_options options, dsv4_probe_kind kind, dsv4_dtype type,
                            dsv4_probe **out, dsv4_error *err)
{
    dsv4_probe *probe = *out = calloc(1, sizeof *probe);
    if (!probe)
        return DSV4_NO_MEMORY(err);
    probe->kind = kind;
    probe->bytes = dsv4_min(dsv4_max(LEAST_BYTES, options.threads * BYTES_PER_THREAD), MOST_BYTES);
    if (kind == DSV4_PROBE_MEMORY && options.kind != DSV4_BACKEND_CUDA)
        return open_host_memory(probe, options.threads, err);

    options.max_rows = kind == DSV4_PROBE_MEMORY ? 1 : DSV4_MOST_PROBED_ROWS;
    options.max_entries = DSV4_PROBED_KEYS;
    options.no_self_check = true;
    options.profile = kind > DSV4_PROBE_PRODUCT ? &probe->profile : NULL;
    DSV4_TRY(dsv4_backend_create(&dsv4_probed_shape, &options, &probe->backend, err));
    if (kind != DSV4_PROBE_MEMORY)
        return kind == DSV4_PROBE_PRODUCT ? open_products(probe, type, err) : DSV4_OK;
    probe->memory = probe->backend->ops.allocate(probe->backend, probe->bytes, 1);
    return probe->memory ? DSV4_OK : DSV4_NO_MEMORY(err);
}

void dsv4_probe_free(dsv4_probe *probe)
{
    if (!probe)
        return;
    dsv4_backend_free(probe->backend);
    dsv4_pool_free(probe->pool);
    dsv4_arena_free(&probe->arena);
    free(probe);
}

dsv4_status dsv4_probe_time(dsv4_probe *probe, size_t rows, double *out, dsv4_error *err)
{
    if (probe->kind > DSV4_PROBE_PRODUCT)
        return time_layer_part(probe, rows, out, err);
    dsv4_backend *backend = probe->backend;
    const bool multiplies = backend && probe->kind == DSV4_PROBE_PRODUCT;
    if (backend)
        backend->ops.wait(backend);
    const double started = dsv4_now();
    double units = 0, seconds = 0;
    /* A GPU is waited for only after ever longer runs of calls. */
    for (size_t calls = 1, done = 0; seconds < TIMED_SECONDS; calls = 1 + done / 4) {
        for (size_t i = 0; i < calls; i++, done++)
            units += multiplies ? multiply_next(probe, rows) : pass_over_memory(probe);
        if (backend)
            backend->ops.wait(backend);
        seconds = dsv4_now() - started;
    }
    *out = seconds / units;
    return backend ? backend->ops.check(backend, err) : DSV4_OK;
}

static double cpu_seconds(void)
{
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (double)used.tv_sec + 1e-9 * (double)used.tv_nsec;
}

static void spin_until(const void *deadline, size_t index, size_t thread)
{
    (void)index, (void)thread;
    while (dsv4_now() < *(const double *)deadline)
        continue;
}

dsv4_status dsv4_probe_cpu_share(size_t threads, double *out, dsv4_error *err)
{
    dsv4_pool *pool;
    DSV4_TRY(dsv4_pool_create(threads, &pool, err));
    const double started = dsv4_now(), used = cpu_seconds(), deadline = started + BUSY_SECONDS;
    dsv4_pool_run(pool, threads, spin_until, &deadline);
    *out = fmin(1, (cpu_seconds() - used) / (dsv4_now() - started) / (double)threads);
    dsv4_pool_free(pool);
    return DSV4_OK;
}
