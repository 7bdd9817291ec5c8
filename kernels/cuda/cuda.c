#include "kernels/cuda/cuda.h"

#include <stdio.h>
#include <stdlib.h>

#include "kernels/cuda/internal.h"

static void wait(dsv4_backend *backend)
{
    dsv4_cuda *cuda = (dsv4_cuda *)backend;
    dsv4_cuda_note(cuda, cudaStreamSynchronize(dsv4_cuda_stream(cuda)));
}

static dsv4_status check(dsv4_backend *backend, dsv4_error *err)
{
    dsv4_cuda *cuda = (dsv4_cuda *)backend;
    dsv4_cuda_stream(cuda);
    if (cuda->exchange_status != DSV4_OK) {
        *err = cuda->exchange_fault;
        return cuda->exchange_status;
    }
    if (cuda->fault == cudaSuccess)
        return DSV4_OK;
    if (cuda->fault == cudaErrorMemoryAllocation)
        return DSV4_FAIL(err, "%s is out of memory; see whether another job has taken some",
                         cuda->name);
    return DSV4_FAIL(err, "%s has failed: %s", cuda->name, cudaGetErrorString(cuda->fault));
}

static void destroy(dsv4_backend *backend)
{
    dsv4_cuda *cuda = (dsv4_cuda *)backend;
    if (cuda->stream)
        wait(backend);
    dsv4_cuda_free_graphs(cuda);
    dsv4_cuda_free_memory(cuda);
    if (cuda->stream)
        cudaStreamDestroy(cuda->stream);
    free(cuda);
}

static void install(dsv4_cuda *cuda)
{
    cuda->base.ops = (dsv4_ops){.destroy = destroy, .wait = wait, .check = check};
    dsv4_cuda_install_memory(cuda);
    dsv4_cuda_install_graphs(cuda);
    dsv4_cuda_install_tiles(cuda);
    dsv4_cuda_install_fusion(cuda);
    dsv4_cuda_install_streams(cuda);
    dsv4_cuda_install_selection(cuda);
    dsv4_cuda_install_attention(cuda);
    dsv4_cuda_install_expert_cache(cuda);
    dsv4_cuda_install_shards(cuda);
}

/* Tensor cores add in an order of their own, which can differ between architectures. */
static void identify(dsv4_cuda *cuda)
{
    int index = 0;
    struct cudaDeviceProp device = {.name = "no device"};
    if (dsv4_cuda_note(cuda, cudaGetDevice(&index)))
        dsv4_cuda_note(cuda, cudaGetDeviceProperties(&device, index));
    const bool fast = cuda->options.precision == DSV4_PRECISION_FAST;
    cuda->multiprocessors = (size_t)device.multiProcessorCount;
    cuda->tensor_cores = fast && !cuda->options.no_tensor_cores;
    cuda->overlaps = !cuda->options.no_overlap && dsv4_cuda_can_overlap();
    snprintf(cuda->name, sizeof cuda->name, "cuda:%d (%.63s)", index, device.name);
    snprintf(cuda->arithmetic, sizeof cuda->arithmetic, "cuda.2-sm%d%d-%s", device.major % 100,
             device.minor % 10,
             cuda->tensor_cores ? "fast"
             : fast             ? "plain"
                                : "f32");
    cuda->base.name = cuda->name;
    cuda->base.arithmetic = cuda->arithmetic;
}

dsv4_status dsv4_cuda_create(const dsv4_shape *shape, const dsv4_backend_options *options,
                             dsv4_backend **out, dsv4_error *err)
{
    *out = NULL;
    DSV4_TRY(dsv4_cuda_check_shape(shape, err));
    dsv4_cuda *cuda = calloc(1, sizeof *cuda);
    if (!cuda)
        return DSV4_NO_MEMORY(err);
    cuda->options = *options;
    cuda->base.shape = *shape;
    cuda->base.precision = options->precision;
    cuda->base.shard = options->shard;
    cuda->base.shards = dsv4_max(options->shards, 1);
    /* A graph cannot wait for the host to exchange blocks. */
    cuda->options.no_graphs |= options->exchange && !options->exchange->share_on_stream;
    identify(cuda);
    dsv4_cuda_note(cuda, cudaStreamCreateWithFlags(&cuda->stream, cudaStreamNonBlocking));
    cuda->base.stream = cuda->stream;
    install(cuda);

    const dsv4_status status = check(&cuda->base, err);
    if (status == DSV4_OK)
        *out = &cuda->base;
    else
        destroy(&cuda->base);
    return status;
}
