/* The operations that only move memory. */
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

static void embed(dsv4_backend *backend, dsv4_rows rows, const dsv4_matrix *table, float *streams)
{
    const size_t hidden = backend->shape.hidden;
    for (size_t r = 0; r < rows.count; r++, streams += DSV4_STREAMS * hidden) {
        dsv4_matrix_row(table, (size_t)rows.at[r].token, streams);
        for (size_t i = 1; i < DSV4_STREAMS; i++)
            memcpy(streams + i * hidden, streams, hidden * sizeof *streams);
    }
}

static void keep(dsv4_backend *backend, dsv4_rows rows, const dsv4_ring *ring)
{
    (void)backend;
    for (size_t r = 0; r < rows.count; r++) {
        const dsv4_row *row = &rows.at[r];
        if ((size_t)row->later < ring->capacity)
            memcpy(dsv4_ring_kept(ring, (size_t)row->slot, (size_t)row->position),
                   ring->fresh + r * ring->item_bytes, ring->item_bytes);
    }
}

void dsv4_host_init(dsv4_host *host, const dsv4_shape *shape)
{
    *host = (dsv4_host){.base.shape = *shape};
    dsv4_ops *ops = &host->base.ops;
    ops->allocate = allocate;
    ops->upload = ops->download = ops->copy = copy;
    ops->embed = embed;
    ops->keep = keep;
}
