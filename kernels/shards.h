/* Tensor shards divide a layer by its outputs, and then gather them. No sum is ever divided, so the
 * bits are those of one rank. */
#ifndef DSV4_KERNELS_SHARDS_H
#define DSV4_KERNELS_SHARDS_H

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "base/util.h"

enum { DSV4_MAX_SHARDS = 64, DSV4_MAX_GATHERED = 8 };

/* `size` values, cut at multiples of `unit` into a part for each shard. None is
 * larger than the first. Zeroed, it stands for values that every shard computes for itself. */
typedef struct {
    size_t size, unit, shards;
} dsv4_partition;

typedef struct {
    size_t first, count;
} dsv4_part;

/* Leaves them undivided unless each shard gets some. */
static inline dsv4_partition dsv4_divide(size_t size, size_t unit, size_t shards)
{
    const dsv4_partition parts = {size, unit, shards}, none = {0, 0, 0};
    return shards > 1 && size / unit >= shards ? parts : none;
}

DSV4_INLINE size_t dsv4_part_start(dsv4_partition p, size_t shard)
{
    return dsv4_min(p.size,
                    p.unit * dsv4_ceil_div(dsv4_ceil_div(p.size, p.unit) * shard, p.shards));
}

static inline dsv4_part dsv4_part_of(dsv4_partition p, size_t shard)
{
    const size_t first = dsv4_part_start(p, shard);
    const dsv4_part part = {first, dsv4_part_start(p, shard + 1) - first};
    return part;
}

/* Rows of four-byte values, `stride` apart, of which each shard has computed its part. */
typedef struct {
    void *values;
    size_t stride;
    dsv4_partition parts;
} dsv4_divided;

/* A shard's *block* has, row after row, its part of each array, padded to the size of the first.
 * This is a row's length there. */
static inline size_t dsv4_block_width(const dsv4_divided *arrays, size_t count)
{
    size_t width = 0;
    for (size_t i = 0; i < count; i++)
        width += dsv4_part_start(arrays[i].parts, 1);
    return width;
}

/* How a back end reaches the other shards. All make the same calls, with the same sizes. */
typedef struct {
    void *context;
    size_t capacity; /* bytes that a shard can give in one call */

    /* In host memory. The first gives room for this shard's bytes. The second waits for the others,
     * and sets blocks[shard], which last until it is called again. */
    void *(*draft)(void *context);
    dsv4_status (*share)(void *context, size_t bytes, const void **blocks, dsv4_error *err);

    /* Or, if it is set, on a GPU's stream: fills in blocks[shard][bytes] around this shard's. The
     * GPU adds 1 to *progress, in pinned memory, before and after each. */
    dsv4_status (*share_on_stream)(void *context, void *blocks, size_t bytes, void *stream,
                                   dsv4_error *err);
    uint64_t *progress;
} dsv4_exchange;

#endif
