/* The indexer: rounds a row's queries, scores its contenders against them all, and picks the best.
 * Rounded queries and keys are exact in BF16, so tensor cores lose nothing here. */
#include "kernels/cuda/vectors.cuh"

namespace
{

constexpr int THREADS = 256, WARPS = THREADS / WARP, TOPK_THREADS = 512;
constexpr int HEAD_BATCH = DSV4_CUDA_HEAD_BATCH, TILE_KEYS = 16, RUN = DSV4_FP4_RUN;

/* The grid's y is the row of the batch. */
struct selecting {
    dsv4_selection op;
    dsv4_shape shape;
    const dsv4_row *rows;
    size_t first_row, max_entries;
    int heads, size, topk_indices;
    bool tensor;
    float *all_queries, *all_scores, *all_block_scores;

    METHOD size_t row() const
    {
        return first_row + blockIdx.y;
    }

    METHOD dsv4_contenders contenders() const
    {
        return dsv4_contenders_of(&shape, &op, rows, row());
    }

    /* How many keys must be scored: none while the row can take them all. Its candidates then leave
     * nothing out either, since they hold at least `index_topk` entries. */
    METHOD int contested(const dsv4_contenders &among) const
    {
        return int(among.count) > topk_indices ? int(among.count) : 0;
    }

    METHOD const uint8_t *key(const dsv4_contenders &among, int index) const
    {
        return dsv4_paged_item(&op.keys, &rows[row()], dsv4_contender(&among, size_t(index)));
    }

    /* Floats [head][size], or for tensor cores uint4 [head / 8][run][head % 8][part]. */
    METHOD float *queries() const
    {
        return all_queries + blockIdx.y * dsv4_round_up(size_t(heads), HEAD_BATCH) * size;
    }

    METHOD float *scores() const
    {
        return all_scores + blockIdx.y * max_entries;
    }

