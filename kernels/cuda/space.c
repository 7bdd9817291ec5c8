#include "kernels/cuda/space.h"

#include "base/util.h"
#include "kernels/tally.h"

static const size_t LARGEST_STAGING_BYTES = (size_t)32 << 20;

size_t dsv4_cuda_mixer_slices(const dsv4_shape *shape)
{
    return dsv4_ceil_div(shape->hidden, DSV4_CUDA_SLICE_COLS);
}

#define TAKE(field, count) \
    (space.field = backend->ops.allocate(backend, count, sizeof *space.field))

static dsv4_topk_space take_topk_space(dsv4_backend *backend, size_t rows, size_t scores, size_t k)
{
    dsv4_topk_space space = {.nodes = 1};
    for (size_t level = scores; k > 0 && level > DSV4_CUDA_TOPK_FAN_IN * k;) {
        const size_t nodes = dsv4_ceil_div(level, DSV4_CUDA_TOPK_FAN_IN * k);
        space.nodes += nodes;
        level = nodes * k;
    }
    TAKE(scores, rows * space.nodes * k);
    TAKE(indices, rows * space.nodes * k);
    TAKE(arrivals, rows * space.nodes);
    return space;
}

/* Of the distinct inputs of one call: the heads' groups, the four streams, or any one matrix's. */
static size_t most_rounded_columns(const dsv4_shape *s)
{
    const size_t heads =
        s->out_groups * dsv4_cuda_rounded_width(s->heads * s->head_size / s->out_groups);
    return dsv4_max(dsv4_max(heads, DSV4_STREAMS * dsv4_cuda_rounded_width(s->hidden)),
                    dsv4_cuda_rounded_width(dsv4_widest_input(s)));
}

dsv4_cuda_space dsv4_cuda_take_space(dsv4_backend *backend, const dsv4_backend_options *options)
{
    const dsv4_shape *s = &backend->shape;
    const size_t rows = options->max_rows, batch = dsv4_min(rows, DSV4_CUDA_ROW_BATCH);
    const size_t parts = batch * DSV4_CUDA_PARTS * s->heads;
    const size_t routed_pairs = rows * (s->active_experts + 1);
    dsv4_cuda_space space = {.grids = backend->ops.allocate(backend, DSV4_CUDA_GRID_BYTES, 1)};
    TAKE(arrivals, dsv4_max(rows, batch * dsv4_ceil_div(s->heads, DSV4_CUDA_LEAST_HEADS)));
    TAKE(mix_partials, rows * dsv4_cuda_mixer_slices(s) * DSV4_CUDA_WARP);
    TAKE(index_queries,
         batch * dsv4_round_up(s->index_heads, DSV4_CUDA_HEAD_BATCH) * s->index_size);
    TAKE(index_scores, batch * options->max_entries);
    space.best_entries = take_topk_space(backend, batch, options->max_entries, s->index_topk);
    if (s->candidate_size > 0) {
        const size_t blocks = options->max_entries / s->candidate_size;
        TAKE(block_scores, batch * blocks);
        space.best_blocks = take_topk_space(backend, batch, blocks, s->candidate_blocks - 1);
    }
    space.rounded_capacity = rows * most_rounded_columns(s);
    TAKE(rounded, space.rounded_capacity);
    TAKE(rounded_inner, routed_pairs * dsv4_cuda_rounded_width(s->expert_size));
    TAKE(part_outputs, parts * s->head_size);
    TAKE(part_totals, parts * 2);
    TAKE(routed_pairs, routed_pairs);
    TAKE(groups, routed_pairs);
    TAKE(group_count, 1);
    TAKE(expert_inner, routed_pairs * s->expert_size);
    TAKE(expert_outputs, routed_pairs * s->hidden);
    if (options->shards > 1) {
        TAKE(shard_blocks, options->shards * DSV4_CUDA_BLOCK_BYTES / sizeof *space.shard_blocks);
        TAKE(gather_progress, 1);
    }
    return space;
}

/* Pinning is slow, so a small model gets small buffers. */
size_t dsv4_cuda_staging_bytes(const dsv4_shape *shape)
{
    const size_t tile_row_bytes = DSV4_TILE_ROWS * dsv4_widest_input(shape) * sizeof(float);
    return dsv4_max(dsv4_min(32 * tile_row_bytes, LARGEST_STAGING_BYTES), 2 * tile_row_bytes);
}

uint64_t dsv4_cuda_working_bytes(const dsv4_shape *shape, const dsv4_backend_options *options)
{
    dsv4_tally counter = dsv4_tally_start(*shape, options);
    dsv4_cuda_take_space(&counter.base, options);
    return counter.bytes + dsv4_cuda_staging_bytes(shape);
}

dsv4_status dsv4_cuda_check_shape(const dsv4_shape *shape, dsv4_error *err)
{
    const size_t size = dsv4_max(shape->head_size, shape->index_size);
    if (size <= DSV4_CUDA_MAX_HEAD_SIZE)
        return DSV4_OK;
    return DSV4_REFUSE(err,
                       "the CUDA kernels take heads of up to %d values, and this model's have %zu",
                       DSV4_CUDA_MAX_HEAD_SIZE, size);
}
