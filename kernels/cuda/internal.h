/* What the CUDA back end's host code (C) and its kernels' launchers (CUDA C++) share. */
#ifndef DSV4_KERNELS_CUDA_INTERNAL_H
#define DSV4_KERNELS_CUDA_INTERNAL_H

#include <cuda_runtime_api.h>

#include "base/buffer.h"
#include "kernels/cuda/cuda.h"

/* Room for every size of 8 routines. V4.1-Flash on one GPU has 6: three spans of layers, the head,
 * and two for its drafter. What finds no room is launched kernel by kernel. */
enum { DSV4_CUDA_GRAPH_ROWS = 128, DSV4_CUDA_GRAPHS = 8 * DSV4_CUDA_GRAPH_ROWS };

/* Some rows of a matrix as the file stores them, in device memory, and where their tiles go. */
typedef struct {
    dsv4_matrix matrix; /* `data` starts at first_row, and `scales.data` at that row's scales */
    size_t first_row, end_row;
    uint8_t *tiles; /* of the whole matrix */
} dsv4_cuda_slice;

/* Pinned memory that every transfer passes through. The host fills one half while the device
 * empties the other. */
typedef struct {
    uint8_t *halves[2];
    cudaEvent_t emptied[2];
    size_t half_bytes, half, used;
    uint8_t *landing; /* [half_bytes] on the device, for weights on their way to being tiles */
} dsv4_staging;

/* Matrices share large blocks, because cudaMalloc rounds up to a page. */
enum { DSV4_CUDA_PAGE_BYTES = 2 << 20, DSV4_OPEN_SLABS = 8 };

typedef struct {
    uint8_t *end[DSV4_OPEN_SLABS];
    size_t left[DSV4_OPEN_SLABS], taken;
} dsv4_slabs;

typedef struct {
    dsv4_routine *routine;
    void *context;
    size_t rows;
    cudaGraphExec_t graph; /* NULL until the second call */
} dsv4_recording;

typedef struct {
    dsv4_backend base;
    dsv4_backend_options options;
    bool tensor_cores;
    size_t multiprocessors;
    char name[128], arithmetic[32];
    cudaStream_t stream;
    cudaError_t fault; /* the first */

    dsv4_buffer device_blocks, pinned_blocks; /* arrays of pointers to free */
    dsv4_staging staging;
    dsv4_slabs device_slabs, pinned_slabs;
    dsv4_cuda_space space;

    size_t recording_count;
    dsv4_recording recordings[DSV4_CUDA_GRAPHS];

    dsv4_launch_observer *observer;
    void *observer_context;
} dsv4_cuda;

/* Keeps the first fault for `check` to report. True if there has been none. */
static inline bool dsv4_cuda_note(dsv4_cuda *cuda, cudaError_t result)
{
    if (cuda->fault == cudaSuccess)
        cuda->fault = result;
    return cuda->fault == cudaSuccess;
}

static inline void dsv4_cuda_announce(const dsv4_cuda *cuda, dsv4_kernel_launch launch)
{
    if (cuda->observer)
        cuda->observer(cuda->observer_context, launch);
}

static inline void *dsv4_cuda_take(dsv4_cuda *cuda, size_t count, size_t item_bytes)
{
    return cuda->base.ops.allocate(&cuda->base, count, item_bytes);
}

/* Each fills in one family's operations. Faults are noted. Memory is first. */
void dsv4_cuda_install_memory(dsv4_cuda *cuda);
void dsv4_cuda_install_graphs(dsv4_cuda *cuda);
void dsv4_cuda_install_tiles(dsv4_cuda *cuda);
void dsv4_cuda_install_products(dsv4_cuda *cuda);
void dsv4_cuda_install_streams(dsv4_cuda *cuda);
void dsv4_cuda_install_caches(dsv4_cuda *cuda);
void dsv4_cuda_install_selection(dsv4_cuda *cuda);
void dsv4_cuda_install_attention(dsv4_cuda *cuda);
void dsv4_cuda_install_experts(dsv4_cuda *cuda);

void dsv4_cuda_free_memory(dsv4_cuda *cuda);
void dsv4_cuda_free_graphs(dsv4_cuda *cuda);

/* ---- tiles.cu ---- */

size_t dsv4_cuda_tiled_bytes(const dsv4_matrix *matrix);
void dsv4_cuda_make_tiles(dsv4_cuda *cuda, const dsv4_cuda_slice *slice);

/* Shows whether this build has code that the current device can run. */
cudaError_t dsv4_cuda_load_a_kernel(void);

/* ---- products.cu ---- */

/* How many pairs a group may hold, in a step of `rows`. */
size_t dsv4_cuda_group_size(const dsv4_cuda *cuda, size_t rows, const dsv4_routing *routing);

/* From op->x to space.expert_outputs, for the groups in space.groups. */
void dsv4_cuda_multiply_experts(dsv4_cuda *cuda, size_t rows, const dsv4_mixture *op);

#endif
