/* Divides the making of cached vectors among the threads. */
#include "base/maths.h"
#include "kernels/cpu/cpu.h"

enum { POOLED_CHANNELS = DSV4_EXP_BLOCK };

typedef struct {
    const dsv4_cpu *cpu;
    dsv4_cache_update op;
    const dsv4_row *rows;
    size_t parts; /* of an entry's channels */
    size_t entry_count;
    struct {
        size_t compression, row;
    } entries[DSV4_MAX_COMPRESSIONS * DSV4_FEW_ROWS];
} updating;

static float *pooled_of(const dsv4_cpu *cpu, size_t compression)
{
    return cpu->pooled + compression * DSV4_FEW_ROWS * DSV4_MAX_HEAD_SIZE;
}

static void pool_channels(const void *context, size_t task, size_t thread)
{
    (void)thread;
    const updating *u = context;
    const size_t index = u->entries[task / u->parts].compression,
                 r = u->entries[task / u->parts].row;
    const dsv4_compression *op = &u->op.compressions[index];
    const size_t size = op->recipe.format.size, first = task % u->parts * POOLED_CHANNELS;
    if (first < size)
        dsv4_pool_entry(op, u->rows, r, (dsv4_part){first, dsv4_min(POOLED_CHANNELS, size - first)},
                        pooled_of(u->cpu, index) + r * size);
}

static void pool_ahead(updating *u, size_t rows)
{
    for (size_t i = 0; i < u->op.compression_count; i++) {
        const dsv4_compression *op = &u->op.compressions[i];
        for (size_t r = 0; !op->pooled && r < rows; r++)
            if (dsv4_finishes_group(&op->entries, &u->rows[r])) {
                u->entries[u->entry_count].compression = i;
                u->entries[u->entry_count++].row = r;
            }
        u->parts = dsv4_max(u->parts, dsv4_ceil_div(op->recipe.format.size, POOLED_CHANNELS));
    }
    dsv4_pool_run(u->cpu->host.pool, u->entry_count * u->parts, pool_channels, u);
    for (size_t i = 0; i < u->entry_count; i++)
        u->op.compressions[u->entries[i].compression].pooled =
            pooled_of(u->cpu, u->entries[i].compression);
}

static void make_vector(const void *context, size_t task, size_t thread)
{
    (void)thread;
    const updating *u = context;
    const size_t kinds = 1 + u->op.compression_count;
    dsv4_update_cache(&u->cpu->host.base.shape, &u->op, u->rows, task / kinds, task % kinds);
}

static void update_caches(dsv4_backend *backend, dsv4_rows rows, const dsv4_cache_update *op)
{
    updating u = {(const dsv4_cpu *)backend, *op, rows.at};
    if (rows.count <= DSV4_FEW_ROWS)
        pool_ahead(&u, rows.count);
    dsv4_pool_run(u.cpu->host.pool, rows.count * (1 + op->compression_count), make_vector, &u);
}

void dsv4_cpu_install_caches(dsv4_cpu *cpu)
{
    cpu->pooled = dsv4_arena_take(&cpu->host.arena, (size_t)DSV4_MAX_COMPRESSIONS * DSV4_FEW_ROWS,
                                  DSV4_MAX_HEAD_SIZE * sizeof(float));
    cpu->host.base.ops.update_caches = update_caches;
}
