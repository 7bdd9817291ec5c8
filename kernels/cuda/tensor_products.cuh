/* Products on tensor cores, straight from packed tiles. Activations are rounded to BF16.
 *
 * Weights are an mma's rows and tokens its columns, so no token affects another. The order of an
 * output's sum is fixed by the matrix: its tiles fall into SLICES slices, each is summed from zero
 * in order, and the slices are added in order. The narrow form gives each slice a warp, to keep
 * memory busy with few tokens. The wide form takes them in turn, for many tokens at once. */
#ifndef DSV4_KERNELS_CUDA_TENSOR_PRODUCTS_CUH
#define DSV4_KERNELS_CUDA_TENSOR_PRODUCTS_CUH

#include "kernels/cuda/tiles.cuh"

constexpr int SLICES = 4, GROUP_TOKENS = 8;
constexpr int NARROW_RING_BYTES = 8704, NARROW_SHARED_BYTES = SLICES * NARROW_RING_BYTES;
constexpr int WIDE_WARPS = 8, WIDE_TOKENS = 64, WIDE_RING_BYTES = 6720;
constexpr int WIDE_ROWS = WIDE_WARPS * TILE_ROWS, RESULT_STRIDE = WIDE_ROWS + 4;
constexpr int WIDE_INPUTS = 8192; /* activations that a block holds for one tile */
constexpr int WIDE_SHARED_BYTES = WIDE_WARPS * WIDE_RING_BYTES + 2 * WIDE_INPUTS * 2;

/* What a thread block computes: some rows of a matrix, from `first_row`, for some tokens. */
struct block_job {
    tiled_matrix matrix;
    const quad *grids;
    int first_row, first_output, end_output, tokens;
    const float *const *x_of; /* [token], for as many as the kernel takes; the extra ones repeat */
    float *const *y_of;       /* [token]: where first_output goes */
    bool gated;               /* y holds the gate, and receives the activation */
    float limit;

    METHOD void deliver(int token, int row, float sum) const
    {
        if (token >= tokens || row < first_output || row >= end_output)
            return;
        float *y = y_of[token] + (row - first_output);
        if (gated) { /* not fminf and fmaxf, which would hide a NaN */
            const float gate = *y > limit ? limit : *y;
            sum = gate / (1 + expf(-gate)) * (sum > limit ? limit : sum < -limit ? -limit : sum);
        }
        *y = sum;
    }

    /* The lane's quad of the step that starts at `col`. */
    METHOD float4 input(const float *x, int col) const
    {
        col += 4 * (lane_id() % 4);
        return col < matrix.cols ? __ldg(reinterpret_cast<const float4 *>(x + col)) : float4{};
    }
};

DEVICE uint4 round_steps(float4 first, float4 second)
{
    const quad a = round_quad(first), b = round_quad(second);
    return {a.x, a.y, b.x, b.y};
}

/* A warp's tiles on their way from global to shared memory, several ahead of the one in use. */
template <typename F, int RING_BYTES> struct tile_stream {
    static constexpr int DEPTH = RING_BYTES / F::BYTES;
    static_assert(DEPTH >= 2 && F::BYTES % 16 == 0);
    const uint8_t *tiles;
    uint8_t *ring;
    int count;

    METHOD void request(int index) const
    {
        const uint8_t *from = tiles + size_t(index) * F::BYTES + 16 * lane_id();
        uint8_t *to = ring + index % DEPTH * F::BYTES + 16 * lane_id();
        UNROLLED
        for (int at = 0; at < F::BYTES; at += 16 * WARP)
            if (index < count && at + 16 * lane_id() < F::BYTES)
                copy_async(to + at, from + at);
        commit_copies();
    }

    METHOD void start() const
    {
        for (int index = 0; index < DEPTH - 1; index++)
            request(index);
    }

    /* Tiles are taken in order. Each is valid until the next is taken. */
    METHOD const uint8_t *take(int index) const
    {
        await_copies<DEPTH - 2>();
        __syncwarp();
        request(index + DEPTH - 1);
        return ring + index % DEPTH * F::BYTES;
    }
};

