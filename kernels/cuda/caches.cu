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

/* The grid is rows by tasks: each compression, then the window if there is one. */
KERNEL(THREADS) cache_vectors(PARAMETERS updating p)
{
    __shared__ float vector[MAX_HEAD_SIZE];
    const size_t r = blockIdx.x;
    const bool is_window = blockIdx.y == p.op.compression_count;
    const dsv4_compression &compression = p.op.compressions[is_window ? 0 : blockIdx.y];
    const dsv4_cache_recipe &recipe = is_window ? p.op.recipe : compression.recipe;
    const size_t size = recipe.format.size, ratio = is_window ? 1 : compression.entries.ratio;
    const size_t end = size_t(p.rows[r].position) + 1;
    const float *given = is_window ? p.op.vectors : compression.pooled;
    float *normed = is_window ? nullptr : compression.normed;
    if (end % ratio != 0) {
        for (size_t c = threadIdx.x; normed && c < size; c += THREADS)
            normed[r * size + c] = 0;
        return;
    }

    auto *items = reinterpret_cast<dsv4_pooled_item *>(dynamic_shared());
    const int span = given ? 0 : int(dsv4_pooled_span(&compression, &p.rows[r]));
    for (int i = thread_id(); i < span; i += THREADS)
        items[i] = dsv4_pooled(&compression, p.rows, r, size_t(span - 1) - i);
    __syncthreads();
    for (size_t c = threadIdx.x; c < size; c += THREADS)
        vector[c] = given ? given[r * size + c] : pool_channel(items, span, c);
    normalise_vector(vector, recipe.norm, int(size), p.eps);
    for (size_t c = threadIdx.x; normed && c < size; c += THREADS)
        normed[r * size + c] = vector[c];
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
    const size_t tasks = op->compression_count + (op->vectors ? 1 : 0);
    launch(cuda_of(backend), NAMED(cache_vectors), {rows.count, tasks}, THREADS,
           items * sizeof(dsv4_pooled_item), {*op, rows.at, backend->shape.norm_eps});
}

/* By a block. */
DEVICE void copy_item(uint8_t *to, const uint8_t *from, size_t bytes)
{
    for (size_t at = size_t(4) * threadIdx.x; at < bytes; at += size_t(4) * THREADS)
        *reinterpret_cast<uint32_t *>(to + at) = load_as<uint32_t>(from + at);
}

struct keeping {
    dsv4_ring rings[1 + DSV4_MAX_COMPRESSIONS];
    const dsv4_row *rows;
};

KERNEL(THREADS) keep_items(PARAMETERS keeping p)
{
    const dsv4_ring &ring = p.rings[blockIdx.y];
    const dsv4_row row = p.rows[blockIdx.x];
    if (size_t(row.later) < ring.capacity)
        copy_item(dsv4_ring_kept(&ring, size_t(row.slot), size_t(row.position)),
                  ring.fresh + blockIdx.x * ring.item_bytes, ring.item_bytes);
}

void keep(dsv4_backend *backend, dsv4_rows rows, const dsv4_cache_update *op)
{
    keeping p = {{op->window}, rows.at};
    for (size_t i = 0; i < op->compression_count; i++)
        p.rings[1 + i] = op->compressions[i].pending;
    launch(cuda_of(backend), NAMED(keep_items), {rows.count, 1 + op->compression_count}, THREADS, 0,
           p);
}

struct moving {
    dsv4_paged paged;
    const dsv4_row *rows;
    uint8_t *items;
    bool into_pages;
};

KERNEL(THREADS) move_paged_items(PARAMETERS moving p)
{
    const dsv4_row *row = p.rows + blockIdx.x;
    if (!dsv4_finishes_group(&p.paged, row))
        return;
    uint8_t *kept = dsv4_paged_item(&p.paged, row, dsv4_paged_count(&p.paged, row) - 1);
    uint8_t *loose = p.items + blockIdx.x * p.paged.item_bytes;
    copy_item(p.into_pages ? kept : loose, p.into_pages ? loose : kept, p.paged.item_bytes);
}

void move_items(dsv4_backend *backend, dsv4_rows rows, const dsv4_paged *paged,
                dsv4_direction direction, uint8_t *items)
{
    launch(cuda_of(backend), NAMED(move_paged_items), {rows.count}, THREADS, 0,
           {*paged, rows.at, items, direction == DSV4_INTO_PAGES});
}

} // namespace

void dsv4_cuda_install_caches(dsv4_cuda *cuda)
{
    cuda->base.ops.update_caches = update_caches;
    cuda->base.ops.keep = keep;
    cuda->base.ops.move_items = move_items;
}
