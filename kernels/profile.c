#include "kernels/profile.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"

typedef struct {
    dsv4_backend base;
    dsv4_backend *inner;
    dsv4_profile *profile;
} wrapper;

static dsv4_backend *inner_of(dsv4_backend *backend)
{
    return ((wrapper *)backend)->inner;
}

static void record(dsv4_backend *backend, const dsv4_profile_key *key, double seconds)
{
    dsv4_profile *profile = ((wrapper *)backend)->profile;
    if (!profile->recording)
        return;
    const size_t last = DSV4_PROFILE_ENTRIES - 1;
    size_t i = 0;
    while (i < dsv4_min(profile->count, last) &&
           memcmp(&profile->entries[i].key, key, sizeof *key) != 0)
        i++;
    if (i == profile->count)
        profile->entries[profile->count++].key = i < last ? *key : (dsv4_profile_key){"others"};
    profile->entries[i].calls++;
    profile->entries[i].seconds += seconds;

    dsv4_task_times call = profile->call;
    const double alone = seconds - call.wall;
    profile->has_tasks |= call.wall > 0;
    call.work += alone;
    call.longest += alone;
    for (size_t n = 0; n < DSV4_THREAD_COUNTS; n++)
        call.least[n] += alone;
    if (profile->entries[i].calls == 1 || call.longest < profile->entries[i].tasks.longest)
        profile->entries[i].tasks = call;
}

static void wait(dsv4_backend *backend)
{
    inner_of(backend)->ops.wait(inner_of(backend));
}