/* sums += the block's weights times 8 tokens, whose quads for the two steps are in x. */
template <typename F>
DEVICE void add_block(const lane_block<F::PLANES> &w, uint4 x, float (&sums)[4])
{
    const quad steps[2] = {{x.x, x.y}, {x.z, x.w}};
    if constexpr (F::RUN == 0) {
        UNROLLED
        for (int i = 0; i < 2 * F::PLANES; i++)
            mma_quads(sums, w.codes[i / 2][i % 2][0], w.codes[i / 2][i % 2][1], steps[i % 2]);
    } else {
        constexpr int STEPS = F::RUN / STEP_COLS;
        constexpr quad ONES = {PAIR_OF_ONES, PAIR_OF_ONES};
        UNROLLED
        for (int first = 0; first < 2; first += STEPS) {
            float dots[4] = {}, totals[4] = {};
            UNROLLED
            for (int step = first; step < first + STEPS; step++) {
                mma_quads(dots, w.codes[0][step][0], w.codes[0][step][1], steps[step]);
                if (F::HAS_MINIMUM)
                    mma_quads(totals, ONES, ONES, steps[step]);
            }
            UNROLLED
            for (int i = 0; i < 4; i++) {
                sums[i] = fmaf(dots[i], w.scale[first][i / 2], sums[i]);
                if (F::HAS_MINIMUM)
                    sums[i] = fmaf(totals[i], w.minimum[first][i / 2], sums[i]);
            }
        }
    }
}

/* For the first GROUPS groups of 8 tokens. x_of(group, block) is as add_block takes it. */
template <typename F, int GROUPS, int ROOM, typename Inputs>
DEVICE void add_tile(const uint8_t *tile, const quad *grids, Inputs x_of, float (&sums)[ROOM][4])
{
    /* Enough independent work to hide latency; more would run out of registers. */
    constexpr int BLOCKS = F::COLS / BLOCK_COLS, TOGETHER = GROUPS > 2 ? 1 : F::UNROLL ? BLOCKS : 2;
#pragma unroll 1
    for (int first = 0; first < BLOCKS; first += TOGETHER) {
        UNROLLED
        for (int b = first; b < first + TOGETHER; b++) {
            const auto weights = F::decode(tile, b, grids);
            UNROLLED
            for (int group = 0; group < GROUPS; group++)
                add_block<F>(weights, x_of(group, b), sums[group]);
        }
    }
}

template <typename F> DEVICE int tiles_per_slice(const tiled_matrix &matrix)
{
    return (matrix.tiles_across<F>() + SLICES - 1) / SLICES;
}

/* 16 rows by 8 tokens, with a warp for each slice. Leaves partials[slice][token][row]. */
template <typename F>
DEVICE void multiply_narrow(const block_job &job,
                            float (&partials)[SLICES][GROUP_TOKENS][TILE_ROWS])
{
    const int share = tiles_per_slice<F>(job.matrix), first = warp_id() * share;
    const tile_stream<F, NARROW_RING_BYTES> stream = {
        job.matrix.tiles_at<F>(job.first_row) + size_t(first) * F::BYTES,
        dynamic_shared() + warp_id() * NARROW_RING_BYTES,
        min(share, job.matrix.tiles_across<F>() - first)};
    stream.start();

    const float *x = job.x_of[lane_id() / 4];
    float sums[1][4] = {};
    for (int i = 0; i < stream.count; i++) {
        const auto x_of = [&](int, int b) {
            const int col = (first + i) * F::COLS + b * BLOCK_COLS;
            return round_steps(job.input(x, col), job.input(x, col + STEP_COLS));
        };
        UNROLLED
        for (int line = 0; line < F::COLS; line += 4 * BLOCK_COLS) /* the next tile's inputs */
            prefetch(x + min((first + i + 1) * F::COLS + line + lane_id() % 4 * BLOCK_COLS,
                             job.matrix.cols - 1));
        add_tile<F, 1>(stream.take(i), job.grids, x_of, sums);
    }
    UNROLLED
    for (int i = 0; i < 4; i++)
        partials[warp_id()][2 * (lane_id() % 4) + i % 2][lane_id() / 4 + 8 * (i / 2)] = sums[0][i];
}

