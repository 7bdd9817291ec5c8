/* The CUDA back end, and the devices that it runs on. In a build without the toolkit, absent.c
 * stands in and finds no device. */
#ifndef DSV4_KERNELS_CUDA_CUDA_H
#define DSV4_KERNELS_CUDA_CUDA_H

#include "kernels/cuda/space.h"

enum { DSV4_GPU_UUID_BYTES = 16 };

/* Plain data, so that it can be sent to other ranks. */
typedef struct {
    bool present;
    char absence[160]; /* why not */
    int index;         /* among the devices that the process can see */
    char name[64], bus_id[32];
    uint8_t uuid[DSV4_GPU_UUID_BYTES];
    bool integrated;     /* its memory is the host's */
    uint64_t free_bytes; /* 0 if it is integrated, since the driver counts the page cache as used */
} dsv4_gpu;

/* Makes device `turn`, modulo the number that are visible, this thread's own. No driver, no device
 * or one that this build cannot use is an absence; a device that does not start is a failure. */
dsv4_status dsv4_gpu_open(size_t turn, dsv4_gpu *out, dsv4_error *err);

/* As dsv4_backend_create, without its self-check. */
dsv4_status dsv4_cuda_create(const dsv4_shape *shape, const dsv4_backend_options *options,
                             dsv4_backend **out, dsv4_error *err);

/* Has another thread make the call once the stream's earlier work is done. It must not use CUDA. */
dsv4_status dsv4_gpu_call_after(void *stream, void (*call)(void *), void *context, dsv4_error *err);

#endif
