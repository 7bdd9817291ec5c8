/* Finding a rank's GPU. */
#include <stdio.h>
#include <string.h>

#include "kernels/cuda/cuda.h"
#include "kernels/cuda/internal.h"

#define ABSENT(gpu, ...) (snprintf((gpu)->absence, sizeof(gpu)->absence, __VA_ARGS__), DSV4_OK)
#define UNUSABLE(gpu, ...) ((gpu)->unusable = true, ABSENT(gpu, __VA_ARGS__))

static dsv4_status explain_no_devices(cudaError_t fault, dsv4_gpu *out, dsv4_error *err)
{
    int driver = 0;
    cudaDriverGetVersion(&driver);
    if (driver == 0 || fault == cudaErrorStubLibrary)
        return ABSENT(out, "there is no NVIDIA driver");
    if (fault == cudaErrorInsufficientDriver)
        return UNUSABLE(out, "the NVIDIA driver is for CUDA %d.%d, and this build needs %d",
                        driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
    if (fault == cudaSuccess || fault == cudaErrorNoDevice)
        return ABSENT(out, "no GPU is visible");
    return DSV4_FAIL(err,
                     "the NVIDIA driver does not start: %s; mend the node, or use --backend cpu",
                     cudaGetErrorString(fault));
}

dsv4_status dsv4_gpu_open(size_t turn, dsv4_gpu *out, dsv4_error *err)
{
    memset(out, 0, sizeof *out);
    int count = 0;
    cudaError_t fault = cudaGetDeviceCount(&count);
    if (fault != cudaSuccess || count == 0)
        return explain_no_devices(fault, out, err);

    out->index = (int)(turn % (size_t)count);
    struct cudaDeviceProp device;
    size_t free_bytes = 0, total_bytes;
    if ((fault = cudaGetDeviceProperties(&device, out->index)) != cudaSuccess ||
        (fault = cudaDeviceGetPCIBusId(out->bus_id, sizeof out->bus_id, out->index)) !=
            cudaSuccess ||
        (fault = cudaSetDevice(out->index)) != cudaSuccess ||
        (!device.integrated && (fault = cudaMemGetInfo(&free_bytes, &total_bytes)) != cudaSuccess))
        return DSV4_FAIL(
            err,
            "GPU %d does not start: %s; see whether another job holds it, or use --backend cpu",
            out->index, cudaGetErrorString(fault));

    snprintf(out->name, sizeof out->name, "%.63s", device.name);
    if (device.major < 8)
        return ABSENT(out, "%s is sm_%d%d, and dsv4 needs sm_80 or later", out->name, device.major,
                      device.minor);
    fault = dsv4_cuda_load_a_kernel(&(struct cudaFuncAttributes){0});
    if (fault == cudaErrorNoKernelImageForDevice || fault == cudaErrorInvalidDeviceFunction)
        return UNUSABLE(out, "%s is sm_%d%d, which this build's CMAKE_CUDA_ARCHITECTURES lacks",
                        out->name, device.major, device.minor);
    if (fault != cudaSuccess)
        return DSV4_FAIL(err, "GPU %d cannot load the kernels: %s", out->index,
                         cudaGetErrorString(fault));
    memcpy(out->uuid, device.uuid.bytes, sizeof out->uuid);
    out->integrated = device.integrated;
    out->architecture = 10 * device.major + device.minor;
    out->free_bytes = free_bytes;
    out->present = true;
    return DSV4_OK;
}

dsv4_status dsv4_gpu_call_after(void *stream, void (*call)(void *), void *context, dsv4_error *err)
{
    const cudaError_t fault = cudaLaunchHostFunc(stream, call, context);
    return fault == cudaSuccess
               ? DSV4_OK
               : DSV4_FAIL(err, "the GPU has failed: %s", cudaGetErrorString(fault));
}
