/* A cache, in the GPU's spare memory, of the experts that live on the host. Kernels manage it, so a
 * graph serves every step and the host never waits.
 *
 * An expert's score is the share of each step's tokens that chose it, summed with decay. So a
 * prompt's chunk counts as much as one decoded token, and flushes nothing. A missing expert takes
 * the slot of the one with the lowest score, if its own is higher. If not, it passes through a
 * staging slot. Those are few, so a step uses them in *waves*. Either way it is read once. */
#include <algorithm>

#include "kernels/cuda/tiles.cuh"

extern "C" {
#include "base/log.h"
}

struct dsv4_expert_use {
    double priority; /* log2(score) + time, which the passing of time does not change */
    uint64_t step;   /* the last that used it */
    int32_t slot;    /* plus 1, or 0 */
};

struct dsv4_expert_fetch {
    const uint4 *from;
    uint4 *to;
    int words, wave;
    dsv4_expert_matrices kind;
};

struct dsv4_expert_cache_state {
    uint64_t steps; /* of a layer */
    dsv4_expert_counts counts;
    int32_t fetch_count;
};

namespace
{

constexpr int THREADS = 256, WARPS = THREADS / WARP;
constexpr size_t MOST_WAVES = 32, FETCHING_BLOCKS = 64;
constexpr size_t LEFT_FREE = size_t(768) << 20;
constexpr double HALF_LIFE = 64; /* in steps of the whole stage */
constexpr double START = 64;     /* the time at which a priority of 0 is as good as no use */

struct planning {
    dsv4_expert_cache cache;
    const dsv4_expert *on_host; /* this layer's */
    const dsv4_pair_group *groups;
    const int32_t *group_count;
    dsv4_expert_counts *published;
    int first_use, rows;
};

/* Points the step's copy of an expert at a slot, and if `wave` is not negative has it fetched. */
DEVICE void place_expert(const planning &p, int e, size_t slot, int wave)
{
    const dsv4_expert_cache &cache = p.cache;
    uint8_t *to = cache.slots + slot * cache.slot_bytes;
    dsv4_expert &expert = cache.placed[e];
    expert = p.on_host[e];
    cache.wave_of[e] = max(wave, 0);
    for (int i = 0; i < 3; i++) {
        dsv4_matrix &matrix = i == 0 ? expert.gate : i == 1 ? expert.up : expert.down;
        const size_t bytes = tiled_bytes(matrix);
        if (wave >= 0)
            cache.fetches[cache.state->fetch_count++] = {
                static_cast<const uint4 *>(matrix.repacked), reinterpret_cast<uint4 *>(to),
                int(bytes / sizeof(uint4)), wave, i < 2 ? DSV4_GATE_AND_UP : DSV4_DOWN};
        matrix.repacked = to;
        to += bytes;
    }
}

/* By a block: an empty slot, or else the one with the lowest score that this step does not use, or
 * else -1. */
DEVICE int find_victim(const dsv4_expert_cache &cache, uint64_t step, double time)
{
    __shared__ uint2 of_warp[WARPS];
    uint32_t worst = 0, at = 0;
    for (uint32_t slot = threadIdx.x; slot < cache.kept_slots; slot += THREADS) {
        const int32_t owner = cache.owners[slot];
        const dsv4_expert_use &use = cache.uses[max(owner - 1, 0)];
        const uint32_t rank = owner == 0         ? UINT32_MAX
                              : use.step == step ? 0
                                                 : dsv4_rank_of(float(time - use.priority));
        at = rank > worst ? slot : at;
        worst = max(worst, rank);
    }
    const uint32_t top = __reduce_max_sync(ALL_LANES, worst);
    at = __reduce_max_sync(ALL_LANES, worst == top ? at : 0);
    if (lane_id() == 0)
        of_warp[warp_id()] = {top, at};
    __syncthreads();
    uint2 victim = {};
    for (const uint2 found : of_warp)
        victim = found.x > victim.x ? found : victim;
    return victim.x > 0 ? int(victim.y) : -1;
}

/* By one thread. */
DEVICE void admit_or_stage(const planning &p, int e, int victim, int &staged)
{
    const dsv4_expert_cache &cache = p.cache;
    dsv4_expert_use &use = cache.uses[p.first_use + e];
    const int32_t owner = victim < 0 ? 0 : cache.owners[victim];
    const bool is_admitted =
        victim >= 0 && (owner == 0 || use.priority > cache.uses[owner - 1].priority);
    if (is_admitted) {
        if (owner > 0)
            cache.uses[owner - 1].slot = 0;
        cache.owners[victim] = p.first_use + e + 1;
        use.slot = victim + 1;
    }
    const int slots = int(cache.staging_slots);
    place_expert(p, e, is_admitted ? size_t(victim) : cache.kept_slots + size_t(staged % slots),
                 is_admitted ? 0 : staged / slots);
    staged += !is_admitted;
    cache.state->counts.misses++;
}

/* One block. */
KERNEL(THREADS) plan_fetches(PARAMETERS planning p)
{
    __shared__ int32_t hits;
    await_previous();
    const dsv4_expert_cache &cache = p.cache;
    const int experts = int(cache.routed);
    const uint64_t step = cache.state->steps + 1;
    const double time = START + double(step) / (HALF_LIFE * double(cache.layers));
    int32_t *pairs =
        reinterpret_cast<int32_t *>(dynamic_shared()); /* of the experts that are missing */
    for (int e = thread_id(); e <= experts; e += THREADS)
        pairs[e] = 0;
    __syncthreads();
    if (thread_id() == 0) {
        hits = cache.state->fetch_count = 0;
        cache.state->steps = step;
        cache.placed[experts] = p.on_host[experts]; /* the shared one is on the GPU */
    }
    for (int g = thread_id(); g < *p.group_count; g += THREADS)
        atomicAdd(&pairs[p.groups[g].expert], p.groups[g].count);
    __syncthreads();

    for (int e = thread_id(); e < experts; e += THREADS) {
        dsv4_expert_use &use = cache.uses[p.first_use + e];
        if (pairs[e] == 0)
            continue;
        use.priority =
            time + log2f(exp2f(float(use.priority - time)) + float(pairs[e]) / float(p.rows));
        use.step = step;
        if (use.slot == 0)
            continue;
        place_expert(p, e, size_t(use.slot - 1), -1);
        pairs[e] = 0;
        atomicAdd(&hits, 1);
    }
    __syncthreads();
    for (int e = 0, staged = 0; e < experts; e++) {
        if (pairs[e] == 0)
            continue;
        const int victim = find_victim(cache, step, time);
        if (thread_id() == 0)
            admit_or_stage(p, e, victim, staged);
        __syncthreads();
    }
    if (thread_id() == 0) {
        cache.state->counts.hits += uint64_t(hits);
        *p.published = cache.state->counts;
    }
}

struct fetching {
    const dsv4_expert_fetch *fetches;
    const dsv4_expert_cache_state *state;
    int wave;
    dsv4_expert_matrices which;
};

KERNEL(THREADS) fetch_experts(PARAMETERS fetching p)
{
    await_previous();
    for (int i = 0; i < p.state->fetch_count; i++) {
        const dsv4_expert_fetch fetch = p.fetches[i];
        if (fetch.wave == p.wave && (fetch.kind & p.which))
            for_each_loaded<4>(
                int(blockIdx.x) * THREADS + thread_id(), fetch.words, int(gridDim.x) * THREADS,
                [&](int at) { return __ldcs(fetch.from + at); },
                [&](int at, uint4 word) { fetch.to[at] = word; });
    }
}

size_t largest_expert_bytes(const dsv4_host_experts &on_host)
{
    size_t most = 0;
    for (size_t layer = 0; layer < on_host.layers; layer++)
        for (size_t e = 0; e < on_host.routed; e++) {
            const dsv4_expert &expert = on_host.experts[layer * (on_host.routed + 1) + e];
            most = std::max(most, tiled_bytes(expert.gate) + tiled_bytes(expert.up) +
                                      tiled_bytes(expert.down));
        }
    return most;
}

void cache_experts(dsv4_backend *backend, const dsv4_host_experts *on_host)
{
    dsv4_cuda *cuda = cuda_of(backend);
    dsv4_expert_cache &cache = cuda->expert_cache = {};
    const size_t all = on_host->layers * on_host->routed;
    if (all == 0)
        return;
    cache.slot_bytes = dsv4_round_up(largest_expert_bytes(*on_host), 256);
    /* Another job may have taken memory since it was planned. */
    size_t free_bytes = 0, total_bytes;
    dsv4_cuda_note(cuda, cudaMemGetInfo(&free_bytes, &total_bytes));
    const size_t bytes =
        dsv4_min(on_host->cache_bytes, free_bytes - dsv4_min(free_bytes, LEFT_FREE));
    const size_t slots = dsv4_min(bytes / cache.slot_bytes, all);
    const bool is_usable = slots * MOST_WAVES >= on_host->routed;
    if (!is_usable)
        dsv4_log("warning: %s has no room for a cache of experts, so it reads them from the host "
                 "each time",
                 cuda->name);
    else if (bytes < on_host->cache_bytes && slots < all)
        dsv4_log("warning: %s has only %zu MB left for its cache of experts", cuda->name,
                 bytes / 1000000);
    if (!is_usable)
        return;
    cache.staging_slots =
        slots == all ? 0 : dsv4_min(slots, dsv4_ceil_div(on_host->routed, DSV4_CUDA_WAVES));
    cache.kept_slots = slots - cache.staging_slots;
    cuda->cached_experts = on_host->experts;
    cache.layers = on_host->layers;
    cache.routed = on_host->routed;
    take(cuda, cache.slots, slots * cache.slot_bytes);
    take(cuda, cache.owners, cache.kept_slots);
    take(cuda, cache.uses, all);
    take(cuda, cache.state, 1);
    take(cuda, cache.placed, cache.routed + 1);
    take(cuda, cache.wave_of, cache.routed + 1);
    take(cuda, cache.fetches, 3 * cache.routed);
}

} // namespace

