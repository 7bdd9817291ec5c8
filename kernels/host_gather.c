/* A gather in host memory: as much of the blocks at a time as the exchange takes. */
#include <string.h>

#include "kernels/host.h"

enum { TASK_WORDS = 16384, WORD = 4 };

typedef struct {
    const dsv4_divided *arrays;
    size_t count, width, shard, shards;
    size_t from, to; /* words of the blocks */
    void *draft;
    const void *blocks[DSV4_MAX_SHARDS]; /* NULL after a fault */
} gathering;

/* Between the arrays and a shard's block: into this shard's, or out of another's. */
static void move_words(const gathering *g, size_t shard, size_t from, size_t to)
{
    for (size_t row = from / g->width, at = row * g->width; at < to; row++)
        for (const dsv4_divided *a = g->arrays; a < g->arrays + g->count; a++) {
            const dsv4_part part = dsv4_part_of(a->parts, shard);
            const size_t first = dsv4_max(at, from), end = dsv4_min(at + part.count, to);
            if (first < end) {
                char *values =
                    (char *)a->values + WORD * (row * a->stride + part.first + first - at);
                const size_t offset = WORD * (first - g->from), bytes = WORD * (end - first);
                if (shard == g->shard) // NOLINTNEXTLINE(*NonNullParamChecker): `pack` has a draft
                    memcpy((char *)g->draft + offset, values, bytes);
                else if (g->blocks[shard])
                    memcpy(values, (const char *)g->blocks[shard] + offset, bytes);
                else /* stale indices could point anywhere */
                    memset(values, 0, bytes);
            }
            at += dsv4_part_start(a->parts, 1);
        }
}

static void pack(const void *context, size_t task, size_t thread)
{
    (void)thread;
    const gathering *g = context;
    const size_t from = g->from + task * TASK_WORDS;
    move_words(g, g->shard, from, dsv4_min(from + TASK_WORDS, g->to));
}

static void unpack(const void *context, size_t task, size_t thread)
{
    (void)thread;
    const gathering *g = context;
    const size_t from = g->from + task * TASK_WORDS;
    for (size_t i = 1; i < g->shards; i++)
        move_words(g, (g->shard + i) % g->shards, from, dsv4_min(from + TASK_WORDS, g->to));
}

static void run_tasks(const dsv4_host *host, dsv4_pool_task *task, const gathering *g)
{
    const size_t count = dsv4_ceil_div(g->to - g->from, TASK_WORDS);
    if (host->pool)
        dsv4_pool_run(host->pool, count, task, g);
    for (size_t i = 0; !host->pool && i < count; i++)
        task(g, i, 0);
}

void dsv4_host_gather(dsv4_backend *backend, size_t rows, const dsv4_divided *arrays, size_t count)
{
    dsv4_host *host = (dsv4_host *)backend;
    const dsv4_exchange *exchange = host->exchange;
    gathering g = {arrays, count, dsv4_block_width(arrays, count), backend->shard, backend->shards};
    for (const size_t words = rows * g.width; g.from < words; g.from = g.to) {
        g.to = dsv4_min(words, g.from + exchange->capacity / WORD);
        if (host->status == DSV4_OK) {
            g.draft = exchange->draft(exchange->context);
            run_tasks(host, pack, &g);
            host->status =
                exchange->share(exchange->context, WORD * (g.to - g.from), g.blocks, &host->fault);
        }
        if (host->status != DSV4_OK)
            memset(g.blocks, 0, sizeof g.blocks);
        run_tasks(host, unpack, &g);
    }
}
