/* Shows that the emulator notices the mistakes it is there for. `planted-faults NAME` makes one,
 * and exits with 0 only if its result is right. */
#include <string>

#include "kernels/cuda/common.cuh"

extern "C" {
#include "kernels/cuda/cuda.h"
}

namespace
{

enum mistake {
    NONE,
    NO_BARRIER,
    NO_AWAIT,
    EARLY_EXIT,
    SHARED_OVERRUN,
    HOST_POINTER,
    HOST_READ,
    NO_WAIT,
    EARLY_READ,
    NO_DEPENDENCY,
    MISTAKES
};
const char *const NAMES[] = {"none",           "no-barrier",   "no-await",  "early-exit",
                             "shared-overrun", "host-pointer", "host-read", "no-wait",
                             "early-read",     "no-dependency"};
constexpr int THREADS = 2 * WARP;

struct reversal {
    float4 *values;
    int mistake;
};

KERNEL(THREADS) reverse(PARAMETERS reversal p)
{
    float4 *shared = reinterpret_cast<float4 *>(dynamic_shared());
    if (p.mistake != EARLY_READ && p.mistake != NO_DEPENDENCY)
        await_previous();
    copy_async_if(true, shared + thread_id() + (p.mistake == SHARED_OVERRUN),
                  p.values + thread_id());
    if (p.mistake == EARLY_READ)
        await_previous();
    commit_copies();
    if (p.mistake != NO_AWAIT)
        await_copies<0>();
    if (p.mistake != NO_BARRIER)
        __syncthreads();
    p.values[thread_id()] = shared[THREADS - 1 - thread_id()];
    await_copies<0>();
    if (p.mistake != EARLY_EXIT || lane_id() > 0)
        __syncwarp();
}

} // namespace

int main(int count, char **args)
{
    int planted = NONE;
    while (count == 2 && planted < MISTAKES && args[1] != std::string(NAMES[planted]))
        planted++;
    dsv4_shape shape = {};
    shape.hidden = shape.out_groups = 1;
    const dsv4_backend_options options = {};
    dsv4_backend *backend;
    dsv4_error err;
    if (planted == MISTAKES || dsv4_cuda_create(&shape, &options, &backend, &err) != DSV4_OK)
        return 2;

    float4 *host, *device;
    alignas(256) float4 pageable[THREADS];
    cudaHostAlloc(reinterpret_cast<void **>(&host), sizeof pageable, 0);
    take(cuda_of(backend), device, THREADS);
    for (int i = 0; i < THREADS; i++)
        host[i] = pageable[i] = {float(i)};
    backend->ops.upload(backend, device, host, sizeof pageable);
    launch(cuda_of(backend), NAMED(reverse), {1}, THREADS, sizeof pageable, {device, NONE});
    launch(cuda_of(backend), NAMED(reverse), {1}, THREADS, sizeof pageable,
           {planted == HOST_POINTER ? pageable + 1 : device, planted});
    memset(host, 0, sizeof pageable);
    cudaMemcpyAsync(host, device, sizeof pageable, cudaMemcpyDeviceToHost,
                    cuda_of(backend)->stream);
    if (planted != NO_WAIT)
        backend->ops.wait(backend);

    bool right = true;
    for (int i = 0; i < THREADS; i++)
        right &= (planted == HOST_READ ? device : host)[i].x == float(i);
    dsv4_backend_free(backend);
    cudaFreeHost(host);
    return !right;
}
