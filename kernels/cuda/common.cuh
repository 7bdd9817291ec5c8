/* Launching, and the sums that threads do together. Every sum has one fixed order. */
#ifndef DSV4_KERNELS_CUDA_COMMON_CUH
#define DSV4_KERNELS_CUDA_COMMON_CUH

#include <cmath>
#include <cstring>

#include "kernels/cuda/ptx.cuh"

extern "C" {
#include "kernels/cuda/internal.h"
#include "kernels/minifloat.h"
#include "kernels/rows.h"
}

#define DEVICE static __device__ __forceinline__
#define METHOD __device__ __forceinline__
/* Without the 1, ptxas spills registers to fit more blocks on a multiprocessor. */
#define KERNEL(threads) PACKED_KERNEL(threads, 1)
#define PACKED_KERNEL(threads, blocks) static __global__ __launch_bounds__(threads, blocks) void
#define INLINED __attribute__((always_inline)) /* for large lambdas, or they need a stack */
#define PARAMETERS const __grid_constant__
#define UNROLLED _Pragma("unroll")

constexpr int WARP = DSV4_CUDA_WARP;
constexpr unsigned ALL_LANES = 0xffffffff;

/* Of the kernels that run side tasks and epilogues. Their sums depend on it. */
constexpr int TASK_THREADS = 128, TASK_WARPS = TASK_THREADS / WARP;

/* The indexer, and attention in parts, take this many rows at a time, which bounds their working
 * memory. */
constexpr size_t ROW_BATCH = DSV4_CUDA_ROW_BATCH;

static inline dsv4_cuda *cuda_of(dsv4_backend *backend)
{
    return reinterpret_cast<dsv4_cuda *>(backend);
}

static inline const uint2 *grids_of(const dsv4_cuda *cuda)
{
    return static_cast<const uint2 *>(cuda->space.grids);
}

template <typename T> static void take(dsv4_cuda *cuda, T *&memory, size_t count)
{
    memory = static_cast<T *>(dsv4_cuda_take(cuda, count, sizeof(T)));
}

struct grid_size {
    size_t x, y = 1;
};

template <typename Parameters> struct named_kernel {
    void (*function)(Parameters);
    const char *name;
};

template <typename Parameters>
static constexpr named_kernel<Parameters> named(void (*function)(Parameters), const char *name)
{
    return {function, name};
}

#define NAMED(kernel) named(kernel, #kernel)

template <typename Parameters>
static void launch(dsv4_cuda *cuda, named_kernel<Parameters> kernel, grid_size grid,
                   unsigned threads, size_t shared_bytes, Parameters parameters)
{
    dsv4_cuda_launch(cuda, {kernel.name, grid.x, grid.y}, entry_of(kernel.function), threads,
                     shared_bytes, &parameters);
}

DEVICE int ceil_div(int count, int unit)
{
    return (count + unit - 1) / unit;
}

DEVICE int thread_id()
{
    return int(thread_index());
}

DEVICE int lane_id()
{
    return int(thread_index() % WARP);
}

DEVICE int warp_id()
{
    return int(thread_index() / WARP);
}

template <typename T> DEVICE T load_as(const void *from)
{
    return *static_cast<const T *>(from);
}

/* use(i, load(i)) for i = first, first + stride, ... below end, in order. TOGETHER loads are under
 * way at once; in a plain loop each would wait for the store before it. */
template <int TOGETHER, typename Load, typename Use>
DEVICE void for_each_loaded(int first, int end, int stride, Load load, Use use)
{
    for (; first < end; first += TOGETHER * stride) {
        decltype(load(0)) held[TOGETHER] = {};
        UNROLLED
        for (int i = 0; i < TOGETHER; i++)
            if (first + i * stride < end)
                held[i] = load(first + i * stride);
        UNROLLED
        for (int i = 0; i < TOGETHER; i++)
            if (first + i * stride < end)
                use(first + i * stride, held[i]);
    }
}

/* Over each LANES adjacent lanes, all of which get the result. */
template <int LANES = WARP> DEVICE float lanes_sum(float value)
{
    UNROLLED
    for (int distance = 1; distance < LANES; distance *= 2)
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
}

