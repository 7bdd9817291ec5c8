/* An all-gather by NCCL on a GPU's stream, which a CUDA graph can hold. In a build without NCCL's
 * header, link_absent.c stands in and never makes one.
 *
 * The host cannot leave a wait for such a stream. So the GPU counts its progress, and the job's
 * watchdog ends the job if a gather takes longer than the timeout. */
#ifndef DSV4_COMM_GPU_GATHER_H
#define DSV4_COMM_GPU_GATHER_H

#include <stdint.h>

#include "comm/link.h"

enum { DSV4_GPU_GATHER_CHANNELS = 16 };

/* The device memory that NCCL takes on each rank. */
static inline size_t dsv4_gpu_gather_bytes(void)
{
    return (size_t)DSV4_GPU_GATHER_CHANNELS * DSV4_LINK_CHANNEL_BYTES;
}

typedef struct dsv4_gpu_gather dsv4_gpu_gather;

/* Collective, on the current device; a job has at most one on a rank. It loads NCCL, connects, and
 * checks a gather. If any of that fails on any rank, all get DSV4_OK, a NULL *out and the same
 * reason in `err`. The caller closes it. */
dsv4_status dsv4_gpu_gather_open(dsv4_comm *comm, dsv4_gpu_gather **out, dsv4_error *err);

/* In pinned memory. The GPU adds 1 before each gather, and after it. */
uint64_t *dsv4_gpu_gather_progress(const dsv4_gpu_gather *gather);

/* Collective. Fills in blocks[rank][bytes], in device memory, around this rank's. */
dsv4_status dsv4_gpu_gather_share(dsv4_gpu_gather *gather, void *blocks, size_t bytes, void *stream,
                                  dsv4_error *err);

/* NULL is allowed. No graph may hold a gather any more. */
void dsv4_gpu_gather_close(dsv4_gpu_gather *gather);

#endif
