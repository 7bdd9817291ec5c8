/* Attention. A block gathers a chunk of a row's vectors into shared memory, once for all heads.
 *
 * Chunk i belongs to part i % PARTS, whatever the size of the step. A part keeps, for each head,
 * its greatest logit, and the sums of shares and of vectors relative to that. A second kernel
 * joins the parts in order. */
#include "kernels/cuda/vectors.cuh"

namespace
{

constexpr int PARTS = DSV4_CUDA_PARTS;
constexpr int TENSOR_CHUNK = 64, TENSOR_THREADS = 128, TILE_HEADS = 16;
constexpr int PLAIN_CHUNK = WARP, PLAIN_THREADS = 256;
constexpr int JOIN_THREADS = 128;

/* The grid's y is the row of the batch. */
struct attending {
    dsv4_attention op;
    dsv4_shape shape;
    const dsv4_row *rows;
    size_t first_row;
    int chunk;
    float *outputs;
    float2 *totals; /* greatest logit, sum of shares */

    METHOD size_t row() const
    {
        return first_row + blockIdx.y;
    }

    METHOD dsv4_attended attended() const
    {
        return dsv4_attended_by(&shape, &op, &rows[row()]);
    }

    METHOD float *head(int h) const
    {
        return op.heads + (row() * shape.heads + h) * shape.head_size;
    }

    /* Indexes `totals`, and the vectors of `outputs`. */
    METHOD size_t slot(unsigned part, int h) const
    {
        return (size_t(blockIdx.y) * PARTS + part) * shape.heads + h;
    }

    /* What turns a raw query's dot products into logits. */
    METHOD float logit_scale(float squares) const
    {
        return (op.plain_queries ? 1 : inverse_rms(squares, shape.head_size, shape.norm_eps)) /
               sqrtf(float(shape.head_size));
    }
};

struct chunk_items {
    const uint8_t *const *at;
    int count, in_window; /* the window's come first */
};

/* Calls add_chunk(items, is_first) for each chunk of this block's part. */
template <int CHUNK, typename Add> DEVICE void for_each_chunk(const attending &p, Add add_chunk)
{
    __shared__ const uint8_t *items[CHUNK];
    const dsv4_attended attended = p.attended();
    const int total = int(attended.total), start = int(blockIdx.x) * CHUNK;
    for (int first = start; first < total; first += PARTS * CHUNK) {
        const int count = min(CHUNK, total - first);
        if (thread_id() < count)
            items[thread_id()] = dsv4_attended_item(&p.shape, &p.op, p.rows, p.row(), attended,
                                                    size_t(first) + thread_id());
        __syncthreads();
        const int in_window = min(max(int(attended.in_window) - first, 0), count);
        add_chunk(chunk_items{items, count, in_window}, first == start);
        __syncthreads();
    }
}

/* ---- plain ---- */

/* By a warp: a lane for each vector, and then for each column. */
DEVICE void attend_plainly(const attending &p, int h, const float *vectors, int count,
                           bool is_first, float *query)
{
    __shared__ float all_shares[PLAIN_THREADS];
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

    const size_t slot = p.slot(blockIdx.x, h);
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
    return (PLAIN_CHUNK + PLAIN_THREADS / WARP) * (size | 1) * sizeof(float);
}

KERNEL(PLAIN_THREADS) plain_attention(PARAMETERS attending p)
{
    const int size = int(p.shape.head_size), stride = size | 1;
    float *vectors = reinterpret_cast<float *>(dynamic_shared());
    for_each_chunk<PLAIN_CHUNK>(p, [&](const chunk_items &items, bool is_first) {
        for (int i = warp_id(); i < items.count; i += PLAIN_THREADS / WARP) {
            const dsv4_cache_format &format =
                i < items.in_window ? p.op.window_format : p.op.entry_format;
            for (int c = lane_id(); c < size; c += WARP)
                vectors[i * stride + c] = dsv4_cache_value(&format, items.at[i], size_t(c));
        }
        __syncthreads();
        for (int h = warp_id(); h < int(p.shape.heads); h += PLAIN_THREADS / WARP)
            attend_plainly(p, h, vectors, items.count, is_first,
                           vectors + (PLAIN_CHUNK + warp_id()) * stride);
    });
}

/* ---- tensor cores ----
 * Cached values are exact in BF16; queries and shares are rounded to it. In shared memory each 16
 * columns are their quads' first pairs and then their second, so that load_matrices gives quads. */

/* The padding spreads a matrix's rows over the banks. */
DSV4_INLINE size_t vector_stride(size_t size)
{
    return 2 * size + 16;
}

DEVICE quad quad_from_bf16(uint2 four)
{
    return {__byte_perm(four.x, four.y, 0x5410), __byte_perm(four.x, four.y, 0x7632)};
}

/* How a lane loads the 8 columns from c of a packed vector, and makes two quads of them. */
struct fp8_columns {
    uint2 low, high; /* the codes and their scale, or BF16 from the tail */

