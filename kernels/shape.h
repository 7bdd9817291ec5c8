/* The sizes and constants of a model that operations need. */
#ifndef DSV4_KERNELS_SHAPE_H
#define DSV4_KERNELS_SHAPE_H

#include "base/util.h"

enum {
    DSV4_STREAMS = 4,
    /* A sublayer's hyper-connection coefficients: pre[4], post[4], then carry[from 4][to 4]. */
    DSV4_MIX_POST = DSV4_STREAMS,
    DSV4_MIX_CARRY = 2 * DSV4_STREAMS,
    DSV4_MIX_SIZE = DSV4_MIX_CARRY + DSV4_STREAMS * DSV4_STREAMS,
    /* Operations keep vectors of these lengths on the stack. */
    DSV4_MAX_HEAD_SIZE = 4096,
    DSV4_MAX_EXPERTS = 4096,
};

typedef struct {
    size_t vocabulary, hidden;
    size_t heads, head_size, rope_size; /* the last rope_size values of a head rotate */
    size_t query_rank, out_groups, out_rank;
    size_t window;
    size_t index_heads, index_size, index_topk;
    size_t candidate_blocks, candidate_size; /* 0 if every indexer chooses among all entries */
    size_t experts, active_experts, expert_size;
    size_t engram_width; /* of the rows that a token fetches for one layer, together; or 0 */
    size_t sinkhorn_iterations;
    float norm_eps, mix_eps, route_scale;
    float swiglu_limit; /* INFINITY for no clamp */
} dsv4_shape;

/* The most columns that any of the model's matrices has. */
static inline size_t dsv4_widest_input(const dsv4_shape *shape)
{
    const size_t attention =
        dsv4_max(shape->heads * shape->head_size / shape->out_groups,
                 dsv4_max(shape->query_rank, shape->out_groups * shape->out_rank));
    const size_t others = dsv4_max(DSV4_STREAMS * shape->hidden, shape->expert_size);
    return dsv4_max(dsv4_max(attention, shape->head_size), dsv4_max(others, shape->engram_width));
}

#endif