    METHOD float add_head(float score, int h, float dot) const
    {
        return h < heads ? fmaf(op.weights[row() * heads + h], dot < 0 ? 0 : dot, score) : score;
    }
};

/* A warp for each head. For tensor cores, a lane's word i of a run is its columns i and i + 4 of
 * the 8 from 8 * part, which is how a word of a key comes apart. */
KERNEL(THREADS) round_queries(PARAMETERS selecting p)
{
    __shared__ float vectors[WARPS][MAX_HEAD_SIZE];
    const int h = int(blockIdx.x) * WARPS + warp_id();
    if (h >= p.heads || p.contested(p.contenders()) == 0)
        return;
    float *query = vectors[warp_id()];
    for (int c = lane_id(); c < p.size; c += WARP)
        query[c] = p.op.queries[(p.row() * p.heads + h) * p.size + c];
    rotate_tail(query, p.op.format, p.op.frequencies, size_t(p.rows[p.row()].position), 1);
    round_vector(p.op.format, query, nullptr);

    for (int c = lane_id(); !p.tensor && c < p.size; c += WARP)
        p.queries()[h * p.size + c] = query[c];
    uint32_t *words = reinterpret_cast<uint32_t *>(p.queries());
    for (int i = lane_id(); p.tensor && i < p.size / 2; i += WARP) {
        const int c = i / 4 * 8 + i % 4;
        words[((h / 8 * (p.size / RUN) + c / RUN) * 8 + h % 8) * 16 + i % 16] =
            round_pair(query[c], query[c + 4]);
    }
}

/* A thread for each key. */
KERNEL(THREADS) plain_scores(PARAMETERS selecting p)
{
    constexpr int TOGETHER = 8;
    const dsv4_contenders among = p.contenders();
    const int count = p.contested(among);
    for (int k = int(blockIdx.x) * THREADS + thread_id(); k < count;
         k += int(gridDim.x) * THREADS) {
        const uint8_t *key = p.key(among, k);
        float score = 0;
        for (int first = 0; first < p.heads; first += TOGETHER) {
            float dots[TOGETHER] = {};
            for (int c = 0; c < p.size; c++) {
                const float value = dsv4_cache_value(&p.op.format, key, size_t(c));
                UNROLLED
                for (int i = 0; i < TOGETHER; i++)
                    dots[i] = fmaf(p.queries()[(first + i) * p.size + c], value, dots[i]);
            }
            UNROLLED
            for (int i = 0; i < TOGETHER; i++)
                score = p.add_head(score, first + i, dots[i]);
        }
        p.scores()[k] = score;
    }
}

/* The lane's 8 columns of one run of a packed key, as the operands of two mma. */
DEVICE void decode_run(const selecting &p, const uint8_t *key, int run, quad (&out)[2])
{
    const uint32_t word = load_as<uint32_t>(key + run * RUN / 2 + 4 * (lane_id() % 4));
    const uint32_t scale = key[p.size / 2 + run];
    uint32_t pairs[4];
    UNROLLED
    for (int i = 0; i < 4; i++)
        pairs[i] = scale_pair(pair_from_nibbles(word >> 4 * i), scale);
    out[0] = {pairs[0], pairs[1]};
    out[1] = {pairs[2], pairs[3]};
}

/* A warp for each 16 keys, which takes HEADS heads at a time. */
template <int HEADS> KERNEL(THREADS) tensor_scores(PARAMETERS selecting p)
{
    const dsv4_contenders among = p.contenders();
    const int count = p.contested(among), runs = p.size / RUN;
    const uint4 *queries = reinterpret_cast<const uint4 *>(p.queries()) + lane_id();
    for (int first = (int(blockIdx.x) * WARPS + warp_id()) * TILE_KEYS; first < count;
         first += int(gridDim.x) * WARPS * TILE_KEYS) {
        const int k = first + lane_id() / 4;
        const uint8_t *upper = p.key(among, min(k, count - 1));
        const uint8_t *lower = p.key(among, min(k + 8, count - 1));
        float scores[2] = {};
        for (int h = 0; h < p.heads; h += HEADS) {
            float dots[HEADS / 8][4] = {};
#pragma unroll 2
            for (int run = 0; run < runs; run++) {
                quad a[2], b[2];
                decode_run(p, upper, run, a);
                decode_run(p, lower, run, b);
                UNROLLED
                for (int n = 0; n < HEADS / 8; n++) {
                    const uint4 q = __ldg(queries + ((h / 8 + n) * runs + run) * WARP);
                    mma_quads(dots[n], a[0], b[0], {q.x, q.y});
                    mma_quads(dots[n], a[1], b[1], {q.z, q.w});
                }
            }
            UNROLLED
            for (int i = 0; i < HEADS / 2; i++)
                scores[i / 2 % 2] =
                    p.add_head(scores[i / 2 % 2], h + i / 4 * 8 + 2 * (lane_id() % 4) + i % 2,
                               dots[i / 4][i % 4]);
        }
        UNROLLED
        for (int half = 0; half < 2; half++) {
            const float score = lanes_sum<4>(scores[half]);
            if (lane_id() % 4 == 0 && k + 8 * half < count)
                p.scores()[k + 8 * half] = score;
        }
    }
}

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
        if (thread_id() < 256)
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

/* By a block: lists, ascending, the contenders with the `wanted` highest scores. Each warp counts
 * the winners in its stretch, and then writes them. */
DEVICE void list_best(const float *scores, const dsv4_contenders &among, int wanted, int32_t *best)
{
    __shared__ int2 found[TOPK_THREADS / WARP]; /* above the cutoff, and at it */
    const int count = int(among.count);
    if (count <= wanted || wanted == 0) {
        for (int i = thread_id(); i < min(count, wanted); i += TOPK_THREADS)
            best[i] = int32_t(dsv4_contender(&among, size_t(i)));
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
                best[seen.x + __popc(above & before) + min(ties, cut.ties)] =
                    int32_t(dsv4_contender(&among, size_t(first) + lane_id()));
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

DEVICE float highest(const float *scores, size_t count)
{
    float best = scores[0];
    for_each_loaded<8>(
        1, int(count), 1, [&](int i) { return scores[i]; },
        [&](int, float score) { best = dsv4_rank_of(score) > dsv4_rank_of(best) ? score : best; });
    return best;
}

/* The newest block of entries always, and the best of the others, by their highest scores. */
DEVICE void choose_candidates(const selecting &p, size_t entries)
{
    const size_t size = p.shape.candidate_size, older = (entries - 1) / size;
    const size_t wanted = dsv4_min(older, p.shape.candidate_blocks - 1);
    int32_t *candidates = p.op.candidates + p.row() * p.shape.candidate_blocks;
    float *block_scores = p.all_block_scores + blockIdx.y * (p.max_entries / size);
    for (size_t b = threadIdx.x; wanted < older && b < older; b += TOPK_THREADS)
        block_scores[b] = highest(p.scores() + b * size, size);
    if (thread_id() == 0)
        candidates[wanted] = int32_t(older);
    __syncthreads();
    list_best(block_scores, {older}, int(wanted), candidates);
}

/* A block for each row's top-k indices, and another if it makes candidates. */
KERNEL(TOPK_THREADS) topk_of_entries(PARAMETERS selecting p)
{
    const dsv4_contenders among = p.contenders();
    if (blockIdx.x == 0)
        list_best(p.scores(), among, p.topk_indices, p.op.topk_indices + p.row() * p.topk_indices);
    else if (among.count > 0)
        choose_candidates(p, among.count);
}

void select_entries(dsv4_backend *backend, dsv4_rows rows, const dsv4_selection *op)
{
    dsv4_cuda *cuda = cuda_of(backend);
    const dsv4_shape &s = backend->shape;
    const size_t max_entries = cuda->options.max_entries;
    const size_t most = op->candidates && !op->makes_candidates
                            ? dsv4_min(max_entries, s.candidate_blocks * s.candidate_size)
                            : max_entries;
    const dsv4_rounding rounding = op->format.rounding;
    const bool tensor = cuda->tensor_cores && op->format.packed && s.index_size % RUN == 0 &&
                        (rounding == DSV4_ROUND_FP4 || rounding == DSV4_ROUND_FP4_PLAIN);
    const auto score = !tensor ? NAMED(plain_scores)
                       : s.index_heads > HEAD_BATCH / 2
                           ? named(tensor_scores<HEAD_BATCH>, "tensor_scores")
                           : named(tensor_scores<HEAD_BATCH / 2>, "tensor_scores");
    selecting p = {*op,
                   s,
                   rows.at,
                   0,
                   max_entries,
                   int(s.index_heads),
                   int(s.index_size),
                   int(s.index_topk),
                   tensor,
                   cuda->space.index_queries,
                   cuda->space.index_scores,
                   cuda->space.block_scores};
    for (; p.first_row < rows.count; p.first_row += ROW_BATCH) {
        const size_t batch = dsv4_min(ROW_BATCH, rows.count - p.first_row);
        const size_t blocks = dsv4_min(dsv4_ceil_div(most, tensor ? WARPS * TILE_KEYS : THREADS),
                                       dsv4_ceil_div(4 * cuda->multiprocessors, batch));
        if (most > s.index_topk) {
            launch(cuda, NAMED(round_queries), {dsv4_ceil_div(s.index_heads, WARPS), batch},
                   THREADS, 0, p);
            launch(cuda, score, {blocks, batch}, THREADS, 0, p);
        }
        launch(cuda, NAMED(topk_of_entries), {op->makes_candidates ? 2u : 1u, batch}, TOPK_THREADS,
               0, p);
    }
}

} // namespace

void dsv4_cuda_install_selection(dsv4_cuda *cuda)
{
    cuda->base.ops.select = select_entries;
}