    DEVICE bool is_tail(const dsv4_cache_format &format, int c)
    {
        return c >= int(dsv4_cache_coded(&format));
    }

    DEVICE fp8_columns load(const dsv4_cache_format &format, const uint8_t *item, int c,
                            int scale_at)
    {
        const int at = is_tail(format, c) ? 2 * c - int(dsv4_cache_coded(&format)) : c;
        fp8_columns out; /* nvcc 13.0 crashes if these are in braces */
        out.low = load_as<uint2>(item + at);
        out.high = is_tail(format, c) ? load_as<uint2>(item + at + 8) : uint2{item[scale_at], 0};
        return out;
    }

    METHOD quad decode(const dsv4_cache_format &format, int c, int half) const
    {
        if (is_tail(format, c))
            return quad_from_bf16(half ? high : low);
        const quad q = quad_from_e4m3(half ? low.y : low.x);
        return {scale_pair(q.x, high.x), scale_pair(q.y, high.x)};
    }
};

/* A code has 2 significant bits and a scale at most 4, so BF16 holds their product. */
struct fp4_columns {
    uint32_t codes, scale_code;

    DEVICE fp4_columns load(const dsv4_cache_format &, const uint8_t *item, int c, int scale_at)
    {
        return {load_as<uint32_t>(item + c / 2), item[scale_at]};
    }

    METHOD quad decode(const dsv4_cache_format &format, int, int half) const
    {
        const float scale = dsv4_cache_scale(&format, uint8_t(scale_code));
        const uint32_t scales = round_pair(scale, scale);
        const uint32_t bytes = __byte_perm(codes, 0, half ? 0x4342 : 0x4140);
        return {fma_pair(pair_from_nibbles(bytes), scales, PAIR_SIGNS),
                fma_pair(pair_from_nibbles(bytes >> 4), scales, PAIR_SIGNS)};
    }
};

/* Fills the chunk's rows [begin, end), which are of one format. Each lane takes 8 columns of
 * several vectors, so that many loads are under way at once. Spare rows repeat the last, and get no
 * share. */
template <typename Columns>
DEVICE void gather_rows(const dsv4_cache_format format, const chunk_items &items, int begin,
                        int end)
{
    constexpr int TOGETHER = TENSOR_CHUNK / (TENSOR_THREADS / WARP);
    const int first = warp_id() * TOGETHER, stride = int(vector_stride(format.size));
    const int last = min(end, items.count) - 1;
    if (max(first, begin) >= min(first + TOGETHER, end))
        return;
    for (int c = 8 * lane_id(); c < int(format.size); c += 8 * WARP) {
        const int scale_at =
            int(dsv4_cache_scales_at(&format)) + (c >> dsv4_cache_run_bits(&format));
        Columns held[TOGETHER];
        UNROLLED
        for (int i = 0; i < TOGETHER; i++)
            held[i] =
                Columns::load(format, items.at[min(max(first + i, begin), last)], c, scale_at);
        UNROLLED
        for (int i = 0; i < TOGETHER; i++) {
            const quad a = held[i].decode(format, c, 0), b = held[i].decode(format, c, 1);
            uint2 *to = reinterpret_cast<uint2 *>(dynamic_shared() + (first + i) * stride +
                                                  c / 16 * 32 + c % 16);
            if (first + i >= begin && first + i < end) {
                to[0] = {a.x, b.x};
                to[2] = {a.y, b.y};
            }
        }
    }
}

DEVICE void gather_chunk(const dsv4_attention &op, const chunk_items &items)
{
    const int border = items.in_window < items.count ? items.in_window : TENSOR_CHUNK;
#pragma unroll 1
    for (int entries = 0; entries < 2; entries++) {
        const dsv4_cache_format &format = entries ? op.entry_format : op.window_format;
        const int begin = entries ? border : 0, end = entries ? TENSOR_CHUNK : border;
        if (dsv4_cache_is_fp8(&format))
            gather_rows<fp8_columns>(format, items, begin, end);
        else
            gather_rows<fp4_columns>(format, items, begin, end);
    }
}

/* A warp's 16 heads. A lane has two of them, and of each 8 vectors or columns it has two. */
struct head_tile {
    const attending &p;
    int heads[2];                      /* beyond the last they repeat it */
    float shares[TENSOR_CHUNK / 8][4]; /* first the logits */
    float fades[2];