template <int LANES = WARP> DEVICE float lanes_max(float value)
{
    UNROLLED
    for (int distance = 1; distance < LANES; distance *= 2)
        value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

/* Every thread of the block calls it, and gets the result. */
DEVICE float block_sum(float value)
{
    __shared__ float of_warp[WARP];
    value = lanes_sum(value);
    __syncthreads();
    if (lane_id() == 0)
        of_warp[warp_id()] = value;
    __syncthreads();
    return lanes_sum(lane_id() < int(blockDim.x / WARP) ? of_warp[lane_id()] : 0);
}

DEVICE float inverse_rms(float squares, size_t size, float eps)
{
    return 1 / sqrtf(squares / float(size) + eps);
}

/* x = weight * x / rms(x), by `threads` that add with `sum`. Thread t alone touches x[t],
 * x[t + threads], ... */
template <typename Sum>
DEVICE void normalise_by(int t, int threads, Sum sum, float *x, const float *weight, int size,
                         float eps)
{
    float squares = 0;
    for_each_loaded<16>(
        t, size, threads, [&](int c) { return x[c]; },
        [&](int, float v) { squares = fmaf(v, v, squares); });
    const float scale = inverse_rms(sum(squares), size_t(size), eps);
    for_each_loaded<16>(
        t, size, threads,
        [&](int c) {
            return float2{x[c], weight[c]};
        },
        [&](int c, float2 v) { x[c] = v.x * scale * v.y; });
}

/* By a block. */
DEVICE void normalise_vector(float *x, const float *weight, int size, float eps)
{
    normalise_by(
        thread_id(), int(blockDim.x), [](float v) { return block_sum(v); }, x, weight, size, eps);
}

/* By a warp. */
DEVICE void normalise_row(float *x, const float *weight, int size, float eps)
{
    normalise_by(
        lane_id(), WARP, [](float v) { return lanes_sum(v); }, x, weight, size, eps);
}

/* True in just one of the `blocks` that share the counter, once all the others' writes can be read.
 * It saves a launch, and no block waits. The counter is left at zero. */
DEVICE bool last_to_arrive(unsigned *counter, unsigned blocks)
{
    __shared__ bool last;
    __threadfence();
    __syncthreads();
    if (thread_id() == 0)
        last = atomicInc(counter, blocks - 1) == blocks - 1;
    __syncthreads();
    __threadfence();
    return last;
}

/* ---- BF16, two to a word ---- */

constexpr uint32_t BOTH = 0x10001; /* times a 16-bit pattern, gives the pair of it */
constexpr uint32_t PAIR_SIGNS = 0x8000 * BOTH, PAIR_OF_ONES = 0x3f80 * BOTH;

DEVICE float first_of(uint32_t pair)
{
    return __uint_as_float(pair << 16);
}

DEVICE float second_of(uint32_t pair)
{
    return __uint_as_float(pair & 0xffff0000);
}

/* Times 2^(exponent - 127). */
DEVICE uint32_t scale_pair(uint32_t pair, uint32_t exponent)
{
    return fma_pair(pair, (exponent << 7) * BOTH, PAIR_SIGNS);
}

/* A *quad* is four adjacent values as the pairs (0, 2) and (1, 3), which is how bytes come apart
 * most cheaply. An mma sums over its 16 columns in any order, so long as both factors agree; ours
 * give each lane one quad. */
using quad = uint2;

DEVICE quad round_quad(float4 v)
{
    return {round_pair(v.x, v.z), round_pair(v.y, v.w)};
}

/* An E4M3 code moved into a BF16's place is its value times 2^-120, which `factors` undo. NaN
 * becomes 480. */
DEVICE quad quad_from_e4m3(uint32_t codes, uint32_t factors = ((127 + 120) << 7) * BOTH)
{
    const uint32_t even = (codes << 8 & PAIR_SIGNS) | (codes << 4 & 0x07f0 * BOTH);
    const uint32_t odd = (codes & PAIR_SIGNS) | (codes >> 4 & 0x07f0 * BOTH);
    return {fma_pair(even, factors, PAIR_SIGNS), fma_pair(odd, factors, PAIR_SIGNS)};
}

/* Likewise, but NaN stays NaN. */
DEVICE quad exact_quad_from_e4m3(uint32_t codes)
{
    const quad q = quad_from_e4m3(codes);
    const uint32_t nans = ((codes & 0x7f7f7f7f) + 0x01010101) >> 7;
    return {q.x | (nans & BOTH) * 0x7fc0, q.y | (nans >> 8 & BOTH) * 0x7fc0};
}

/* Likewise for E2M1 codes, whose signs are at bit 15 and the rest at bits 6 to 8. */
constexpr uint32_t E2M1_BITS = 0x81c0 * BOTH;

DEVICE uint32_t pair_from_e2m1(uint32_t placed, uint32_t factors = ((127 + 126) << 7) * BOTH)
{
    return fma_pair(placed, factors, PAIR_SIGNS);
}

/* From the low nibble of each half. */
DEVICE uint32_t pair_from_nibbles(uint32_t codes)
{
    return pair_from_e2m1((codes & 7 * BOTH) << 6 | (codes & 8 * BOTH) << 12);
}

/* The first operand of an mma, from a lane's quads of rows group and group + 8. */
DEVICE void mma_quads(float (&c)[4], quad upper, quad lower, quad b)
{
    const uint32_t a[4] = {upper.x, lower.x, upper.y, lower.y};
    mma(c, a, b);
}

#endif
