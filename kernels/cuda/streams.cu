/* The small operations that share no launch: taps, Engram's gate, and moving cached items across a
 * cut. */
#include "kernels/cuda/vectors.cuh"

namespace
{

constexpr int THREADS = 256;

struct tapping {
    const float *streams;
    float *out;
    size_t hidden, stride;
};

KERNEL(THREADS) tap_streams(PARAMETERS tapping p)
{
    await_previous();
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
    await_previous();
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

struct moving {
    dsv4_paged paged;
    const dsv4_row *rows;
    uint8_t *items;
    bool into_pages;
};

KERNEL(THREADS) move_paged_items(PARAMETERS moving p)
{
    await_previous();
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

void dsv4_cuda_install_streams(dsv4_cuda *cuda)
{
    dsv4_ops &ops = cuda->base.ops;
    ops.tap = tap;
    ops.engram_gate = engram_gate;
    ops.move_items = move_items;
}