    METHOD void find_logits(const float2 *turns)
    {
        const int size = int(p.shape.head_size), coded = size - int(p.shape.rope_size);
        const int stride = int(vector_stride(p.shape.head_size)), lane = lane_id();
        const uint8_t *keys =
            dynamic_shared() + (lane / 16 * 8 + lane % 8) * stride + lane / 8 % 2 * 16;
        float squares[2] = {};
#pragma unroll 8
        for (int first = 0; first < size; first += 16) {
            const int c = first + 4 * (lane % 4);
            quad queries[2];
            UNROLLED
            for (int half = 0; half < 2; half++) {
                float4 q = __ldg(reinterpret_cast<const float4 *>(p.head(heads[half]) + c));
                squares[half] += fmaf(q.x, q.x, q.y * q.y) + fmaf(q.z, q.z, q.w * q.w);
                if (c >= coded) {
                    rotate_pair(turns[(c - coded) / 2], q.x, q.y);
                    rotate_pair(turns[(c - coded) / 2 + 1], q.z, q.w);
                }
                queries[half] = round_quad(q);
            }
            UNROLLED
            for (int n = 0; n < TENSOR_CHUNK / 8; n += 2) {
                const uint4 k = load_matrices(keys + 8 * n * stride + 2 * first);
                mma_quads(shares[n], queries[0], queries[1], {k.x, k.y});
                mma_quads(shares[n + 1], queries[0], queries[1], {k.z, k.w});
            }
        }
        UNROLLED
        for (int half = 0; half < 2; half++) {
            const float scale = p.logit_scale(lanes_sum<4>(squares[half]));
            UNROLLED
            for (int i = 0; i < TENSOR_CHUNK / 4; i++)
                shares[i / 2][2 * half + i % 2] *= scale;
        }
    }

    METHOD void soften(int half, int count, bool is_first, bool is_real)
    {
        float2 &totals = p.totals[p.slot(blockIdx.x, heads[half])];
        const float2 old = is_first || !is_real ? float2{-INFINITY, 0} : totals;
        float top = old.x, total = 0;
        UNROLLED
        for (int i = 0; i < TENSOR_CHUNK / 4; i++) {
            float &logit = shares[i / 2][2 * half + i % 2];
            logit = i / 2 * 8 + 2 * (lane_id() % 4) + i % 2 < count ? logit : -INFINITY;
            top = fmaxf(top, logit);
        }
        top = lanes_max<4>(top);
        UNROLLED
        for (int i = 0; i < TENSOR_CHUNK / 4; i++) {
            float &share = shares[i / 2][2 * half + i % 2];
            share = first_of(round_pair(expf(share - top), 0));
            total += share;
        }
        fades[half] = expf(old.x - top);
        total = fmaf(old.y, fades[half], lanes_sum<4>(total));
        if (is_real && lane_id() % 4 == 0)
            totals = {top, total};
    }

