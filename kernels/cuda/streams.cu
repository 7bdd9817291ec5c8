/* Into and out of the residual streams, and norms. All of it is float32. */
#include "kernels/cuda/tiles.cuh"

namespace
{

constexpr int THREADS = 2 * PLAIN_WARPS * WARP; /* for a mixer's two rows of tiles */
constexpr int SLICE_COLS = DSV4_CUDA_SLICE_COLS;
constexpr int SQUARES = DSV4_MIX_SIZE; /* where in a slice's partial sums */
static_assert(THREADS / WARP == PLAIN_TOKENS && SQUARES < WARP);

struct normalising {
    const float *weight;
    float *x;
    int size;
    float eps;
};

KERNEL(THREADS) normalise_rows(PARAMETERS normalising p)
{
    normalise_vector(p.x + size_t(blockIdx.x) * p.size, p.weight, p.size, p.eps);
}

void normalise(dsv4_backend *backend, size_t rows, const float *weight, size_t size, float *x)
{
    launch(cuda_of(backend), NAMED(normalise_rows), {rows}, THREADS, 0,
           {weight, x, int(size), backend->shape.norm_eps});
}

struct mixing_in {
    tiled_matrix fn;
    const quad *grids;
    const float *base, *scale, *norm, *streams;
    float *carried, *mix, *x, *partials;
    unsigned *arrivals;
    int hidden, coefficients, rows, rows_per_block, sinkhorn_iterations;
    float norm_eps, mix_eps;
};

/* This block's slice of fn times the streams, and of their squares. */
DEVICE void sum_slice(const mixing_in &p, int first_row, int rows)
{
    __shared__ float sums[THREADS / WARP][PLAIN_TOKENS][TILE_ROWS];
    const int first = int(blockIdx.y) * SLICE_COLS, end = min(first + SLICE_COLS, p.fn.cols);
    const auto streams_of = [&](int r) { return p.streams + size_t(first_row + r) * p.fn.cols; };
    const int fn_row = warp_id() / PLAIN_WARPS * TILE_ROWS;
    if (fn_row < p.coefficients)
        multiply_plainly(p.fn, fn_row, first / BLOCK_COLS, (end + BLOCK_COLS - 1) / BLOCK_COLS,
                         p.grids, rows, streams_of, sums[warp_id()]);
    __syncthreads();

    const int r = warp_id(), i = lane_id();
    if (r >= rows)
        return;
    float squares = 0, sum = 0;
    for_each_loaded<SLICE_COLS / WARP>(
        first + i, end, WARP, [&](int c) { return streams_of(r)[c]; },
        [&](int, float v) { squares = fmaf(v, v, squares); });
    squares = lanes_sum(squares);
    for (int warp = 0; warp < PLAIN_WARPS && i < p.coefficients; warp++)
        sum += sums[i / TILE_ROWS * PLAIN_WARPS + warp][r][i % TILE_ROWS];
    p.partials[(size_t(first_row + r) * gridDim.y + blockIdx.y) * WARP + i] =
        i == SQUARES ? squares : sum;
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

/* By a warp, with a lane for each coefficient. The first four lanes return `pre`. */
DEVICE float find_coefficients(const mixing_in &p, size_t r)
{
    const int i = lane_id();
    float sum = 0;
    const float *partials = p.partials + r * gridDim.y * WARP;
    for_each_loaded<32>(
        i, int(gridDim.y) * WARP, WARP, [&](int at) { return __ldcg(partials + at); },
        [&](int, float v) { sum += v; });
    sum *= inverse_rms(__shfl_sync(ALL_LANES, sum, SQUARES), size_t(p.fn.cols), p.norm_eps);
    const float raw = i < p.coefficients ? p.scale[min(i / DSV4_STREAMS, 2)] * sum + p.base[i] : 0;
    const float carry =
        p.coefficients == DSV4_MIX_SIZE ? sinkhorn(raw, p.sinkhorn_iterations, p.mix_eps) : 0;
    const float gate = 1 / (1 + expf(-raw));
    if (i < p.coefficients)
        p.mix[r * DSV4_MIX_SIZE + i] = i < DSV4_MIX_POST    ? gate + p.mix_eps
                                       : i < DSV4_MIX_CARRY ? 2 * gate
                                                            : carry;
    return gate + p.mix_eps;
}

/* By a warp: the weights with which row r's streams are summed. */
DEVICE void find_weights(const mixing_in &p, size_t r, float *weights)
{
    const float pre = p.coefficients > 0 ? find_coefficients(p, r) : 0;
    const int i = lane_id();
    if (i >= DSV4_STREAMS)
        return;
    weights[i] = p.carried ? p.carried[r * DSV4_STREAMS + i] : pre;
    if (p.carried && p.coefficients > 0)
        p.carried[r * DSV4_STREAMS + i] = pre;
}

/* A block for each slice of a few rows' streams. The last to finish does the rest for them. */
KERNEL(THREADS) mix_streams_in(PARAMETERS mixing_in p)
{
    __shared__ float weights[PLAIN_TOKENS][DSV4_STREAMS];
    const int first_row = int(blockIdx.x) * p.rows_per_block;
    const int rows = min(p.rows_per_block, p.rows - first_row), hidden = p.hidden;
    if (p.coefficients > 0) {
        sum_slice(p, first_row, rows);
        if (!last_to_arrive(p.arrivals + blockIdx.x, gridDim.y))
            return;
    }
    if (warp_id() < rows)
        find_weights(p, size_t(first_row) + warp_id(), weights[warp_id()]);
    __syncthreads();

    for (int i = 0; i < rows; i++) {
        const size_t r = size_t(first_row) + i;
        const float4 pre = {weights[i][0], weights[i][1], weights[i][2], weights[i][3]};
        const float *s = p.streams + r * DSV4_STREAMS * hidden;
        float *x = p.x + r * hidden;
        for_each_loaded<8>(
            thread_id(), hidden, THREADS,
            [&](int c) {
                return float4{s[c], s[hidden + c], s[2 * hidden + c], s[3 * hidden + c]};
            },
            [&](int c, float4 v) {
                x[c] = fmaf(pre.w, v.w, fmaf(pre.z, v.z, fmaf(pre.y, v.y, pre.x * v.x)));
            });
        if (p.norm)
            normalise_vector(x, p.norm, hidden, p.norm_eps);
    }
}

void mix_in(dsv4_backend *backend, size_t rows, const dsv4_mixer *mixer, const float *streams,
            float *carried, float *mix, float *x)
{
    dsv4_cuda *cuda = cuda_of(backend);
    const dsv4_shape &s = backend->shape;
    const bool has_fn = mixer->fn.rows > 0;
    const size_t slices = has_fn ? dsv4_cuda_mixer_slices(&s) : 1;
    const size_t rows_per_block = has_fn && rows > 2 * PLAIN_TOKENS ? PLAIN_TOKENS : 1;
    launch(cuda, NAMED(mix_streams_in), {dsv4_ceil_div(rows, rows_per_block), slices}, THREADS, 0,
           {tiled(mixer->fn), static_cast<const quad *>(cuda->space.grids), mixer->base,
            mixer->scale, mixer->norm, streams, carried, mix, x, cuda->space.mix_partials,
            cuda->space.arrivals, int(s.hidden), int(mixer->fn.rows), int(rows),
            int(rows_per_block), int(s.sinkhorn_iterations), s.norm_eps, s.mix_eps});
}

struct mixing_out {
    const float *mix, *y;
    float *streams;
    size_t hidden;
};

KERNEL(THREADS) mix_streams_out(PARAMETERS mixing_out p)
{
    const size_t r = blockIdx.x, c = blockIdx.y * THREADS + threadIdx.x;
    if (c >= p.hidden)
        return;
    const float *mix = p.mix + r * DSV4_MIX_SIZE;
    float *streams = p.streams + r * DSV4_STREAMS * p.hidden + c, sums[DSV4_STREAMS];
    UNROLLED
    for (int j = 0; j < DSV4_STREAMS; j++) {
        sums[j] = p.y[r * p.hidden + c] * mix[DSV4_MIX_POST + j];
        UNROLLED
        for (int i = 0; i < DSV4_STREAMS; i++)
            sums[j] =
                fmaf(mix[DSV4_MIX_CARRY + i * DSV4_STREAMS + j], streams[i * p.hidden], sums[j]);
    }
    UNROLLED
    for (int j = 0; j < DSV4_STREAMS; j++)
        streams[j * p.hidden] = sums[j];
}

void mix_out(dsv4_backend *backend, size_t rows, const float *mix, const float *y, float *streams)
{
    const size_t hidden = backend->shape.hidden;
    launch(cuda_of(backend), NAMED(mix_streams_out), {rows, dsv4_ceil_div(hidden, THREADS)},
           THREADS, 0, {mix, y, streams, hidden});
}

struct tapping {
    const float *streams;
    float *out;
    size_t hidden, stride;
};

KERNEL(THREADS) tap_streams(PARAMETERS tapping p)
{
    const size_t r = blockIdx.x, c = blockIdx.y * THREADS + threadIdx.x;
    if (c < p.hidden)
        p.out[r * p.stride + c] =
            dsv4_mean_of_streams(p.streams + r * DSV4_STREAMS * p.hidden + c, p.hidden);
}

void tap(dsv4_backend *backend, size_t rows, const float *streams, float *out, size_t stride)
{
    const size_t hidden = backend->shape.hidden;
    launch(cuda_of(backend), NAMED(tap_streams), {rows, dsv4_ceil_div(hidden, THREADS)}, THREADS, 0,
           {streams, out, hidden, stride});
}

struct engram_gating {
    const float *gate, *engram_kv;
    float *streams;
    int hidden;
    float eps;
};

/* A block for each stream of each row. */
KERNEL(THREADS) gate_values(PARAMETERS engram_gating p)
{
    const size_t r = blockIdx.x, i = blockIdx.y, hidden = size_t(p.hidden);
    const float *engram_kv = p.engram_kv + r * (DSV4_STREAMS + 1) * hidden;
    const float *key = engram_kv + i * hidden, *value = engram_kv + DSV4_STREAMS * hidden;
    const float *gate = p.gate + i * hidden;
    float *stream = p.streams + (r * DSV4_STREAMS + i) * hidden;
    float sum = 0, stream_squares = 0, key_squares = 0;
    for_each_loaded<8>(
        thread_id(), p.hidden, THREADS,
        [&](int c) {
            return float3{stream[c], key[c], gate[c]};
        },
        [&](int, float3 v) {
            stream_squares = fmaf(v.x, v.x, stream_squares);
            key_squares = fmaf(v.y, v.y, key_squares);
            sum = fmaf(v.x * v.z, v.y, sum);
        });
    const float stream_scale = inverse_rms(block_sum(stream_squares), hidden, p.eps);
    const float key_scale = inverse_rms(block_sum(key_squares), hidden, p.eps);
    const float agreement = block_sum(sum) * stream_scale * key_scale / sqrtf(float(hidden));
    const float share = 1 / (1 + expf(-dsv4_signed_root(agreement)));
    for_each_loaded<8>(
        thread_id(), p.hidden, THREADS,
        [&](int c) {
            return float2{stream[c], value[c]};
        },
        [&](int c, float2 v) { stream[c] = fmaf(share, v.y, v.x); });
}

void engram_gate(dsv4_backend *backend, size_t rows, const float *gate, const float *engram_kv,
                 float *streams)
{
    launch(cuda_of(backend), NAMED(gate_values), {rows, DSV4_STREAMS}, THREADS, 0,
           {gate, engram_kv, streams, int(backend->shape.hidden), backend->shape.norm_eps});
}

} // namespace

void dsv4_cuda_install_streams(dsv4_cuda *cuda)
{
    dsv4_ops &ops = cuda->base.ops;
    ops.normalise = normalise;
    ops.mix_in = mix_in;
    ops.mix_out = mix_out;
    ops.tap = tap;
    ops.engram_gate = engram_gate;
}