/* Passes a call on, and records it under the operation's name and `details`. */
#define TIME(backend, name, details, ...)                             \
    do {                                                              \
        dsv4_profile_key key_ = details;                              \
        memcpy(key_.operation, #name, sizeof #name);                  \
        ((wrapper *)(backend))->profile->call = (dsv4_task_times){0}; \
        const double started_ = dsv4_now();                           \
        inner_of(backend)->ops.name(inner_of(backend), __VA_ARGS__);  \
        wait(backend);                                                \
        record(backend, &key_, dsv4_now() - started_);                \
    } while (0)

static const dsv4_profile_key PLAIN;

static dsv4_profile_key by_matrix(const dsv4_matrix *matrix, size_t outputs)
{
    return (dsv4_profile_key){
        .type = matrix->type, .outputs = (uint32_t)outputs, .inputs = (uint32_t)matrix->cols};
}

static dsv4_profile_key by_ratio(const dsv4_paged *entries)
{
    return (dsv4_profile_key){.ratio = (uint32_t)entries->ratio};
}

static void destroy(dsv4_backend *backend)
{
    dsv4_backend_free(inner_of(backend));
    free(backend);
}

static void *allocate(dsv4_backend *backend, size_t count, size_t item_bytes)
{
    return inner_of(backend)->ops.allocate(inner_of(backend), count, item_bytes);
}

static dsv4_status check(dsv4_backend *backend, dsv4_error *err)
{
    return inner_of(backend)->ops.check(inner_of(backend), err);
}

static void repeat(dsv4_backend *backend, dsv4_routine *routine, void *context, size_t rows)
{
    (void)backend;
    routine(context, rows);
}

static dsv4_status repack(dsv4_backend *backend, dsv4_matrix *matrix, dsv4_matrix_source origin,
                          dsv4_error *err)
{
    return inner_of(backend)->ops.repack(inner_of(backend), matrix, origin, err);
}

static void cache_experts(dsv4_backend *backend, const dsv4_host_experts *on_host)
{
    inner_of(backend)->ops.cache_experts(inner_of(backend), on_host);
}

static void upload(dsv4_backend *backend, void *to, const void *host, size_t bytes)
{
    TIME(backend, upload, PLAIN, to, host, bytes);
}

static void download(dsv4_backend *backend, void *host, const void *from, size_t bytes)
{
    TIME(backend, download, PLAIN, host, from, bytes);
}

static void copy(dsv4_backend *backend, void *to, const void *from, size_t bytes)
{
    TIME(backend, copy, PLAIN, to, from, bytes);
}

static void embed(dsv4_backend *backend, dsv4_rows rows, const dsv4_matrix *table, float *streams,
                  float *carried)
{
    TIME(backend, embed, PLAIN, rows, table, streams, carried);
}

static void mix_in(dsv4_backend *backend, size_t rows, const dsv4_mixer *mixer,
                   const float *streams, float *carried, float *mix, float *x)
{
    TIME(backend, mix_in, PLAIN, rows, mixer, streams, carried, mix, x);
}

static void mix_out(dsv4_backend *backend, size_t rows, const float *mix, const float *y,
                    float *streams)
{
    TIME(backend, mix_out, PLAIN, rows, mix, y, streams);
}

static void tap(dsv4_backend *backend, size_t rows, const float *streams, float *out, size_t stride)
{
    TIME(backend, tap, PLAIN, rows, streams, out, stride);
}

static void engram_gate(dsv4_backend *backend, size_t rows, const float *gate,
                        const float *engram_kv, float *streams)
{
    TIME(backend, engram_gate, PLAIN, rows, gate, engram_kv, streams);
}

static void multiply(dsv4_backend *backend, size_t rows, const dsv4_product *products, size_t count)
{
    size_t outputs = 0;
    for (size_t i = 0; i < count; i++)
        outputs += products[i].outputs;
    TIME(backend, multiply, count > 0 ? by_matrix(products->matrix, outputs) : PLAIN, rows,
         products, count);
}

static void normalise(dsv4_backend *backend, size_t rows, const float *weight, size_t size,
                      float *x)
{
    TIME(backend, normalise, PLAIN, rows, weight, size, x);
}

static void update_caches(dsv4_backend *backend, dsv4_rows rows, const dsv4_cache_update *op)
{
    TIME(backend, update_caches,
         op->compression_count ? by_ratio(&op->compressions->entries) : PLAIN, rows, op);
}

static void select_entries(dsv4_backend *backend, dsv4_rows rows, const dsv4_selection *op)
{
    TIME(backend, select, PLAIN, rows, op);
}

static void attend(dsv4_backend *backend, dsv4_rows rows, const dsv4_attention *op)
{
    TIME(backend, attend, by_ratio(&op->entries), rows, op);
}

static void keep(dsv4_backend *backend, dsv4_rows rows, const dsv4_cache_update *op)
{
    TIME(backend, keep, PLAIN, rows, op);
}

static void move_items(dsv4_backend *backend, dsv4_rows rows, const dsv4_paged *paged,
                       dsv4_direction direction, uint8_t *items)
{
    TIME(backend, move_items, PLAIN, rows, paged, direction, items);
}

static void run_experts(dsv4_backend *backend, dsv4_rows rows, const dsv4_mixture *op)
{
    const dsv4_matrix *gate = &op->experts->gate;
    TIME(backend, run_experts, by_matrix(gate, gate->rows), rows, op);
}

static void gather(dsv4_backend *backend, size_t rows, const dsv4_divided *arrays, size_t count)
{
    TIME(backend, gather, PLAIN, rows, arrays, count);
}

static const dsv4_ops OPS = {
    .destroy = destroy,
    .allocate = allocate,
    .upload = upload,
    .download = download,
    .copy = copy,
    .wait = wait,
    .check = check,
    .repeat = repeat,
    .repack = repack,
    .cache_experts = cache_experts,
    .embed = embed,
    .mix_in = mix_in,
    .mix_out = mix_out,
    .tap = tap,
    .engram_gate = engram_gate,
    .multiply = multiply,
    .normalise = normalise,
    .update_caches = update_caches,
    .select = select_entries,
    .attend = attend,
    .keep = keep,
    .move_items = move_items,
    .run_experts = run_experts,
    .gather = gather,
};
_Static_assert(sizeof OPS == 24 * sizeof OPS.destroy, "a new operation needs a wrapper here");

dsv4_status dsv4_profile_wrap(dsv4_profile *profile, dsv4_backend **backend, dsv4_error *err)
{
    dsv4_backend *inner = *backend;
    wrapper *outer = malloc(sizeof *outer);
    if (!outer) {
        dsv4_backend_free(inner);
        *backend = NULL;
        return DSV4_NO_MEMORY(err);
    }
    *outer = (wrapper){*inner, inner, profile};
    outer->base.ops = OPS;
    *backend = &outer->base;
    return DSV4_OK;
}