    METHOD void add_vectors(bool is_first, int real_halves) const
    {
        uint32_t weights[TENSOR_CHUNK / 16][4];
        UNROLLED
        for (int i = 0; i < TENSOR_CHUNK / 4; i++)
            weights[i / 4][i % 4] =
                round_pair(shares[i / 2][i % 2 * 2], shares[i / 2][i % 2 * 2 + 1]);
        const int size = int(p.shape.head_size), stride = int(vector_stride(p.shape.head_size));
        const uint8_t *values = dynamic_shared() + lane_id() % 16 * stride + lane_id() / 16 * 16;
        const auto output = [&](int half, int first) {
            return reinterpret_cast<float4 *>(p.outputs + p.slot(blockIdx.x, heads[half]) * size +
                                              first + 4 * (lane_id() % 4));
        };
        struct earlier_sums {
            float4 of[2];
        };
        const auto earlier = [&](int first) {
            return is_first ? earlier_sums{} : earlier_sums{{*output(0, first), *output(1, first)}};
        };
        for_each_loaded<4>(0, size, 16, earlier, [&](int first, const earlier_sums &sums) INLINED {
            float even[4] = {}, odd[4] = {};
            UNROLLED
            for (int k = 0; k < TENSOR_CHUNK / 16; k++) {
                const uint4 v = load_matrices_transposed(values + 16 * k * stride + 2 * first);
                mma(even, weights[k], {v.x, v.y});
                mma(odd, weights[k], {v.z, v.w});
            }
            UNROLLED
            for (int half = 0; half < 2; half++) {
                if (half >= real_halves)
                    continue;
                const float4 old = sums.of[half];
                const float fade = fades[half];
                *output(half, first) = {
                    fmaf(old.x, fade, even[2 * half]), fmaf(old.y, fade, odd[2 * half]),
                    fmaf(old.z, fade, even[2 * half + 1]), fmaf(old.w, fade, odd[2 * half + 1])};
            }
        });
    }
};

KERNEL(TENSOR_THREADS) tensor_attention(PARAMETERS attending p)
{
    __shared__ float2 turns[MAX_HEAD_SIZE / 2];
    const int heads = int(p.shape.heads);
    for_each_chunk<TENSOR_CHUNK>(p, [&](const chunk_items &items, bool is_first) INLINED {
        gather_chunk(p.op, items);
        for (size_t i = threadIdx.x; is_first && i < p.shape.rope_size / 2; i += TENSOR_THREADS)
            turns[i] = turn_at(p.op.frequencies[i], size_t(p.rows[p.row()].position));
        __syncthreads();
        for (int first = warp_id() * TILE_HEADS; first < heads;
             first += TENSOR_THREADS / WARP * TILE_HEADS) {
            const int h = first + lane_id() / 4;
            head_tile tile = {p, {min(h, heads - 1), min(h + 8, heads - 1)}};
            tile.find_logits(turns);
            tile.soften(0, items.count, is_first, h < heads);
            tile.soften(1, items.count, is_first, h + 8 < heads);
            tile.add_vectors(is_first, (h < heads) + (h + 8 < heads));
        }
    });
}

/* A block for each head of each row. */
KERNEL(JOIN_THREADS) join_parts(PARAMETERS attending p)
{
    __shared__ float vector[MAX_HEAD_SIZE];
    const int h = int(blockIdx.x), size = int(p.shape.head_size);
    const unsigned parts = unsigned(min(PARTS, (int(p.attended().total) + p.chunk - 1) / p.chunk));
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
    const dsv4_shape &s = backend->shape;
    const bool tensor = cuda->tensor_cores && op->window_format.packed && s.head_size % 16 == 0 &&
                        s.rope_size % 8 == 0;
    const int chunk = tensor ? TENSOR_CHUNK : PLAIN_CHUNK;
    const bool bounded = op->topk_indices || op->entries.ratio == 0;
    const size_t most =
        s.window + (op->topk_indices ? s.index_topk : 0) + (op->whole_segment ? rows.count : 0);
    const size_t parts = bounded ? dsv4_min(PARTS, dsv4_ceil_div(most, chunk)) : PARTS;

    attending p = {*op,
                   s,
                   rows.at,
                   0,
                   chunk,
                   cuda->space.part_outputs,
                   reinterpret_cast<float2 *>(cuda->space.part_totals)};
    for (; p.first_row < rows.count; p.first_row += ROW_BATCH) {
        const size_t batch = dsv4_min(ROW_BATCH, rows.count - p.first_row);
        if (tensor)
            launch(cuda, NAMED(tensor_attention), {parts, batch}, TENSOR_THREADS,
                   TENSOR_CHUNK * vector_stride(s.head_size), p);
        else
            launch(cuda, NAMED(plain_attention), {parts, batch}, PLAIN_THREADS,
                   plain_shared_bytes(s.head_size), p);
        launch(cuda, NAMED(join_parts), {s.heads, batch}, JOIN_THREADS, 0, p);
    }
}

} // namespace

void dsv4_cuda_install_attention(dsv4_cuda *cuda)
{
    cuda->base.ops.attend = attend;
}
