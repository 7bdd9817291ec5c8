/* The work that can run beside a product: making the vectors that attention reads later, moving
 * them into their rings, and Sinkhorn's iteration. A launch is the same whether or not a row closes
 * a group: the blocks with nothing to do leave at once. */
#ifndef DSV4_KERNELS_CUDA_SIDE_TASKS_CUH
#define DSV4_KERNELS_CUDA_SIDE_TASKS_CUH

#include "kernels/cuda/vectors.cuh"

struct side_task {
    dsv4_side_task op;
    int sinkhorn_iterations;
    float norm_eps, mix_eps;

    /* Sinkhorn's iteration has a warp for each row. The others have a block for each row of each
     * compression, and then of the window. */
    unsigned blocks() const
    {
        const bool has_window = op.kind == DSV4_KEEP_ITEMS || op.caches.vectors;
        return unsigned(op.kind == DSV4_NO_TASK ? 0
                        : op.kind == DSV4_SINKHORN
                            ? dsv4_ceil_div(op.rows.count, TASK_WARPS)
                            : op.rows.count * (op.caches.compression_count + has_window));
    }

    size_t shared_bytes() const
    {
        if (op.kind != DSV4_CACHE_VECTORS)
            return 0;
        size_t items = 0;
        for (size_t i = 0; i < op.caches.compression_count; i++)
            items = dsv4_max(items, 2 * op.caches.compressions[i].entries.ratio);
        return MAX_HEAD_SIZE * sizeof(float) + items * sizeof(dsv4_pooled_item);
    }
};

static inline side_task side_task_of(const dsv4_cuda *cuda, const dsv4_side_task &op)
{
    const dsv4_shape &s = cuda->base.shape;
    return {op, int(s.sinkhorn_iterations), s.norm_eps, s.mix_eps};
}

/* A softmax over the items, for each channel apart. */
DEVICE float pool_channel(const dsv4_pooled_item *items, int count, size_t c)
{
    float top = -INFINITY, total = 0, sum = 0;
    const auto score = [&](int i) { return dsv4_pooled_score(&items[i], c); };
    for_each_loaded<16>(0, count, 1, score, [&](int, float v) { top = fmaxf(top, v); });
    for_each_loaded<8>(
        0, count, 1,
        [&](int i) {
            return float2{score(i), items[i].values[c]};
        },
        [&](int, float2 item) {
            const float share = expf(item.x - top);
            total += share;
            sum = fmaf(share, item.y, sum);
        });
    return sum / total;
}

DEVICE void cache_vector(const side_task &p, size_t r, size_t which)
{
    const dsv4_cache_update &op = p.op.caches;
    const dsv4_row *rows = p.op.rows.at;
    float *vector = reinterpret_cast<float *>(dynamic_shared());
    const bool is_window = which == op.compression_count;
    const dsv4_compression &compression = op.compressions[is_window ? 0 : which];
    const dsv4_cache_recipe &recipe = is_window ? op.recipe : compression.recipe;
    const size_t size = recipe.format.size, ratio = is_window ? 1 : compression.entries.ratio;
    const size_t end = size_t(rows[r].position) + 1;
    const float *given = is_window ? op.vectors : compression.pooled;
    float *normed = is_window ? nullptr : compression.normed;
    if (end % ratio != 0) {
        for (size_t c = threadIdx.x; normed && c < size; c += TASK_THREADS)
            normed[r * size + c] = 0;
        return;
    }

    auto *items = reinterpret_cast<dsv4_pooled_item *>(vector + MAX_HEAD_SIZE);
    const int span = given ? 0 : int(dsv4_pooled_span(&compression, &rows[r]));
    for (int i = thread_id(); i < span; i += TASK_THREADS)
        items[i] = dsv4_pooled(&compression, rows, r, size_t(span - 1) - i);
    __syncthreads();
    for (size_t c = threadIdx.x; c < size; c += TASK_THREADS)
        vector[c] = given ? given[r * size + c] : pool_channel(items, span, c);
    normalise_vector(vector, recipe.norm, int(size), p.norm_eps);
    for (size_t c = threadIdx.x; normed && c < size; c += TASK_THREADS)
        normed[r * size + c] = vector[c];
    __syncthreads();
    if (warp_id() > 0)
        return;
    uint8_t *stored = is_window ? op.window.fresh + r * op.window.item_bytes
                                : dsv4_paged_item(&compression.entries, &rows[r], end / ratio - 1);
    rotate_tail(vector, recipe.format, recipe.frequencies, end - ratio, 1);
    round_vector(recipe.format, vector, recipe.format.packed ? stored : nullptr);
    for (size_t c = lane_id(); !recipe.format.packed && c < size; c += WARP)
        reinterpret_cast<float *>(stored)[c] = vector[c];
}

DEVICE void keep_item(const side_task &p, size_t r, size_t which)
{
    const dsv4_cache_update &op = p.op.caches;
    const dsv4_ring &ring =
        which == op.compression_count ? op.window : op.compressions[which].pending;
    const dsv4_row row = p.op.rows.at[r];
    if (size_t(row.later) < ring.capacity)
        copy_item(dsv4_ring_kept(&ring, size_t(row.slot), size_t(row.position)),
                  ring.fresh + r * ring.item_bytes, ring.item_bytes);
}

/* Lanes 8 to 23 hold the carry matrix, row by row. The softmax is the first pass over the rows. */
DEVICE float sinkhorn(float value, int iterations, float eps)
{
    value = expf(value - lanes_max<DSV4_STREAMS>(value));
    value = value / lanes_sum<DSV4_STREAMS>(value) + eps;
    for (int pass = 0; pass < iterations; pass++) {
        if (pass > 0)
            value /= lanes_sum<DSV4_STREAMS>(value) + eps;
        const float two_rows = value + __shfl_xor_sync(ALL_LANES, value, 4);
        value /= two_rows + __shfl_xor_sync(ALL_LANES, two_rows, 24) + eps;
    }
    return value;
}

DEVICE void balance_carry(const side_task &p, size_t r)
{
    if (r >= p.op.rows.count)
        return;
    float *mix = p.op.mix + r * DSV4_MIX_SIZE;
    const int i = lane_id();
    const bool is_carry = i >= DSV4_MIX_CARRY && i < DSV4_MIX_SIZE;
    const float carry = sinkhorn(is_carry ? mix[i] : 0, p.sinkhorn_iterations, p.mix_eps);
    if (is_carry)
        mix[i] = carry;
}

DEVICE void run_side_task(const side_task &p, unsigned block)
{
    await_previous();
    const unsigned rows = unsigned(p.op.rows.count);
    if (p.op.kind == DSV4_SINKHORN)
        balance_carry(p, block * TASK_WARPS + warp_id());
    else if (p.op.kind == DSV4_CACHE_VECTORS)
        cache_vector(p, block % rows, block / rows);
    else
        keep_item(p, block % rows, block / rows);
}

#endif
