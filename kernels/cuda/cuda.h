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
    bool unusable;     /* a newer driver or another build would do */
    int index;         /* among the devices that the process can see */
    int architecture;  /* the sm number */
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

typedef struct {
    const char *kernel; /* NULL for the end of a routine that `repeat` runs */
    size_t blocks_x, blocks_y;
} dsv4_kernel_launch;

typedef void dsv4_launch_observer(void *context, dsv4_kernel_launch launch);

/* Calls `observer` before each launch, or not at all if it is NULL. Graphs are recorded anew, so
 * what it puts in the stream is replayed with them. `backend` is the CUDA one, and idle. */
void dsv4_cuda_observe(dsv4_backend *backend, dsv4_launch_observer *observer, void *context);

/* Has another thread make the call once the stream's earlier work is done. It must not use CUDA. */
dsv4_status dsv4_gpu_call_after(void *stream, void (*call)(void *), void *context, dsv4_error *err);

#endif
