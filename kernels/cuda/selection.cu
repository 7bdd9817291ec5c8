/* The indexer: rounds a row's queries, scores its contenders against them all, and lists the best.
 * Rounded queries and keys are exact in BF16, so tensor cores lose nothing here. */
#include "kernels/cuda/topk.cuh"
#include "kernels/cuda/vectors.cuh"

namespace
{

constexpr int THREADS = TOPK_THREADS, WARPS = THREADS / WARP;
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
    dsv4_topk_space best_entries, best_blocks;
    int span; /* the keys that a block scores at a time */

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

    METHOD float *block_scores() const
    {
        return all_block_scores + blockIdx.y * (max_entries / shape.candidate_size);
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
    await_previous();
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
DEVICE void score_plainly(const selecting &p, const dsv4_contenders &among, int begin, int end)
{
    constexpr int TOGETHER = 8;
    for (int k = begin + thread_id(); k < end; k += THREADS) {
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
template <int HEADS>
DEVICE void score_on_tensor_cores(const selecting &p, const dsv4_contenders &among, int begin,
                                  int end)
{
    const int runs = p.size / RUN;
    const uint4 *queries = reinterpret_cast<const uint4 *>(p.queries()) + lane_id();
    for (int first = begin + warp_id() * TILE_KEYS; first < end; first += WARPS * TILE_KEYS) {
        const int k = first + lane_id() / 4;
        const uint8_t *upper = p.key(among, min(k, end - 1));
        const uint8_t *lower = p.key(among, min(k + 8, end - 1));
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
                    const uint4 q = queries[((h / 8 + n) * runs + run) * WARP];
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
            if (lane_id() % 4 == 0 && k + 8 * half < end)
                p.scores()[k + 8 * half] = score;
        }
    }
}

DEVICE float highest(const float *scores, size_t count)
{
    float best = scores[0];
    for_each_loaded<8>(
        1, int(count), 1, [&](int i) { return scores[i]; },
        [&](int, float score) { best = dsv4_rank_of(score) > dsv4_rank_of(best) ? score : best; });
    return best;
}

DEVICE dsv4_topk_space space_of_row(dsv4_topk_space all, int wanted)
{
    const size_t nodes = blockIdx.y * all.nodes;
    return {all.scores + nodes * wanted, all.indices + nodes * wanted, all.arrivals + nodes};
}

DEVICE topk_tree tree_of_entries(const selecting &p, const dsv4_contenders &among)
{
    return {p.scores(),
            int(among.count),
            p.topk_indices,
            p.span,
            space_of_row(p.best_entries, p.topk_indices),
            among,
            p.op.topk_indices + p.row() * p.topk_indices};
}

/* The candidates are the best blocks of entries by their highest scores, and then the newest. This
 * is the tree of the older ones. */
DEVICE topk_tree tree_of_blocks(const selecting &p, const dsv4_contenders &among)
{
    const size_t size = p.shape.candidate_size, older = (among.count - 1) / size;
    const int wanted = int(p.shape.candidate_blocks) - 1;
    return {p.block_scores(),
            int(older),
            wanted,
            p.span / int(size),
            space_of_row(p.best_blocks, wanted),
            {older},
            p.op.candidates + p.row() * p.shape.candidate_blocks};
}

/* By a block, once it has written the span's scores. */
DEVICE void score_blocks(const selecting &p, const topk_tree &tree, int first)
{
    const size_t size = p.shape.candidate_size;
    __syncthreads();
    for (int b = first + thread_id(); b < min(first + tree.share, tree.count); b += THREADS)
        p.block_scores()[b] = highest(p.scores() + b * size, size);
}

/* score(among, first, end) writes a span's scores. */
template <typename Score> DEVICE void score_and_choose(const selecting &p, Score score)
{
    await_previous();
    const dsv4_contenders among = p.contenders();
    const int trees = p.op.makes_candidates && p.op.candidates && among.count > 0 ? 2 : 1,
              count = p.contested(among);
    for (int t = 0; blockIdx.x == 0 && t < trees; t++) {
        const topk_tree tree = t ? tree_of_blocks(p, among) : tree_of_entries(p, among);
        if (!tree.is_contested())
            list_all(tree);
        if (t && thread_id() == 0)
            tree.best[min(tree.count, tree.wanted)] = tree.count;
    }
    for (int span = int(blockIdx.x); span * p.span < count; span += int(gridDim.x)) {
        score(among, span * p.span, min(count, (span + 1) * p.span));
#pragma unroll 1
        for (int t = 0; t < trees; t++) {
            const topk_tree tree = t ? tree_of_blocks(p, among) : tree_of_entries(p, among);
            const int first = span * tree.share;
            if (!tree.is_contested() || first >= tree.count)
                continue;
            if (t)
                score_blocks(p, tree, first);
            deliver_scores(tree, first);
        }
    }
}

template <int HEADS> KERNEL(THREADS) tensor_selection(PARAMETERS selecting p)
{
    score_and_choose(p, [&](const dsv4_contenders &among, int first, int end)
                            INLINED { score_on_tensor_cores<HEADS>(p, among, first, end); });
}

KERNEL(THREADS) plain_selection(PARAMETERS selecting p)
{
    score_and_choose(p, [&](const dsv4_contenders &among, int first, int end)
                            INLINED { score_plainly(p, among, first, end); });
}

/* Few rows need many blocks, and many rows few arrivals. A span holds whole blocks of entries. */
size_t span_for(const selecting &p, size_t rows)
{
    const size_t usual = rows > DSV4_CUDA_FEW_ROWS ? 512 : p.tensor ? WARPS * TILE_KEYS : THREADS;
    return p.op.makes_candidates ? dsv4_round_up(usual, p.shape.candidate_size) : usual;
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
    const auto kernel = !tensor ? NAMED(plain_selection)
                        : s.index_heads > HEAD_BATCH / 2
                            ? named(tensor_selection<HEAD_BATCH>, "tensor_selection")
                            : named(tensor_selection<HEAD_BATCH / 2>, "tensor_selection");
    const dsv4_cuda_space &space = cuda->space;
    selecting p = {*op,
                   s,
                   rows.at,
                   0,
                   max_entries,
                   int(s.index_heads),
                   int(s.index_size),
                   int(s.index_topk),
                   tensor,
                   space.index_queries,
                   space.index_scores,
                   space.block_scores,
                   space.best_entries,
                   space.best_blocks};
    p.span = int(span_for(p, rows.count));
    for (; p.first_row < rows.count; p.first_row += ROW_BATCH) {
        const size_t batch = dsv4_min(ROW_BATCH, rows.count - p.first_row);
        const size_t blocks = dsv4_min(dsv4_ceil_div(dsv4_max(most, 1), size_t(p.span)),
                                       dsv4_ceil_div(4 * cuda->multiprocessors, batch));
        if (most > s.index_topk)
            launch(cuda, NAMED(round_queries), {dsv4_ceil_div(s.index_heads, WARPS), batch},
                   THREADS, 0, p);
        launch(cuda, kernel, {blocks, batch}, THREADS, 0, p);
    }
}

} // namespace

void dsv4_cuda_install_selection(dsv4_cuda *cuda)
{
    cuda->base.ops.select = select_entries;
}
