/* The mixture of experts. A token-expert *pair* is one row going to one expert: pair r * (active +
 * 1) + i is row r's choice i, and its last is the shared expert. */
#include "kernels/cuda/common.cuh"

namespace
{

constexpr int THREADS = 256;

struct routing {
    dsv4_routing op;
    const dsv4_row *rows;
    int experts, active, group_size;
    float scale;
    unsigned *arrivals;
    int32_t *routed_pairs, *group_count;
    dsv4_pair_group *groups;
};

/* sqrt(softplus(z)) */
DEVICE float affinity(float z)
{
    return sqrtf(z > 20 ? z : log1pf(expf(z)));
}

/* An expert is chosen if fewer than `active` beat it. The lower index wins a tie. */
DEVICE void choose_by_score(const routing &p, const float *logits, int32_t *chosen)
{
    uint32_t *ranks = reinterpret_cast<uint32_t *>(dynamic_shared());
    int32_t *winners = reinterpret_cast<int32_t *>(ranks + p.experts);
    for (int e = thread_id(); e < p.experts; e += THREADS)
        ranks[e] = dsv4_rank_of(affinity(logits[e]) + p.op.bias[e]);
    __syncthreads();
    for (int e = thread_id(); e < p.experts; e += THREADS) {
        int better = 0;
        for (int other = 0; other < p.experts; other++)
            better += other < e ? ranks[other] >= ranks[e] : ranks[other] > ranks[e];
        if (better < p.active)
            winners[better] = e;
    }
    __syncthreads();
    for (int i = thread_id(); i < p.active; i += THREADS) {
        int lower = 0;
        for (int other = 0; other < p.active; other++)
            lower += winners[other] < winners[i];
        chosen[lower] = winners[i];
    }
}

/* A counting sort. The order within an expert is left to chance, since it changes no bits. */
DEVICE void group_pairs(const routing &p)
{
    __shared__ int32_t pairs_placed, groups_made;
    int32_t *next = reinterpret_cast<int32_t *>(dynamic_shared()); /* [experts + 1] */
    const int choices = p.active + 1, routed_pairs = int(gridDim.x) * choices;
    const auto expert_of = [&](int routed_pair) {
        return routed_pair % choices < p.active
                   ? __ldcg(p.op.chosen + routed_pair - routed_pair / choices)
                   : p.experts;
    };
    for (int e = thread_id(); e <= p.experts; e += THREADS)
        next[e] = 0;
    if (thread_id() == 0)
        pairs_placed = groups_made = 0;
    __syncthreads();
    for (int routed_pair = thread_id(); routed_pair < routed_pairs; routed_pair += THREADS)
        atomicAdd(&next[expert_of(routed_pair)], 1);
    __syncthreads();
    for (int e = thread_id(); e <= p.experts; e += THREADS) {
        const int count = next[e];
        next[e] = atomicAdd(&pairs_placed, count);
        for (int done = 0; done < count; done += p.group_size)
            p.groups[atomicAdd(&groups_made, 1)] = {e, next[e] + done,
                                                    min(p.group_size, count - done)};
    }
    __syncthreads();
    for (int routed_pair = thread_id(); routed_pair < routed_pairs; routed_pair += THREADS)
        p.routed_pairs[atomicAdd(&next[expert_of(routed_pair)], 1)] = routed_pair;
    if (thread_id() == 0)
        *p.group_count = groups_made;
}

/* A block for each row. The last to finish groups all their pairs by expert. */
KERNEL(THREADS) route_and_group(PARAMETERS routing p)
{
    const size_t r = blockIdx.x;
    const float *logits = p.op.logits + r * p.experts;
    int32_t *chosen = p.op.chosen + r * p.active;
    if (p.op.table)
        for (int i = thread_id(); i < p.active; i += THREADS)
            chosen[i] = p.op.table[size_t(p.rows[r].token) * p.active + i];
    else
        choose_by_score(p, logits, chosen);
    __syncthreads();

    float mine = 0;
    for (int i = thread_id(); i < p.active; i += THREADS)
        mine += affinity(logits[chosen[i]]);
    /* The addend is for when every affinity underflows. */
    const float total = p.op.raw_weights ? 1 : block_sum(mine) + 1e-20f;
    for (int i = thread_id(); i < p.active; i += THREADS)
        p.op.weights[r * p.active + i] = affinity(logits[chosen[i]]) / total * p.scale;
    if (last_to_arrive(p.arrivals, gridDim.x))
        group_pairs(p);
}

struct combination {
    const float *outputs, *weights;
    float *y;
    size_t hidden, active;
};

KERNEL(THREADS) combine_experts(PARAMETERS combination p)
{
    const size_t r = blockIdx.x, c = blockIdx.y * THREADS + threadIdx.x;
    if (c >= p.hidden)
        return;
    const float *outputs = p.outputs + r * (p.active + 1) * p.hidden + c;
    float sum = outputs[p.active * p.hidden];
    for (size_t i = 0; i < p.active; i++)
        sum = fmaf(p.weights[r * p.active + i], outputs[i * p.hidden], sum);
    p.y[r * p.hidden + c] = sum;
}

void run_experts(dsv4_backend *backend, dsv4_rows rows, const dsv4_mixture *op)
{
    dsv4_cuda *cuda = cuda_of(backend);
    const dsv4_shape &s = backend->shape;
    const dsv4_cuda_space &space = cuda->space;
    const size_t experts = op->routing.experts, active = op->routing.active_experts;
    launch(cuda, NAMED(route_and_group), {rows.count}, THREADS, 4 * (experts + active),
           {op->routing, rows.at, int(experts), int(active),
            int(dsv4_cuda_group_size(cuda, rows.count, &op->routing)), s.route_scale,
            space.arrivals, space.routed_pairs, space.group_count, space.groups});
    dsv4_cuda_multiply_experts(cuda, rows.count, op);
    launch(cuda, NAMED(combine_experts), {rows.count, dsv4_ceil_div(s.hidden, THREADS)}, THREADS, 0,
           {space.expert_outputs, op->routing.weights, op->y, s.hidden, active});
}

} // namespace

void dsv4_cuda_install_experts(dsv4_cuda *cuda)
{
    cuda->base.ops.run_experts = run_experts;
}