dsv4_expert_waves dsv4_cuda_plan_waves(dsv4_cuda *cuda, size_t rows, const dsv4_mixture *op)
{
    const dsv4_expert_cache &cache = cuda->expert_cache;
    size_t layer = 0;
    while (layer < cache.layers && op->experts != cuda->cached_experts + layer * (cache.routed + 1))
        layer++;
    if (layer == cache.layers)
        return {op->resident_experts, nullptr, 1};
    launch(cuda, NAMED(plan_fetches), {1}, THREADS, (cache.routed + 1) * sizeof(int32_t),
           {cache, op->resident_experts, cuda->space.groups, cuda->space.group_count,
            cuda->expert_counts, int(layer * cache.routed), int(rows)});
    const size_t most = dsv4_min(cache.routed, rows * op->routing.active_experts);
    return {cache.placed, cache.wave_of,
            cache.staging_slots > 0 ? dsv4_ceil_div(most, cache.staging_slots) : 1};
}

void dsv4_cuda_fetch_wave(dsv4_cuda *cuda, size_t wave, dsv4_expert_matrices which)
{
    launch(cuda, NAMED(fetch_experts), {dsv4_min(FETCHING_BLOCKS, cuda->multiprocessors)}, THREADS,
           0, {cuda->expert_cache.fetches, cuda->expert_cache.state, int(wave), which});
}

void dsv4_cuda_install_expert_cache(dsv4_cuda *cuda)
{
    cuda->base.ops.cache_experts = cache_experts;
}
