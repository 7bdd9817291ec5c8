#include "kernels/cuda/common.cuh"

extern "C" {
#include "base/log.h"
#include "tests/gpu/limits.h"
}

namespace
{

constexpr int THREADS = 256, BLOCKS_PER_MULTIPROCESSOR = 8, CHAINS = 8, TRIES = 5;

struct reading {
    uint4 *data;
    size_t count;
};

/* The data is zero, so the stores never happen; they keep the work from being optimised away. */
KERNEL(THREADS) read_all(PARAMETERS reading p)
{
    uint32_t any = 0;
#pragma unroll 4
    for (size_t i = size_t(blockIdx.x) * THREADS + threadIdx.x; i < p.count;
         i += size_t(gridDim.x) * THREADS) {
        const uint4 v = __ldg(p.data + i);
        any |= v.x | v.y | v.z | v.w;
    }
    if (any)
        p.data->x = any;
}

KERNEL(THREADS) multiply_in_registers(PARAMETERS reading p)
{
    const uint4 v = *p.data;
    float sums[CHAINS][4] = {}, total = 0;
    for (size_t round = 0; round < p.count; round++) {
        UNROLLED
        for (auto &chain : sums)
            mma_quads(chain, {v.x, v.y}, {v.z, v.w}, {v.y, v.z});
    }
    for (const auto &chain : sums)
        total += chain[0];
    if (total != 0)
        p.data->x = 0;
}

double best_seconds(dsv4_backend *backend, void (*kernel)(reading), size_t items, size_t count)
{
    dsv4_cuda *cuda = cuda_of(backend);
    reading p = {nullptr, count};
    take(cuda, p.data, items);
    double best = INFINITY;
    for (int i = 0; i < TRIES; i++) {
        backend->ops.wait(backend);
        const double started = dsv4_now();
        launch(cuda, kernel, {BLOCKS_PER_MULTIPROCESSOR * cuda->multiprocessors}, THREADS, 0, p);
        backend->ops.wait(backend);
        best = fmin(best, dsv4_now() - started);
    }
    return best;
}

} // namespace

double dsv4_measure_bandwidth(dsv4_backend *backend, size_t bytes)
{
    const size_t items = bytes / sizeof(uint4);
    return double(bytes) / best_seconds(backend, read_all, items, items);
}

double dsv4_measure_mma_rate(dsv4_backend *backend, int rounds)
{
    const double warps =
        double(BLOCKS_PER_MULTIPROCESSOR * cuda_of(backend)->multiprocessors) * THREADS / WARP;
    return warps * rounds * CHAINS * 2 * 16 * 8 * 16 /
           best_seconds(backend, multiply_in_registers, 1, size_t(rounds));
}
