/* The top-k of any number of scores, within the launch that makes them. The scores are the leaves
 * of a tree. The last block to deliver to a node lists the node's best, and delivers those to the
 * node above. So no block sees more than a few times k scores at once. The lower index wins a tie.
 */
#ifndef DSV4_KERNELS_CUDA_TOPK_CUH
#define DSV4_KERNELS_CUDA_TOPK_CUH

#include "kernels/cuda/common.cuh"

constexpr int TOPK_THREADS = 256; /* one for each bin of the histogram */
constexpr int FAN_IN = DSV4_CUDA_TOPK_FAN_IN;

/* The lowest rank that wins, and how many of the scores with just that rank do. */
struct cutoff {
    uint32_t rank;
    int ties;
};

/* By a warp: moves the cutoff into the bin that holds it. Lane 0 has the 8 highest bins. */
DEVICE void refine(const int *histogram, int shift, cutoff &cut)
{
    const int top_bin = 255 - 8 * lane_id(), wanted = cut.ties;
    int mine = 0;
    for (int i = 0; i < 8; i++)
        mine += histogram[top_bin - i];
    int above = mine;
    for (int distance = 1; distance < WARP; distance *= 2) {
        const int earlier = __shfl_up_sync(ALL_LANES, above, distance);
        above += lane_id() >= distance ? earlier : 0;
    }
    above -= mine;
    __syncwarp();
    for (int bin = top_bin; bin > top_bin - 8; above += histogram[bin--])
        if (above < wanted && wanted <= above + histogram[bin])
            cut = {cut.rank | uint32_t(bin) << shift, wanted - above};
}

/* Radix selection, a byte at a time. Its atomics only count, so their order does not matter. */
DEVICE cutoff find_cutoff(const float *scores, int count, int wanted)
{
    __shared__ int histogram[256];
    __shared__ cutoff cut;
    if (thread_id() == 0)
        cut = {0, wanted};
    for (int shift = 24; shift >= 0; shift -= 8) {
        histogram[thread_id()] = 0;
        __syncthreads();
        const uint32_t known = cut.rank;
        for_each_loaded<16>(
            thread_id(), count, TOPK_THREADS, [&](int i) { return scores[i]; },
            [&](int, float score) {
                const uint32_t rank = dsv4_rank_of(score);
                if ((rank ^ known) >> shift < 256)
                    atomicAdd(&histogram[rank >> shift & 255], 1);
            });
        __syncthreads();
        if (warp_id() == 0)
            refine(histogram, shift, cut);
        __syncthreads();
    }
    return cut;
}

/* By a block: lists, ascending, the `wanted` highest scores, by put(place, index). Each warp counts
 * the winners in its stretch, and then writes them. */
template <typename Put> DEVICE void list_best(const float *scores, int count, int wanted, Put put)
{
    __shared__ int2 found[TOPK_THREADS / WARP]; /* above the cutoff, and at it */
    if (count <= wanted) {
        for (int i = thread_id(); i < count; i += TOPK_THREADS)
            put(i, i);
        return;
    }
    const cutoff cut = find_cutoff(scores, count, wanted);
    const int stretch = (count + TOPK_THREADS - 1) / TOPK_THREADS * WARP;
    const int start = warp_id() * stretch, end = min(start + stretch, count);
    /* No score has rank 0. */
    const auto rank_at = [&](int first) {
        return first + lane_id() < end ? dsv4_rank_of(scores[first + lane_id()]) : 0;
    };
    const auto scan = [&](int2 seen, bool listing) INLINED {
        for_each_loaded<8>(start, end, WARP, rank_at, [&](int first, uint32_t rank) INLINED {
            const uint32_t above = __ballot_sync(ALL_LANES, rank > cut.rank);
            const uint32_t level = __ballot_sync(ALL_LANES, rank == cut.rank);
            const uint32_t before = (1u << lane_id()) - 1;
            const int ties = seen.y + __popc(level & before);
            if (listing && (rank > cut.rank || (rank == cut.rank && ties < cut.ties)))
                put(seen.x + __popc(above & before) + min(ties, cut.ties), first + lane_id());
            seen = {seen.x + __popc(above), seen.y + __popc(level)};
        });
        return seen;
    };
    const int2 mine = scan({0, 0}, false);
    if (lane_id() == 0)
        found[warp_id()] = mine;
    __syncthreads();
    int2 earlier = {0, 0};
    for (int warp = 0; warp < warp_id(); warp++)
        earlier = {earlier.x + found[warp].x, earlier.y + found[warp].y};
    scan(earlier, true);
}

/* One row's. */
struct topk_tree {
    const float *scores;
    int count, wanted;
    int share; /* of the scores, that a block delivers at a time */
    dsv4_topk_space space;
    dsv4_contenders among; /* what the indices stand for */
    int32_t *best;

    METHOD bool is_contested() const
    {
        return count > wanted && wanted > 0;
    }
};

/* By a block, for a tree that is not contested. */
DEVICE void list_all(const topk_tree &tree)
{
    for (int i = thread_id(); i < min(tree.count, tree.wanted); i += TOPK_THREADS)
        tree.best[i] = int32_t(dsv4_contender(&tree.among, size_t(i)));
}

/* By a block that has written its share of the scores, from `first`. */
DEVICE void deliver_scores(const topk_tree &tree, int first)
{
    const int wanted = tree.wanted;
    const float *scores = tree.scores;
    const int32_t *indices = nullptr;
    dsv4_topk_space above = tree.space;
    for (int count = tree.count, share = tree.share;;) {
        const int width = ceil_div(FAN_IN * wanted, share) * share, nodes = ceil_div(count, width);
        const int node = first / width, begin = node * width, size = min(width, count - begin);
        if (!last_to_arrive(above.arrivals + node, unsigned(ceil_div(size, share))))
            return;
        first = node * wanted;
        list_best(scores + begin, size, wanted, [&](int place, int i) {
            const int32_t index = indices ? indices[begin + i] : begin + i;
            if (nodes == 1) {
                tree.best[place] = int32_t(dsv4_contender(&tree.among, size_t(index)));
            } else {
                above.scores[first + place] = scores[begin + i];
                above.indices[first + place] = index;
            }
        });
        if (nodes == 1)
            return;
        count = (nodes - 1) * wanted + min(wanted, count - (nodes - 1) * width);
        share = wanted;
        scores = above.scores;
        indices = above.indices;
        above.scores += nodes * wanted;
        above.indices += nodes * wanted;
        above.arrivals += nodes;
    }
}

#endif
