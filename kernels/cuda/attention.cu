/* Attention in plain float32. A block gathers a chunk of a row's vectors into shared memory, once
 * for all heads. Chunk i belongs to part i % PARTS, and a second kernel joins the parts. */
#include "kernels/cuda/attention.cuh"

namespace
{

constexpr int CHUNK = WARP, THREADS = 256, JOIN_THREADS = 128;

/* By a warp: a lane for each vector, and then for each column. */
DEVICE void attend_plainly(const attending &p, int h, const float *vectors, int count,
                           bool is_first, float *query)
{
    __shared__ float all_shares[THREADS];
    const int size = int(p.shape.head_size), stride = size | 1;
    float squares = 0, dot = 0, *shares = all_shares + warp_id() * WARP;
    for (int c = lane_id(); c < size; c += WARP) {
        query[c] = p.head(h)[c];
        squares = fmaf(query[c], query[c], squares);
    }
    const float scale = p.logit_scale(lanes_sum(squares));
    rotate_tail(query, p.op.window_format, p.op.frequencies, size_t(p.rows[p.row()].position), 1);
    for (int c = 0; c < size && lane_id() < count; c++)
        dot = fmaf(query[c], vectors[lane_id() * stride + c], dot);

    const size_t slot = p.slot(blockIdx.y, h);
    const float2 old = is_first ? float2{-INFINITY, 0} : p.totals[slot];
    const float logit = lane_id() < count ? dot * scale : -INFINITY;
    const float top = fmaxf(old.x, lanes_max(logit)), fade = expf(old.x - top);
    shares[lane_id()] = expf(logit - top);
    const float total = fmaf(old.y, fade, lanes_sum(shares[lane_id()]));
    __syncwarp();
    if (lane_id() == 0)
        p.totals[slot] = {top, total};
    float *output = p.outputs + slot * size;
    for (int c = lane_id(); c < size; c += WARP) {
        float sum = is_first ? 0 : output[c] * fade;
        for (int i = 0; i < count; i++)
            sum = fmaf(shares[i], vectors[i * stride + c], sum);
        output[c] = sum;
    }
}

size_t plain_shared_bytes(size_t size)
{
    return (CHUNK + THREADS / WARP) * (size | 1) * sizeof(float);
}

/* The grid's y is the part. */
KERNEL(THREADS) plain_attention(PARAMETERS attending p)
{
    await_previous();
    const int size = int(p.shape.head_size), stride = size | 1;
    float *vectors = reinterpret_cast<float *>(dynamic_shared());
    const dsv4_attended attended = p.attended();
    const int total = int(attended.total), start = int(blockIdx.y) * CHUNK;
    for (int first = start; first < total; first += PARTS * CHUNK) {
        const int count = min(CHUNK, total - first);
        for (int i = warp_id(); i < count; i += THREADS / WARP) {
            const size_t index = size_t(first) + i;
            const dsv4_cache_format &format = *dsv4_attended_format(&p.op, attended, index);
            const uint8_t *item =
                dsv4_attended_item(&p.shape, &p.op, p.rows, p.row(), attended, index);
            for (int c = lane_id(); c < size; c += WARP)
                vectors[i * stride + c] = dsv4_cache_value(&format, item, size_t(c));
        }
        __syncthreads();
        for (int h = warp_id(); h < int(p.shape.heads); h += THREADS / WARP)
            attend_plainly(p, h, vectors, count, first == start,
                           vectors + (CHUNK + warp_id()) * stride);
        __syncthreads();
    }
}

/* A block for each head of each row. */
KERNEL(JOIN_THREADS) join_parts(PARAMETERS attending p)
{
    __shared__ float vector[MAX_HEAD_SIZE];
    await_previous();
    const int h = int(blockIdx.y), size = int(p.shape.head_size);
    const unsigned parts = unsigned(min(PARTS, ceil_div(int(p.attended().total), CHUNK)));
    const float2 mine =
        unsigned(lane_id()) < parts ? p.totals[p.slot(lane_id(), h)] : float2{-INFINITY, 0};
    const float top = fmaxf(lanes_max(mine.x), p.op.sink[h]), fade = expf(mine.x - top);
    /* The sink takes a share but brings no value. */
    const float weight = fade / (lanes_sum(mine.y * fade) + expf(p.op.sink[h] - top));

    __shared__ float weights[WARP];
    if (warp_id() == 0)
        weights[lane_id()] = weight;
    __syncthreads();
    for (int c = thread_id(); c < size; c += JOIN_THREADS) {
        float sum = 0;
        UNROLLED
        for (unsigned part = 0; part < PARTS; part++)
            if (part < parts)
                sum = fmaf(weights[part], p.outputs[p.slot(part, h) * size + c], sum);
        vector[c] = sum;
    }
    __syncthreads();
    if (warp_id() == 0)
        rotate_tail(vector, p.op.window_format, p.op.frequencies, size_t(p.rows[p.row()].position),
                    -1);
    __syncthreads();
    for (int c = thread_id(); c < size; c += JOIN_THREADS)
        p.head(h)[c] = vector[c];
}

void attend(dsv4_backend *backend, dsv4_rows rows, const dsv4_attention *op)
{
    dsv4_cuda *cuda = cuda_of(backend);
    dsv4_shape s = backend->shape;
    s.heads = op->head_count;
    attending p = {*op,
                   s,
                   rows.at,
                   0,
                   cuda->space.part_outputs,
                   reinterpret_cast<float2 *>(cuda->space.part_totals),
                   cuda->space.arrivals};
    if (cuda->tensor_cores && op->window_format.packed && s.head_size % 16 == 0 &&
        s.rope_size % 8 == 0)
        return attend_on_tensor_cores(cuda, p, rows.count);

    const size_t most = most_attended(p, rows.count);
    const size_t parts = most > 0 ? dsv4_min(PARTS, dsv4_ceil_div(most, CHUNK)) : PARTS;
    for (; p.first_row < rows.count; p.first_row += ROW_BATCH) {
        const size_t batch = dsv4_min(ROW_BATCH, rows.count - p.first_row);
        launch(cuda, NAMED(plain_attention), {batch, parts}, THREADS,
               plain_shared_bytes(s.head_size), p);
        launch(cuda, NAMED(join_parts), {batch, s.heads}, JOIN_THREADS, 0, p);
    }
}

} // namespace

void dsv4_cuda_install_attention(dsv4_cuda *cuda)
{
    cuda->base.ops.attend = attend;
}
