/* What the CUDA back end's host code (C) and its kernels' launchers (CUDA C++) share. */
#ifndef DSV4_KERNELS_CUDA_INTERNAL_H
#define DSV4_KERNELS_CUDA_INTERNAL_H

#include <cuda_runtime_api.h>

#include "base/buffer.h"
#include "kernels/cuda/cuda.h"
#include "kernels/cuda/fusion.h"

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

/* All pointers are to device memory. */
typedef struct {
    size_t layers, routed;
    uint8_t *slots; /* the kept ones, then those for staging */
    size_t slot_bytes, kept_slots, staging_slots;
    int32_t *owners;              /* [kept_slots] indices of `uses`, plus 1; or 0 */
    struct dsv4_expert_use *uses; /* [layers][routed] */
    struct dsv4_expert_cache_state *state;

    /* For the layer at hand. */
    dsv4_expert *placed;
    int32_t *wave_of;
    struct dsv4_expert_fetch *fetches;
} dsv4_expert_cache;

typedef struct {
    dsv4_backend base;
    dsv4_backend_options options;
    bool tensor_cores;
    bool overlaps, follows_kernel; /* the next launch overlaps the last if both hold */
    size_t multiprocessors;
    char name[128], arithmetic[32];
    cudaStream_t stream; /* through dsv4_cuda_stream, for all but kernels */
    dsv4_held_operations held;
    cudaError_t fault; /* the first */
    dsv4_status exchange_status;
    dsv4_error exchange_fault;

    dsv4_buffer device_blocks, pinned_blocks; /* arrays of pointers to free */
    dsv4_staging staging;
    dsv4_slabs device_slabs, pinned_slabs;
    dsv4_cuda_space space;
    const dsv4_expert *cached_experts; /* as in dsv4_host_experts */
    dsv4_expert_cache expert_cache;
    dsv4_expert_counts *expert_counts; /* pinned */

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
void dsv4_cuda_install_fusion(dsv4_cuda *cuda);
void dsv4_cuda_install_streams(dsv4_cuda *cuda);
void dsv4_cuda_install_selection(dsv4_cuda *cuda);
void dsv4_cuda_install_attention(dsv4_cuda *cuda);
void dsv4_cuda_install_expert_cache(dsv4_cuda *cuda);
void dsv4_cuda_install_shards(dsv4_cuda *cuda);

void dsv4_cuda_free_memory(dsv4_cuda *cuda);
void dsv4_cuda_free_graphs(dsv4_cuda *cuda);

/* ---- fusion.c ---- */

/* Launches what is held back. Every launch does that first. */
void dsv4_cuda_flush(dsv4_cuda *cuda);

/* ---- launch.c ---- */

/* Whether the current device, its driver and this build have programmatic dependent launch. */
bool dsv4_cuda_can_overlap(void);

void dsv4_cuda_launch(dsv4_cuda *cuda, dsv4_kernel_launch launch, const void *entry,
                      unsigned threads, size_t shared_bytes, void *parameters);

/* The stream, with all operations so far in it. The next kernel overlaps none of them. */
cudaStream_t dsv4_cuda_stream(dsv4_cuda *cuda);

/* ---- mixing.cu ---- */

void dsv4_cuda_end_sublayer(dsv4_cuda *cuda, const dsv4_sublayer_end *end);

/* All of mix_in but Sinkhorn's iteration. `before` may have no rows, and must if `fn` has none. */
void dsv4_cuda_mix_in(dsv4_cuda *cuda, size_t rows, const dsv4_sublayer_end *before,
                      const dsv4_mixer *mixer, const float *streams, float *carried, float *mix,
                      float *x);

/* ---- tasks.cu ---- */

void dsv4_cuda_run_task(dsv4_cuda *cuda, const dsv4_side_task *task);
void dsv4_cuda_normalise(dsv4_cuda *cuda, size_t rows, const float *weight, size_t size, float *x);

/* Also groups the pairs, in space.groups. */
void dsv4_cuda_route(dsv4_cuda *cuda, dsv4_rows rows, const dsv4_routing *op);

/* ---- expert_cache.cu ---- */

/* Where a step's experts are, each during its own wave. Without a cache `wave_of` is NULL. */
typedef struct {
    const dsv4_expert *experts;
    const int32_t *wave_of;
    size_t count;
} dsv4_expert_waves;

/* After the routing. */
dsv4_expert_waves dsv4_cuda_plan_waves(dsv4_cuda *cuda, size_t rows, const dsv4_mixture *op);

typedef enum { DSV4_GATE_AND_UP = 1, DSV4_DOWN = 2, DSV4_WHOLE_EXPERTS = 3 } dsv4_expert_matrices;
void dsv4_cuda_fetch_wave(dsv4_cuda *cuda, size_t wave, dsv4_expert_matrices which);

/* ---- tiles.cu ---- */

size_t dsv4_cuda_tiled_bytes(const dsv4_matrix *matrix);
void dsv4_cuda_make_tiles(dsv4_cuda *cuda, const dsv4_cuda_slice *slice);

/* Shows whether this build has code that the current device can run. */
cudaError_t dsv4_cuda_load_a_kernel(struct cudaFuncAttributes *out);

/* ---- products.cu ---- */

/* At most DSV4_CUDA_MAX_PRODUCTS. Only with few rows may there be a task or an epilogue. */
void dsv4_cuda_multiply(dsv4_cuda *cuda, size_t rows, const dsv4_product *products, size_t count,
                        const dsv4_side_task *task, const dsv4_epilogue *epilogue);

/* How many pairs a group may hold, in a step of `rows`. */
size_t dsv4_cuda_group_size(const dsv4_cuda *cuda, size_t rows, const dsv4_routing *routing);

/* From op->x to space.expert_outputs, for the groups in space.groups. */
void dsv4_cuda_multiply_experts(dsv4_cuda *cuda, size_t rows, const dsv4_mixture *op);

#endif
