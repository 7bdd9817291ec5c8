#include "kernels/cuda/common.cuh"

extern "C" {
#include "base/log.h"
#include "tests/gpu/bench/limits.h"
}

namespace
{

constexpr int THREADS = 256, BLOCKS_PER_MULTIPROCESSOR = 8, CHAINS = 8, TRIES = 10;

struct workload {
    uint4 *data;
    size_t items, rounds;
};

/* BF16 of either sign, from 1/2 up to 2. */
DEVICE uint32_t random_pair(size_t index)
{
    uint32_t bits = uint32_t(index) * 0x9e3779b9u;
    bits = (bits ^ bits >> 15) * 0x85ebca6bu;
    return ((bits ^ bits >> 13) & 0x80ff * BOTH) | 0x3f00 * BOTH;
}

DEVICE size_t first_item()
{
    return size_t(blockIdx.x) * THREADS + threadIdx.x;
}

KERNEL(THREADS) fill_randomly(PARAMETERS workload p)
{
    await_previous();
    for (size_t i = first_item(); i < p.items; i += size_t(gridDim.x) * THREADS)
        p.data[i] = {random_pair(4 * i), random_pair(4 * i + 1), random_pair(4 * i + 2),
                     random_pair(4 * i + 3)};
}

/* Here and below the store never happens. It keeps the work from being optimised away. */
KERNEL(THREADS) read_all(PARAMETERS workload p)
{
    await_previous();
    uint32_t any = 0;
#pragma unroll 4
    for (size_t i = first_item(); i < p.items; i += size_t(gridDim.x) * THREADS) {
        const uint4 v = p.data[i];
        any |= v.x | v.y | v.z | v.w;
    }
    if (any == ~0u)
        p.data->x = any;
}

KERNEL(THREADS) multiply_in_registers(PARAMETERS workload p)
{
    await_previous();
    uint4 operands[CHAINS];
    UNROLLED
    for (int i = 0; i < CHAINS; i++)
        operands[i] = p.data[i * THREADS + thread_id()];
    float sums[CHAINS][4] = {}, total = 0;
    for (size_t round = 0; round < p.rounds; round++) {
        UNROLLED
        for (int i = 0; i < CHAINS; i++) {
            const uint4 a = operands[i], b = operands[(i + 1) % CHAINS];
            mma(sums[i], {a.x, a.y, a.z, a.w}, {b.x, b.y});
        }
    }
    for (const auto &chain : sums)
        total += chain[0];
    if (total == INFINITY)
        p.data->x = 0;
}

double best_seconds(dsv4_backend *backend, named_kernel<workload> kernel, workload p)
{
    dsv4_cuda *cuda = cuda_of(backend);
    const grid_size grid = {BLOCKS_PER_MULTIPROCESSOR * cuda->multiprocessors};
    take(cuda, p.data, p.items);
    launch(cuda, NAMED(fill_randomly), grid, THREADS, 0, p);
    double best = INFINITY;
    for (int i = 0; i < TRIES; i++) {
        backend->ops.wait(backend);
        const double started = dsv4_now();
        launch(cuda, kernel, grid, THREADS, 0, p);
        backend->ops.wait(backend);
        best = fmin(best, dsv4_now() - started);
    }
    return best;
}

} // namespace

double dsv4_measure_bandwidth(dsv4_backend *backend, size_t bytes)
{
    return double(bytes) / best_seconds(backend, NAMED(read_all), {nullptr, bytes / sizeof(uint4)});
}

double dsv4_measure_mma_rate(dsv4_backend *backend, int rounds)
{
    const double warps =
        double(BLOCKS_PER_MULTIPROCESSOR * cuda_of(backend)->multiprocessors) * THREADS / WARP;
    return warps * rounds * CHAINS * 2 * 16 * 8 * 16 /
           best_seconds(backend, NAMED(multiply_in_registers),
                        {nullptr, size_t(CHAINS) * THREADS, size_t(rounds)});
}
