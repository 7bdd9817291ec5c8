/* Launching a kernel, where possible so that it starts while the one before still runs. */
#include "kernels/cuda/internal.h"

/* Beside a kernel's static arrays. The limit is always raised to the same value, since a graph may
 * hold launches of several sizes. */
enum { USUAL_SHARED_BYTES = 32 << 10, MOST_SHARED_BYTES = 93 << 10 };

/* Graphs keep the overlap from CUDA 12.3 on, and code for an older target lacks the wait. */
enum { LEAST_OVERLAP_VERSION = 12030, LEAST_OVERLAP_TARGET = 90 };

bool dsv4_cuda_can_overlap(void)
{
    int driver = 0;
    struct cudaFuncAttributes kernel;
    return CUDART_VERSION >= LEAST_OVERLAP_VERSION &&
           cudaDriverGetVersion(&driver) == cudaSuccess && driver >= LEAST_OVERLAP_VERSION &&
           dsv4_cuda_load_a_kernel(&kernel) == cudaSuccess &&
           kernel.ptxVersion >= LEAST_OVERLAP_TARGET;
}

void dsv4_cuda_launch(dsv4_cuda *cuda, dsv4_kernel_launch launch, const void *entry,
                      unsigned threads, size_t shared_bytes, void *parameters)
{
    dsv4_cuda_flush(cuda);
    if (shared_bytes > USUAL_SHARED_BYTES)
        dsv4_cuda_note(cuda,
                       cudaFuncSetAttribute(entry, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                            MOST_SHARED_BYTES));
    dsv4_cuda_announce(cuda, launch);
    cudaLaunchAttribute overlap = {.id = cudaLaunchAttributeProgrammaticStreamSerialization,
                                   .val.programmaticStreamSerializationAllowed = 1};
    const cudaLaunchConfig_t config = {
        .gridDim = {(unsigned)launch.blocks_x, (unsigned)launch.blocks_y, 1},
        .blockDim = {threads, 1, 1},
        .dynamicSmemBytes = shared_bytes,
        .stream = cuda->stream,
        .attrs = &overlap,
        .numAttrs = cuda->overlaps && cuda->follows_kernel && !cuda->observer};
    if (cuda->fault == cudaSuccess)
        cuda->fault = cudaLaunchKernelExC(&config, entry, &parameters);
    cuda->follows_kernel = true;
}

cudaStream_t dsv4_cuda_stream(dsv4_cuda *cuda)
{
    dsv4_cuda_flush(cuda);
    cuda->follows_kernel = false;
    return cuda->stream;
}