/* A block's activations for one tile of columns. They pass through registers, where they wait
 * while the tile before is multiplied, and are rounded on their way to shared memory. */
template <typename F> struct wide_inputs {
    static constexpr int BLOCKS = F::COLS / BLOCK_COLS;
    static constexpr int TOKENS =
        F::COLS * WIDE_TOKENS > WIDE_INPUTS ? WIDE_INPUTS / F::COLS : WIDE_TOKENS;
    static constexpr int GROUPS = TOKENS / GROUP_TOKENS, PER_WARP = GROUPS * BLOCKS / WIDE_WARPS;
    float4 held[PER_WARP][2];

    /* [group][block][lane] */
    DEVICE uint4 *shared(int tile)
    {
        return reinterpret_cast<uint4 *>(dynamic_shared() + WIDE_WARPS * WIDE_RING_BYTES +
                                         tile % 2 * WIDE_INPUTS * 2) +
               lane_id();
    }

    METHOD void load(const block_job &job, int first_token, int tile)
    {
        UNROLLED
        for (int i = 0; i < PER_WARP; i++) {
            const int piece = i * WIDE_WARPS + warp_id();
            const float *x = job.x_of[first_token + piece / BLOCKS * GROUP_TOKENS + lane_id() / 4];
            const int col = tile * F::COLS + piece % BLOCKS * BLOCK_COLS;
            held[i][0] = job.input(x, col);
            held[i][1] = job.input(x, col + STEP_COLS);
        }
    }

    METHOD void store(int tile) const
    {
        UNROLLED
        for (int i = 0; i < PER_WARP; i++)
            shared(tile)[(i * WIDE_WARPS + warp_id()) * WARP] = round_steps(held[i][0], held[i][1]);
    }
};

/* 128 rows by wide_inputs<F>::TOKENS tokens, with a warp for each 16 rows.
 * Leaves [token][RESULT_STRIDE] floats at the start of shared memory. */
template <typename F> DEVICE void multiply_wide(const block_job &job, int first_token)
{
    using inputs = wide_inputs<F>;
    constexpr int FEW_GROUPS = 2; /* what a routed expert usually gets */
    const int row = job.first_row + warp_id() * TILE_ROWS;
    const int across = job.matrix.tiles_across<F>(), share = tiles_per_slice<F>(job.matrix);
    const bool has_rows = row < job.end_output;
    const tile_stream<F, WIDE_RING_BYTES> stream = {
        job.matrix.tiles_at<F>(has_rows ? row : job.first_row),
        dynamic_shared() + warp_id() * WIDE_RING_BYTES, has_rows ? across : 0};
    stream.start();
    inputs x;
    x.load(job, first_token, 0);

    float sums[inputs::GROUPS][4] = {}, totals[inputs::GROUPS][4] = {};
    for (int i = 0, slice_end = share; i < across; i++) {
        x.store(i);
        __syncthreads();
        x.load(job, first_token, i + 1);
        if (!has_rows)
            continue;
        const uint8_t *tile = stream.take(i);
        const auto x_of = [&](int group, int b) {
            return inputs::shared(i)[(group * inputs::BLOCKS + b) * WARP];
        };
        if (job.tokens - first_token <= FEW_GROUPS * GROUP_TOKENS)
            add_tile<F, FEW_GROUPS>(tile, job.grids, x_of, sums);
        else
            add_tile<F, inputs::GROUPS>(tile, job.grids, x_of, sums);
        if (i + 1 < min(slice_end, across))
            continue;
        slice_end += share;
        UNROLLED
        for (int n = 0; n < 4 * inputs::GROUPS; n++) {
            totals[n / 4][n % 4] += sums[n / 4][n % 4];
            sums[n / 4][n % 4] = 0;
        }
    }
    __syncthreads();

    float *results = reinterpret_cast<float *>(dynamic_shared()) + warp_id() * TILE_ROWS;
    UNROLLED
    for (int n = 0; n < 4 * inputs::GROUPS; n++)
        results[(n / 4 * GROUP_TOKENS + 2 * (lane_id() % 4) + n % 2) * RESULT_STRIDE +
                lane_id() / 4 + 8 * (n / 2 % 2)] = totals[n / 4][n % 4];
}

#endif
