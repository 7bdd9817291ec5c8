/* The CUDA back end's working memory. It is plain C, so that a build without the toolkit can plan
 * for GPUs too. */
#ifndef DSV4_KERNELS_CUDA_SPACE_H
#define DSV4_KERNELS_CUDA_SPACE_H

#include "kernels/backend.h"

/* The kernels' constants that decide a size. */
enum {
    DSV4_CUDA_MAX_HEAD_SIZE = 576, /* plain attention keeps 40 vectors in shared memory */
    DSV4_TILE_ROWS = 16,
    DSV4_CUDA_WARP = 32,
    DSV4_CUDA_FEW_ROWS = 8,      /* that the narrow kernel takes at a time */
    DSV4_CUDA_WIDE_ROWS = 128,   /* of a matrix, in a block of the wide kernel */
    DSV4_CUDA_MAX_PRODUCTS = 16, /* in a launch */
    DSV4_CUDA_ROW_BATCH = 64,    /* that the indexer, and attention in parts, take at a time */
    DSV4_CUDA_LEAST_HEADS = 4,   /* in a block of attention */
    DSV4_CUDA_WAVES = 8,         /* in which all of a layer's experts can come from the host */
    DSV4_CUDA_TOPK_FAN_IN = 8,
    DSV4_CUDA_PARTS = 16,      /* of a row's attention */
    DSV4_CUDA_HEAD_BATCH = 64, /* of the indexer */
    DSV4_CUDA_SLICE_COLS = 64, /* of each stream, in a block of a mixer's product */
    DSV4_CUDA_GRID_BYTES = 67584,
    DSV4_CUDA_BLOCK_BYTES = 8 << 20, /* that a shard gives to a gather at a time */
};

/* Up to a block's worth of the pairs to one expert. */
typedef struct {
    int32_t expert, first, count;
} dsv4_pair_group;

/* For each row of a batch, the nodes of a top-k's tree: their k winners, and their counters. */
typedef struct {
    float *scores;
    int32_t *indices;
    unsigned *arrivals;
    size_t nodes;
} dsv4_topk_space;

typedef struct {
    void *grids;         /* of the IQ formats */
    unsigned *arrivals;  /* counters for last_to_arrive */
    float *mix_partials; /* [row][slice][32] */
    float *part_outputs; /* [row of a batch][part][head][head_size] */
    float *part_totals;  /* [row of a batch][part][head][top, total] */
    float *index_queries, *index_scores;
    float *block_scores; /* [row of a batch][whole block of entries], for candidates */
    dsv4_topk_space best_entries, best_blocks;
    uint16_t *rounded, *rounded_inner; /* the wide kernel's inputs, and those of `down` */
    size_t rounded_capacity;
    int32_t *routed_pairs, *group_count;
    dsv4_pair_group *groups;
    float *expert_inner, *expert_outputs; /* [pair][expert_size], [pair][hidden] */
    uint32_t *shard_blocks;
    uint64_t *gather_progress;
} dsv4_cuda_space;

/* Through the back end's `allocate`, which keeps any fault. */
dsv4_cuda_space dsv4_cuda_take_space(dsv4_backend *backend, const dsv4_backend_options *options);

/* Of each pinned staging buffer, and of the one on the device where weights land. */
size_t dsv4_cuda_staging_bytes(const dsv4_shape *shape);

static inline size_t dsv4_cuda_rounded_width(size_t cols)
{
    return dsv4_round_up(cols, DSV4_CUDA_WIDE_ROWS);
}

size_t dsv4_cuda_mixer_slices(const dsv4_shape *shape);

/* The device memory that a new back end takes. */
uint64_t dsv4_cuda_working_bytes(const dsv4_shape *shape, const dsv4_backend_options *options);

/* Refuses what the kernels have no room for. */
dsv4_status dsv4_cuda_check_shape(const dsv4_shape *shape, dsv4_error *err);

#endif
