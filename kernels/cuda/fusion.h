/* Small operations share a launch with their neighbours. The back end holds one back until it sees
 * what follows, and fusion.c has the rules. Fused or not, the same values are written. */
#ifndef DSV4_KERNELS_CUDA_FUSION_H
#define DSV4_KERNELS_CUDA_FUSION_H

#include "kernels/cuda/space.h"

/* The experts' outputs are summed, y goes into the streams, or both. */
typedef struct {
    size_t rows; /* 0 for neither */
    const float *expert_weights;
    size_t active_experts;
    float *expert_sum; /* NULL without experts */
    const float *y, *mix;
    float *streams; /* NULL if they stay as they are */
} dsv4_sublayer_end;

typedef enum { DSV4_NO_TASK, DSV4_SINKHORN, DSV4_CACHE_VECTORS, DSV4_KEEP_ITEMS } dsv4_task_kind;

/* Work that the next product does not depend on, and that can take a few blocks of its launch. */
typedef struct {
    dsv4_task_kind kind;
    dsv4_rows rows;
    dsv4_cache_update caches;
    float *mix; /* for Sinkhorn's iteration, with the carry matrix's logits */
} dsv4_side_task;

/* What the last block of one product does with all its outputs: a norm, or routing. */
typedef struct {
    size_t product;
    const float *norm;
    const dsv4_routing *routing;
    const dsv4_row *rows;
} dsv4_epilogue;

/* Either `end`, or a task and then products. */
typedef struct {
    dsv4_sublayer_end end;
    dsv4_side_task task;
    size_t rows, product_count;
    dsv4_product products[DSV4_CUDA_MAX_PRODUCTS];
    dsv4_matrix matrices[DSV4_CUDA_MAX_PRODUCTS];
} dsv4_held_operations;

#endif
