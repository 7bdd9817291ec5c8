/* The sizes of DeepSeek-V4-Flash. */
#ifndef DSV4_TESTS_GPU_FLASH_H
#define DSV4_TESTS_GPU_FLASH_H

#include "kernels/shape.h"

static const dsv4_shape FLASH = {
    .vocabulary = 129280,
    .hidden = 4096,
    .heads = 64,
    .head_size = 512,
    .rope_size = 64,
    .query_rank = 1024,
    .out_groups = 8,
    .out_rank = 1024,
    .window = 128,
    .index_heads = 64,
    .index_size = 128,
    .index_picks = 512,
    .experts = 256,
    .active_experts = 6,
    .expert_size = 2048,
    .sinkhorn_iterations = 20,
    .norm_eps = 1e-6f,
    .mix_eps = 1e-6f,
    .route_scale = 1.5f,
    .swiglu_limit = 10,
};

#endif
