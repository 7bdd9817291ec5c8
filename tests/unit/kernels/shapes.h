/* Shapes at which back ends are compared. */
#ifndef DSV4_TESTS_KERNELS_SHAPES_H
#define DSV4_TESTS_KERNELS_SHAPES_H

#include "kernels/check/flash.h"
#include "kernels/shape.h"

#define V4_CONSTANTS .sinkhorn_iterations = 20, 1e-6f, 1e-6f, 1.5f, 2
#define V41_CONSTANTS .sinkhorn_iterations = 20, 1e-20f, 1e-6f, 1.5f, 2

static const dsv4_shape FLASH = {
    DSV4_FLASH_ATTENTION_SIZES,
    .vocabulary = 129280,
    .query_rank = 1024,
    .out_rank = 1024,
    .experts = 256,
    .active_experts = 6,
    .expert_size = 2048,
    .sinkhorn_iterations = 20,
    .norm_eps = 1e-6f,
    .mix_eps = 1e-6f,
    .route_scale = 1.5f,
    .swiglu_limit = 10,
};

static const dsv4_shape ODD = {.hidden = 37,
                               .heads = 35,
                               .head_size = 43,
                               .rope_size = 6,
                               .out_groups = 1,
                               .window = 5,
                               .index_heads = 19,
                               .index_size = 16,
                               .index_topk = 70,
                               .experts = 300,
                               .active_experts = 7,
                               .expert_size = 21,
                               V4_CONSTANTS};

enum { V41_FLASH, V41_TINY, V41_RAGGED, V41_SHAPE_COUNT };

/* The last has no size that fits a tile, and just enough candidates for its top-k indices. */
static const dsv4_shape V41_SHAPES[V41_SHAPE_COUNT] = {
    {.hidden = 5120,
     .heads = 64,
     .head_size = 512,
     .rope_size = 64,
     .out_groups = 8,
     .window = 128,
     .index_heads = 32,
     .index_size = 128,
     .index_topk = 512,
     .candidate_blocks = 2048,
     .candidate_size = 8,
     .experts = 384,
     .active_experts = 6,
     .expert_size = 2304,
     .engram_width = 6144,
     V41_CONSTANTS},
    {.hidden = 160,
     .heads = 4,
     .head_size = 128,
     .rope_size = 32,
     .out_groups = 2,
     .window = 32,
     .index_heads = 8,
     .index_size = 64,
     .index_topk = 16,
     .candidate_blocks = 6,
     .candidate_size = 8,
     .experts = 10,
     .active_experts = 3,
     .expert_size = 96,
     V41_CONSTANTS},
    {.hidden = 37,
     .heads = 19,
     .head_size = 96,
     .rope_size = 6,
     .out_groups = 1,
     .window = 5,
     .index_heads = 35,
     .index_size = 96,
     .index_topk = 13,
     .candidate_blocks = 5,
     .candidate_size = 3,
     .experts = 5,
     .active_experts = 2,
     .expert_size = 21,
     V41_CONSTANTS},
};

#endif
