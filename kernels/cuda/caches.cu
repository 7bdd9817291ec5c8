/* Making the vectors that attention reads later. A launch is the same whether or not a row closes
 * a group: the blocks with nothing to do leave at once. */
#include "kernels/cuda/vectors.cuh"

namespace
{

constexpr int THREADS = 512;

struct updating {
    dsv4_cache_update op;
    const dsv4_row *rows;
    float eps;
};

/* A softmax over the items, for each channel apart. */
DEVICE float pool_channel(const dsv4_pooled_item *items, int count, size_t c)
{
    float top = -INFINITY, total = 0, sum = 0;
    const auto score = [&](int i) { return items[i].scores[c] + items[i].bias[c]; };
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

/* The grid is rows by tasks: the window, then each compression. */
KERNEL(THREADS) cache_vectors(PARAMETERS updating p)
{
    __shared__ float vector[MAX_HEAD_SIZE];
    const size_t r = blockIdx.x;
    const bool is_window = blockIdx.y == 0;
    const dsv4_compression &compression = p.op.compressions[is_window ? 0 : blockIdx.y - 1];
    const dsv4_cache_recipe &recipe = is_window ? p.op.recipe : compression.recipe;
    const size_t size = recipe.format.size, ratio = is_window ? 1 : compression.entries.ratio;
    const size_t end = size_t(p.rows[r].position) + 1;
    if (end % ratio != 0)
        return;

    auto *items = reinterpret_cast<dsv4_pooled_item *>(dynamic_shared());
    const int span = is_window ? 0 : int(dsv4_pooled_span(&compression, &p.rows[r]));
    for (int i = thread_id(); i < span; i += THREADS)
        items[i] = dsv4_pooled(&compression, p.rows, r, size_t(span - 1) - i);
    __syncthreads();
    for (size_t c = threadIdx.x; c < size; c += THREADS)
        vector[c] = is_window ? p.op.vectors[r * size + c] : pool_channel(items, span, c);
    normalise_vector(vector, recipe.norm, int(size), p.eps);
    __syncthreads();
    if (warp_id() > 0)
        return;
    uint8_t *stored = is_window
                          ? p.op.window.fresh + r * p.op.window.item_bytes
                          : dsv4_paged_item(&compression.entries, &p.rows[r], end / ratio - 1);
    rotate_tail(vector, recipe.format, recipe.frequencies, end - ratio, 1);
    round_vector(recipe.format, vector, recipe.format.packed ? stored : nullptr);
    for (size_t c = lane_id(); !recipe.format.packed && c < size; c += WARP)
        reinterpret_cast<float *>(stored)[c] = vector[c];
}

void update_caches(dsv4_backend *backend, dsv4_rows rows, const dsv4_cache_update *op)
{
    size_t items = 0;
    for (size_t i = 0; i < op->compression_count; i++)
        items = dsv4_max(items, 2 * op->compressions[i].entries.ratio);
    launch(cuda_of(backend), cache_vectors, {rows.count, 1 + op->compression_count}, THREADS,
           items * sizeof(dsv4_pooled_item), {*op, rows.at, backend->shape.norm_eps});
}

struct keeping {
    dsv4_ring rings[1 + DSV4_MAX_COMPRESSIONS];
    const dsv4_row *rows;
};

KERNEL(THREADS) keep_items(PARAMETERS keeping p)
{
    const dsv4_ring &ring = p.rings[blockIdx.y];
    const dsv4_row row = p.rows[blockIdx.x];
    if (size_t(row.later) >= ring.capacity)
        return;
    const uint8_t *from = ring.fresh + blockIdx.x * ring.item_bytes;
    uint8_t *to = dsv4_ring_kept(&ring, size_t(row.slot), size_t(row.position));
    for (size_t at = size_t(4) * threadIdx.x; at < ring.item_bytes; at += size_t(4) * THREADS)
        *reinterpret_cast<uint32_t *>(to + at) = load_as<uint32_t>(from + at);
}

void keep(dsv4_backend *backend, dsv4_rows rows, const dsv4_cache_update *op)
{
    keeping p = {{op->window}, rows.at};
    for (size_t i = 0; i < op->compression_count; i++)
        p.rings[1 + i] = op->compressions[i].pending;
    launch(cuda_of(backend), keep_items, {rows.count, 1 + op->compression_count}, THREADS, 0, p);
}

} // namespace

void dsv4_cuda_install_caches(dsv4_cuda *cuda)
{
    cuda->base.ops.update_caches = update_caches;
    cuda->base.ops.keep = keep;
}
