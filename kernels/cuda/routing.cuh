/* Choosing experts, and grouping the rows by them. A token-expert *pair* is one row going to one
 * expert: pair r * (active + 1) + i is row r's choice i, and its last is the shared expert. */
#ifndef DSV4_KERNELS_CUDA_ROUTING_CUH
#define DSV4_KERNELS_CUDA_ROUTING_CUH

#include "kernels/cuda/common.cuh"

struct routing {
    dsv4_routing op;
    const dsv4_row *rows;
    int row_count, experts, active, group_size;
    float scale;
    int32_t *routed_pairs, *group_count;
    dsv4_pair_group *groups;

    size_t shared_bytes() const
    {
        return sizeof(uint32_t) * TASK_WARPS * size_t(experts);
    }
};

static inline routing routing_of(const dsv4_cuda *cuda, dsv4_rows rows, const dsv4_routing &op)
{
    const dsv4_cuda_space &space = cuda->space;
    return {op,
            rows.at,
            int(rows.count),
            int(op.experts),
            int(op.active_experts),
            int(dsv4_cuda_group_size(cuda, rows.count, &op)),
            cuda->base.shape.route_scale,
            space.routed_pairs,
            space.group_count,
            space.groups};
}

/* sqrt(softplus(z)) */
DEVICE float affinity(float z)
{
    return sqrtf(z > 20 ? z : log1pf(expf(z)));
}

/* By a warp. The lower index wins a tie. A winner's rank becomes 0, which no score has. */
DEVICE void choose_by_score(const routing &p, const float *logits, int32_t *chosen)
{
    uint32_t *ranks = reinterpret_cast<uint32_t *>(dynamic_shared()) + warp_id() * p.experts;
    for_each_loaded<8>(
        lane_id(), p.experts, WARP,
        [&](int e) {
            return float2{logits[e], p.op.bias[e]};
        },
        [&](int e, float2 v) { ranks[e] = dsv4_rank_of(affinity(v.x) + v.y); });
    for (int round = 0; round < p.active; round++) {
        uint32_t best = 0, at = 0;
        for (int e = lane_id(); e < p.experts; e += WARP)
            if (ranks[e] > best) {
                best = ranks[e];
                at = uint32_t(e);
            }
        const bool ties = best == __reduce_max_sync(ALL_LANES, best);
        if (at == ~__reduce_max_sync(ALL_LANES, ties ? ~at : 0) && ties)
            ranks[at] = 0;
    }
    for (int first = 0, count = 0; first < p.experts; first += WARP) {
        const bool won = first + lane_id() < p.experts && ranks[first + lane_id()] == 0;
        const uint32_t winners = __ballot_sync(ALL_LANES, won);
        if (won)
            chosen[count + __popc(winners & ((1u << lane_id()) - 1))] = first + lane_id();
        count += __popc(winners);
    }
}

/* By a warp. */
DEVICE void route_row(const routing &p, size_t r)
{
    const float *logits = p.op.logits + r * p.experts;
    int32_t *chosen = p.op.chosen + r * p.active;
    if (p.op.table)
        for (int i = lane_id(); i < p.active; i += WARP)
            chosen[i] = p.op.table[size_t(p.rows[r].token) * p.active + i];
    else
        choose_by_score(p, logits, chosen);
    __syncwarp();

    float mine = 0;
    for (int i = lane_id(); i < p.active; i += WARP)
        mine += affinity(logits[chosen[i]]);
    /* The addend is for when every affinity underflows. */
    const float total = p.op.raw_weights ? 1 : lanes_sum(mine) + 1e-20f;
    for (int i = lane_id(); i < p.active; i += WARP)
        p.op.weights[r * p.active + i] = affinity(logits[chosen[i]]) / total * p.scale;
}

/* By a block: a counting sort. The order within an expert is left to chance, since it changes no
 * bits. An expert's groups are adjacent, so that they read its weights at about the same time. */
DEVICE void group_pairs(const routing &p)
{
    __shared__ int32_t pairs_placed, groups_made;
    int32_t *next = reinterpret_cast<int32_t *>(dynamic_shared()); /* [experts + 1] */
    const int choices = p.active + 1, pairs = p.row_count * choices;
    const auto expert_of = [&](int pair) {
        return pair % choices < p.active ? p.op.chosen[pair - pair / choices] : p.experts;
    };
    for (int e = thread_id(); e <= p.experts; e += TASK_THREADS)
        next[e] = 0;
    if (thread_id() == 0)
        pairs_placed = groups_made = 0;
    __syncthreads();
    for_each_loaded<8>(thread_id(), pairs, TASK_THREADS, expert_of,
                       [&](int, int e) { atomicAdd(&next[e], 1); });
    __syncthreads();
    for (int e = thread_id(); e <= p.experts; e += TASK_THREADS) {
        const int count = next[e];
        if (count == 0)
            continue;
        next[e] = atomicAdd(&pairs_placed, count);
        int group = atomicAdd(&groups_made, ceil_div(count, p.group_size));
        for (int done = 0; done < count; done += p.group_size)
            p.groups[group++] = {e, next[e] + done, min(p.group_size, count - done)};
    }
    __syncthreads();
    for_each_loaded<8>(thread_id(), pairs, TASK_THREADS, expert_of,
                       [&](int pair, int e) { p.routed_pairs[atomicAdd(&next[e], 1)] = pair; });
    if (thread_id() == 0)
        *p.group_count = groups_made;
}

/* By a block, for a few rows. */
DEVICE void route_all(const routing &p)
{
    for (int r = warp_id(); r < p.row_count; r += TASK_WARPS)
        route_row(p, size_t(r));
    __syncthreads();
    group_pairs(p);
}

#endif
