/* Out of one sublayer and into the next, through the residual streams. All of it is float32. */
#include "kernels/cuda/tiles.cuh"

namespace
{

constexpr int THREADS = 2 * DSV4_STREAMS * WARP; /* for a mixer's two rows of tiles */
constexpr int SLICE_COLS = DSV4_CUDA_SLICE_COLS;
constexpr int SQUARES = DSV4_MIX_SIZE; /* where in a slice's partial sums */
static_assert(THREADS / WARP == PLAIN_TOKENS && SQUARES < WARP);

struct sublayer_end {
    dsv4_sublayer_end op;
    const float *expert_outputs;
    size_t hidden;
};

/* Column c of a row's four streams. */
struct column {
    float of[DSV4_STREAMS];
};

DEVICE column load_column(const float *streams, size_t hidden, size_t r, size_t c)
{
    const float *s = streams + r * DSV4_STREAMS * hidden + c;
    return {{s[0], s[hidden], s[2 * hidden], s[3 * hidden]}};
}

DEVICE float sum_experts(const sublayer_end &p, size_t r, size_t c)
{
    const size_t active = p.op.active_experts;
    const float *outputs = p.expert_outputs + r * (active + 1) * p.hidden + c;
    float sum = outputs[active * p.hidden];
    for_each_loaded<8>(
        0, int(active), 1,
        [&](int i) {
            return float2{p.op.expert_weights[r * active + i], outputs[i * p.hidden]};
        },
        [&](int, float2 v) { sum = fmaf(v.x, v.y, sum); });
    p.op.expert_sum[r * p.hidden + c] = sum;
    return sum;
}

/* Writes the new column, and returns it. */
DEVICE column mix_out_column(const sublayer_end &p, size_t r, size_t c)
{
    const column old = load_column(p.op.streams, p.hidden, r, c);
    const float y = p.op.expert_sum ? sum_experts(p, r, c) : p.op.y[r * p.hidden + c];
    const float *mix = p.op.mix + r * DSV4_MIX_SIZE;
    column out;
    UNROLLED
    for (int j = 0; j < DSV4_STREAMS; j++) {
        out.of[j] = y * mix[DSV4_MIX_POST + j];
        UNROLLED
        for (int i = 0; i < DSV4_STREAMS; i++)
            out.of[j] = fmaf(mix[DSV4_MIX_CARRY + i * DSV4_STREAMS + j], old.of[i], out.of[j]);
    }
    UNROLLED
    for (int j = 0; j < DSV4_STREAMS; j++)
        p.op.streams[(r * DSV4_STREAMS + j) * p.hidden + c] = out.of[j];
    return out;
}

KERNEL(THREADS) end_sublayer(PARAMETERS sublayer_end p)
{
    await_previous();
    const size_t c = blockIdx.y * THREADS + threadIdx.x;
    if (c < p.hidden && p.op.streams)
        mix_out_column(p, blockIdx.x, c);
    else if (c < p.hidden)
        sum_experts(p, blockIdx.x, c);
}

struct mixing_in {
    sublayer_end before;
    tiled_matrix fn;
    const quad *grids;
    const float *base, *scale, *norm, *streams;
    float *carried, *mix, *x, *partials;
    unsigned *arrivals;
    int hidden, coefficients, rows, rows_per_block;
    float norm_eps, mix_eps;
};

/* A slice is the same columns of all four streams, so that its block can end the sublayer before.
 */
using slice_values = column[PLAIN_TOKENS][SLICE_COLS];

DEVICE void load_slice(const mixing_in &p, int first_row, int rows, slice_values &values)
{
    for (int i = thread_id(); i < rows * SLICE_COLS; i += THREADS) {
        const size_t r = size_t(first_row) + i / SLICE_COLS;
        const size_t c = blockIdx.y * SLICE_COLS + i % SLICE_COLS, hidden = size_t(p.hidden);
        values[i / SLICE_COLS][i % SLICE_COLS] = c >= hidden ? column{}
                                                 : p.before.op.rows > 0
                                                     ? mix_out_column(p.before, r, c)
                                                     : load_column(p.streams, hidden, r, c);
    }
    __syncthreads();
}

/* This block's slice of fn times the streams, and of their squares. */
DEVICE void sum_slice(const mixing_in &p, int first_row, int rows)
{
    __shared__ slice_values values;
    __shared__ float sums[THREADS / WARP][PLAIN_TOKENS][TILE_ROWS];
    const int stream = warp_id() % DSV4_STREAMS, fn_row = warp_id() / DSV4_STREAMS * TILE_ROWS;
    const int first = stream * p.hidden + int(blockIdx.y) * SLICE_COLS;
    const int end = min(first + SLICE_COLS, (stream + 1) * p.hidden);
    const tile_size tile = tile_size_of(p.fn);
    if (fn_row < p.coefficients) {
        const int skipped = fn_row / TILE_ROWS * ceil_div(p.fn.cols, tile.cols) + first / tile.cols;
        prefetch_bytes(p.fn.tiles + size_t(skipped) * size_t(tile.bytes),
                       (ceil_div(end, tile.cols) - first / tile.cols) * tile.bytes);
    }
    await_previous();
    load_slice(p, first_row, rows, values);
    const auto input = [&](int r, int col) {
        return col >= first && col < end ? values[r][col - first].of[stream] : 0;
    };
    if (fn_row < p.coefficients)
        multiply_plainly(p.fn, fn_row, {first / BLOCK_COLS, ceil_div(end, BLOCK_COLS), 1}, p.grids,
                         rows, input, sums[warp_id()]);
    __syncthreads();

    const int r = warp_id(), i = lane_id();
    if (r >= rows)
        return;
    float squares = 0, sum = 0;
    for (int c = i; c < SLICE_COLS; c += WARP)
        for (const float v : values[r][c].of)
            squares = fmaf(v, v, squares);
    squares = lanes_sum(squares);
    for (int warp = 0; warp < DSV4_STREAMS && i < p.coefficients; warp++)
        sum += sums[i / TILE_ROWS * DSV4_STREAMS + warp][r][i % TILE_ROWS];
    p.partials[(size_t(first_row + r) * gridDim.y + blockIdx.y) * WARP + i] =
        i == SQUARES ? squares : sum;
}

/* By a warp, with a lane for each coefficient. The first four lanes return `pre`. The carry matrix
 * is left as logits, for a side task. */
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
    const float gate = 1 / (1 + expf(-raw));
    if (i < p.coefficients)
        p.mix[r * DSV4_MIX_SIZE + i] = i < DSV4_MIX_POST    ? gate + p.mix_eps
                                       : i < DSV4_MIX_CARRY ? 2 * gate
                                                            : raw;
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
PACKED_KERNEL(THREADS, 2) mix_streams(PARAMETERS mixing_in p)
{
    __shared__ float weights[PLAIN_TOKENS][DSV4_STREAMS];
    const int first_row = int(blockIdx.x) * p.rows_per_block;
    const int rows = min(p.rows_per_block, p.rows - first_row), hidden = p.hidden;
    if (p.coefficients > 0) {
        sum_slice(p, first_row, rows);
        if (!last_to_arrive(p.arrivals + blockIdx.x, gridDim.y))
            return;
    } else {
        await_previous();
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

} // namespace

void dsv4_cuda_end_sublayer(dsv4_cuda *cuda, const dsv4_sublayer_end *end)
{
    const size_t hidden = cuda->base.shape.hidden;
    launch(cuda, NAMED(end_sublayer), {end->rows, dsv4_ceil_div(hidden, THREADS)}, THREADS, 0,
           {*end, cuda->space.expert_outputs, hidden});
}

void dsv4_cuda_mix_in(dsv4_cuda *cuda, size_t rows, const dsv4_sublayer_end *before,
                      const dsv4_mixer *mixer, const float *streams, float *carried, float *mix,
                      float *x)
{
    const dsv4_shape &s = cuda->base.shape;
    const bool has_fn = mixer->fn.rows > 0;
    const size_t slices = has_fn ? dsv4_cuda_mixer_slices(&s) : 1;
    const size_t rows_per_block = has_fn && rows > 2 * size_t(PLAIN_TOKENS) ? PLAIN_TOKENS : 1;
    launch(cuda, NAMED(mix_streams), {dsv4_ceil_div(rows, rows_per_block), slices}, THREADS, 0,
           {{*before, cuda->space.expert_outputs, s.hidden},
            tiled(mixer->fn),
            grids_of(cuda),
            mixer->base,
            mixer->scale,
            mixer->norm,
            streams,
            carried,
            mix,
            x,
            cuda->space.mix_partials,
            cuda->space.arrivals,
            int(s.hidden),
            int(mixer->fn.rows),
            int(rows),
            int(rows_per_block),
            s.norm_eps,
            s.mix_eps});
}
