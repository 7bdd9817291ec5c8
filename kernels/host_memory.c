/* The operations that compute next to nothing. */
#include <string.h>

#include "kernels/host.h"

static void *allocate(dsv4_backend *backend, size_t count, size_t item_bytes)
{
    return dsv4_arena_take(&((dsv4_host *)backend)->arena, count, item_bytes);
}

static void copy(dsv4_backend *backend, void *to, const void *from, size_t bytes)
{
    (void)backend;
    memcpy(to, from, bytes);
}

void dsv4_embed_row(const dsv4_matrix *table, const dsv4_row *rows, size_t r, float *streams,
                    float *carried)
{
    for (size_t i = 0; carried && i < DSV4_STREAMS; i++)
        carried[r * DSV4_STREAMS + i] = i == 0 ? 1 : 0;
    const size_t hidden = table->cols;
    streams += r * DSV4_STREAMS * hidden;
    dsv4_matrix_row(table, (size_t)rows[r].token, streams);
    for (size_t i = 1; i < DSV4_STREAMS; i++)
        memcpy(streams + i * hidden, streams, hidden * sizeof *streams);
}

static void embed(dsv4_backend *backend, dsv4_rows rows, const dsv4_matrix *table, float *streams,
                  float *carried)
{
    (void)backend;
    for (size_t r = 0; r < rows.count; r++)
        dsv4_embed_row(table, rows.at, r, streams, carried);
}

static void tap(dsv4_backend *backend, size_t rows, const float *streams, float *out, size_t stride)
{
    const size_t hidden = backend->shape.hidden;
    for (size_t r = 0; r < rows; r++, streams += DSV4_STREAMS * hidden)
        for (size_t c = 0; c < hidden; c++)
            out[r * stride + c] = dsv4_mean_of_streams(streams + c, hidden);
}

static void keep_ring(dsv4_rows rows, const dsv4_ring *ring)
{
    for (size_t r = 0; r < rows.count; r++) {
        const dsv4_row *row = &rows.at[r];
        if ((size_t)row->later < ring->capacity)
            memcpy(dsv4_ring_kept(ring, (size_t)row->slot, (size_t)row->position),
                   ring->fresh + r * ring->item_bytes, ring->item_bytes);
    }
}

static void keep(dsv4_backend *backend, dsv4_rows rows, const dsv4_cache_update *op)
{
    (void)backend;
    keep_ring(rows, &op->window);
    for (size_t i = 0; i < op->compression_count; i++)
        keep_ring(rows, &op->compressions[i].pending);
}

static void move_items(dsv4_backend *backend, dsv4_rows rows, const dsv4_paged *paged,
                       dsv4_direction direction, uint8_t *items)
{
    (void)backend;
    const bool into = direction == DSV4_INTO_PAGES;
    for (const dsv4_row *row = rows.at; row < rows.at + rows.count; row++) {
        if (dsv4_finishes_group(paged, row)) {
            uint8_t *kept = dsv4_paged_item(paged, row, dsv4_paged_count(paged, row) - 1);
            memcpy(into ? kept : items, into ? items : kept, paged->item_bytes);
        }
        items += paged->item_bytes;
    }
}

/* On the host an operation is complete when it returns, and only a gather can fail. */
static void wait(dsv4_backend *backend)
{
    (void)backend;
}

static dsv4_status check(dsv4_backend *backend, dsv4_error *err)
{
    const dsv4_host *host = (const dsv4_host *)backend;
    if (host->status != DSV4_OK)
        *err = host->fault;
    return host->status;
}

static void repeat(dsv4_backend *backend, dsv4_routine *routine, void *context, size_t rows)
{
    (void)backend;
    routine(context, rows);
}

static void cache_experts(dsv4_backend *backend, const dsv4_host_experts *on_host)
{
    (void)backend, (void)on_host;
}

void dsv4_host_init(dsv4_host *host, const dsv4_shape *shape, const dsv4_backend_options *options)
{
    *host = (dsv4_host){
        {.shape = *shape, .shard = options->shard, .shards = dsv4_max(options->shards, 1)},
        .exchange = options->exchange};
    dsv4_ops *ops = &host->base.ops;
    ops->allocate = allocate;
    ops->upload = ops->download = ops->copy = copy;
    ops->wait = wait;
    ops->check = check;
    ops->repeat = repeat;
    ops->cache_experts = cache_experts;
    ops->embed = embed;
    ops->tap = tap;
    ops->keep = keep;
    ops->move_items = move_items;
    ops->gather = dsv4_host_gather;
}
