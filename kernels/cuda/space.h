/* The CUDA back end's working memory. It is plain C, so that a build without the toolkit can plan
 * for GPUs too. */
#ifndef DSV4_KERNELS_CUDA_SPACE_H
#define DSV4_KERNELS_CUDA_SPACE_H

#include "kernels/backend.h"

/* The kernels' constants that decide a size. */
enum {
    DSV4_CUDA_MAX_HEAD_SIZE = 576, /* attention keeps 64 vectors in 99 KB of shared memory */
    DSV4_TILE_ROWS = 16,
    DSV4_CUDA_WARP = 32,
    DSV4_CUDA_ROW_BATCH = 64,   /* that attention and the indexer take at a time */
    DSV4_CUDA_PARTS = 16,       /* of a row's attention */
    DSV4_CUDA_HEAD_BATCH = 64,  /* of the indexer */
    DSV4_CUDA_SLICE_COLS = 256, /* of a mixer's product */
    DSV4_CUDA_GRID_BYTES = 34816,
};

/* Up to a block's worth of the pairs to one expert. */
typedef struct {
    int32_t expert, first, count;
} dsv4_pair_group;

typedef struct {
    void *grids;         /* of the IQ formats */
    unsigned *arrivals;  /* [max_rows] counters for last_to_arrive */
    float *mix_partials; /* [row][slice][32] */
    float *part_outputs; /* [row of a batch][part][head][head_size] */
    float *part_totals;  /* [row of a batch][part][head][top, total] */
    float *index_queries, *index_scores;
    float *block_scores; /* [row of a batch][whole block of entries], for candidates */
    int32_t *routed_pairs, *group_count;
    dsv4_pair_group *groups;
    float *expert_inner, *expert_outputs; /* [pair][expert_size], [pair][hidden] */
} dsv4_cuda_space;

/* Through the back end's `allocate`, which keeps any fault. */
dsv4_cuda_space dsv4_cuda_take_space(dsv4_backend *backend, const dsv4_backend_options *options);

/* Of each pinned staging buffer, and of the one on the device where weights land. */
size_t dsv4_cuda_staging_bytes(const dsv4_shape *shape);

size_t dsv4_cuda_mixer_slices(const dsv4_shape *shape);

/* The device memory that a new back end takes. */
uint64_t dsv4_cuda_working_bytes(const dsv4_shape *shape, const dsv4_backend_options *options);

/* Refuses what the kernels have no room for. */
dsv4_status dsv4_cuda_check_shape(const dsv4_shape *shape, dsv4_error *err);

#endif
