/* Products for many tokens, whose time is that of the tensor cores. A warp takes 32 rows, and the
 * slices in turn. While it multiplies, the next tile and the next 64 columns of the activations are
 * copied to shared memory. Two blocks fit the 100 KB of the smallest multiprocessors, unless the
 * format's tiles are larger than FP8's. */
#include "kernels/cuda/products.cuh"

namespace
{

constexpr int WARP_TILES = 2, WARPS = WIDE_ROWS / (WARP_TILES * TILE_ROWS), THREADS = WARPS * WARP;
constexpr int RESULT_STRIDE = WIDE_ROWS + 4;
constexpr int PREFETCHED_TILE = 3; /* so many ahead */
static_assert(THREADS == WIDE_ROWS);

/* A stage is [block][token][32 columns]. The padding spreads the copies over the banks. */
constexpr int TOKEN_BYTES = 2 * BLOCK_COLS, INPUT_BLOCK_BYTES = (WIDE_TOKENS + 1) * TOKEN_BYTES;
constexpr int STAGE_BYTES = 2 * INPUT_BLOCK_BYTES, COPIED_TOKENS = THREADS / 8;

/* The activations of GROUPS groups of 8 tokens, in two stages at the start of shared memory. */
template <typename F, int GROUPS> struct input_stream {
    static constexpr int BLOCKS = F::COLS < 2 * BLOCK_COLS ? 1 : 2; /* of a stage */
    static constexpr int COPIES = GROUPS * GROUP_TOKENS / COPIED_TOKENS;
    const uint4 *next;
    unsigned offsets[COPIES]; /* which take fewer registers than pointers */
    uint8_t *to;
    bool copies;

    METHOD explicit input_stream(const block_job &job)
    {
        const rounded_rows &x = job.p.rounded_x;
        const int token = thread_id() / 8, piece = thread_id() % 8;
        UNROLLED
        for (int i = 0; i < COPIES; i++)
            offsets[i] = unsigned(job.input_row(i * COPIED_TOKENS + token) * x.stride / 8 + piece);
        next = reinterpret_cast<const uint4 *>(x.at);
        to =
            dynamic_shared() + piece / 4 * INPUT_BLOCK_BYTES + token * TOKEN_BYTES + piece % 4 * 16;
        copies = BLOCKS == 2 || piece < 4;
    }

    METHOD void request(unsigned stage, bool exists)
    {
        UNROLLED
        for (int i = 0; i < COPIES; i++) {
            copy_async_if(exists && copies,
                          to + stage % 2 * STAGE_BYTES + i * COPIED_TOKENS * TOKEN_BYTES,
                          next + offsets[i]);
        }
        next += BLOCKS * BLOCK_COLS / 8;
        commit_copies();
    }

    DEVICE uint4 read(unsigned stage, int block, int group)
    {
        const uint8_t *token = dynamic_shared() + stage % 2 * STAGE_BYTES +
                               block * INPUT_BLOCK_BYTES +
                               (group * GROUP_TOKENS + lane_id() / 4) * TOKEN_BYTES;
        if constexpr (F::OCTETS)
            return load_as<uint4>(token + 2 * quad_column<F>(0));
        const quad a = load_as<quad>(token + 2 * quad_column<F>(0));
        const quad b = load_as<quad>(token + 2 * quad_column<F>(1));
        return {a.x, a.y, b.x, b.y};
    }
};

/* TILES of a warp's rows of tiles, two columns of them at a time. Rows beyond the last repeat it.
 */
template <typename F, int TILES> struct weight_stream {
    tile_copier<F> copiers[TILES];
    uint8_t *tiles;
    int lane;

    METHOD weight_stream(const block_job &job, int first_tile)
        : tiles(dynamic_shared() + 2 * STAGE_BYTES + warp_id() * 2 * TILES * F::BYTES),
          lane(lane_id())
    {
        UNROLLED
        for (int t = 0; t < TILES; t++) {
            const int row = job.first_row + (warp_id() * WARP_TILES + first_tile + t) * TILE_ROWS;
            copiers[t] = copier_of<F>(job.matrix.tiles_at<F>(min(row, job.p.end_output - 1)));
        }
    }

    METHOD uint8_t *tile(unsigned column, int t) const
    {
        return tiles + (column % 2 * TILES + t) * F::BYTES;
    }

    METHOD void request(unsigned column, unsigned columns)
    {
        UNROLLED
        for (int t = 0; t < TILES; t++) {
            if (column + PREFETCHED_TILE < columns && 128 * lane < F::BYTES)
                prefetch_to_l2(copiers[t].from + (128 - 16) * lane + PREFETCHED_TILE * F::BYTES);
            copiers[t].request_next(tile(column, t) + 16 * lane, column < columns);
        }
        commit_copies();
    }
};

/* Other formats need more registers to decode, so a warp takes their rows of tiles in turn. */
template <typename F> constexpr bool IS_LEAN = F::RUN == 0 && F::PLANES == 1;

template <typename F, int GROUPS> struct wide_pass {
    using inputs = input_stream<F, GROUPS>;
    static constexpr int TILES = IS_LEAN<F> ? WARP_TILES : 1;
    static constexpr int STAGES = F::COLS / (inputs::BLOCKS * BLOCK_COLS); /* of a tile */
    static constexpr int UNROLLED_STAGES = IS_LEAN<F> ? STAGES : 1;
    static constexpr int UNROLLED_BLOCKS = IS_LEAN<F> ? inputs::BLOCKS : 1;
    inputs x;
    weight_stream<F, TILES> weights;
    const quad *grids;
    unsigned columns, share; /* of tiles: in all, and in a slice */

    METHOD wide_pass(const block_job &job, int first_tile)
        : x(job), weights(job, first_tile), grids(job.m.grids),
          columns(unsigned(job.matrix.tiles_across<F>())),
          share(unsigned(tiles_per_slice<F>(job.matrix)))
    {
    }

    METHOD void add_stage(unsigned column, int s, float (&sums)[TILES][GROUPS][4])
    {
        const unsigned stage = column * STAGES + s;
        if (s == 1) /* the next tile need not be there yet */
            await_copies<1>();
        else
            await_copies<0>();
        __syncthreads();
        x.request(stage + 1, s + 1 < STAGES || column + 1 < columns);
        if (s == 0)
            weights.request(column + 1, columns);
#pragma unroll UNROLLED_BLOCKS
        for (int b = 0; b < inputs::BLOCKS; b++) {
            if (b > 0) /* or ptxas loads so far ahead that it spills */
                __syncwarp();
            lane_block<F::PLANES> w[TILES];
            UNROLLED
            for (int t = 0; t < TILES; t++)
                w[t] = F::decode(weights.tile(column, t), s * inputs::BLOCKS + b, grids);
            UNROLLED
            for (int group = 0; group < GROUPS; group++) {
                const uint4 tokens = inputs::read(stage, b, group);
                UNROLLED
                for (int t = 0; t < TILES; t++)
                    add_block<F>(w[t], tokens, sums[t][group]);
            }
        }
    }

    /* Adds to the last TILES of the totals. */
    METHOD void run(float (&totals)[WARP_TILES][GROUPS][4])
    {
        x.request(0, true);
        weights.request(0, columns);
#pragma unroll 1
        for (unsigned first = 0; first < columns; first += share) {
            float sums[TILES][GROUPS][4] = {};
#pragma unroll 1
            for (unsigned column = first; column < min(first + share, columns); column++) {
#pragma unroll UNROLLED_STAGES
                for (int s = 0; s < STAGES; s++)
                    add_stage(column, s, sums);
            }
            UNROLLED
            for (int n = 0; n < TILES * GROUPS * 4; n++) {
                const int t = n / 4 / GROUPS, group = n / 4 % GROUPS;
                totals[WARP_TILES - TILES + t][group][n % 4] += sums[t][group][n % 4] * F::UNIT;
            }
        }
        __syncthreads();
    }
};

/* By the smallest of the format's loops that takes the job's tokens. Leaves the results
 * [token][RESULT_STRIDE] at the start of shared memory. */
template <typename F, int TOKENS = 16> DEVICE void multiply_wide(const block_job &job)
{
    if constexpr (TOKENS < WIDE_TOKENS)
        if (job.group.count > TOKENS)
            return multiply_wide<F, TOKENS + F::TOKEN_STEP>(job);
    constexpr int GROUPS = TOKENS / GROUP_TOKENS;
    using pass = wide_pass<F, GROUPS>;
    float totals[WARP_TILES][GROUPS][4] = {};
#pragma unroll 1
    for (int tile = 0; tile < WARP_TILES; tile += pass::TILES) {
        static_assert(WARP_TILES == 2);
        UNROLLED
        for (int n = 0; n < GROUPS * 4; n++) { /* registers cannot be indexed */
            totals[0][n / 4][n % 4] = totals[1][n / 4][n % 4];
            totals[1][n / 4][n % 4] = 0;
        }
        pass(job, tile).run(totals);
    }

    const int mine =
        2 * (lane_id() % 4) * RESULT_STRIDE + warp_id() * WARP_TILES * TILE_ROWS + lane_id() / 4;
    float *results = reinterpret_cast<float *>(dynamic_shared()) + mine;
    UNROLLED
    for (int n = 0; n < WARP_TILES * GROUPS * 4; n++) {
        const int t = n / 4 / GROUPS, group = n / 4 % GROUPS, i = n % 4;
        const int at = (group * GROUP_TOKENS + i % 2) * RESULT_STRIDE + t * TILE_ROWS + 8 * (i / 2);
        results[at] = totals[t][group][i];
    }
}

/* Each thread has a row, so that a warp's stores are adjacent. */
DEVICE void deliver(const block_job &job)
{
    const float *results = reinterpret_cast<const float *>(dynamic_shared());
    __syncthreads();
    const int row = job.first_row + thread_id();
    const int in_quad_order = (row & ~3) | (row & 1) << 1 | (row >> 1 & 1);
    const bool has_output = job.has_output(row);
    struct destination {
        size_t output_row;
        float gate;
    };
    for_each_loaded<8>(
        0, job.group.count, 1,
        [&](int token) {
            const size_t r = job.output_row(token);
            return destination{r, job.gated && has_output ? job.output(r, row) : 0};
        },
        [&](int token, destination to) {
            const float sum = results[token * RESULT_STRIDE + thread_id()];
            const rounded_rows &y = job.m.rounded_y;
            const float value = job.gated ? job.activation(to.gate, sum) : sum;
            if (job.gated && y.at)
                y.at[to.output_row * y.stride + in_quad_order] =
                    has_output ? uint16_t(round_pair(value, 0)) : 0;
            else if (has_output)
                job.output(to.output_row, row) = value;
        });
}

PACKED_KERNEL(THREADS, 2) wide_products(PARAMETERS multiplication m)
{
    await_previous();
    for_each_matrix<WIDE_ROWS, WIDE_TOKENS>(m, blockIdx.y, [&](const block_job &job) INLINED {
        with_format(job.matrix, [&](auto format) INLINED { multiply_wide<decltype(format)>(job); });
        deliver(job);
    });
}

constexpr int ROUNDING_THREADS = 256;

/* The grid is rows by products. Those that share the input of the one before do nothing. */
KERNEL(ROUNDING_THREADS) round_to_bf16(PARAMETERS multiplication m)
{
    await_previous();
    const product &p = m.products[blockIdx.y];
    if (blockIdx.y > 0 && p.rounded_x.at == m.products[blockIdx.y - 1].rounded_x.at)
        return;
    const float *x = p.x + blockIdx.x * p.x_stride;
    quad *out = reinterpret_cast<quad *>(p.rounded_x.at + blockIdx.x * p.rounded_x.stride);
    for_each_loaded<4>(
        thread_id(), int(p.rounded_x.stride) / 4, ROUNDING_THREADS,
        [&](int i) { return 4 * i < p.matrix.cols ? load_as<float4>(x + 4 * i) : float4{}; },
        [&](int i, float4 v) { out[i] = round_quad(v); });
}

} // namespace

void round_inputs(dsv4_cuda *cuda, const multiplication &m)
{
    launch(cuda, NAMED(round_to_bf16), {size_t(m.rows), size_t(m.product_count)}, ROUNDING_THREADS,
           0, m);
}

void launch_wide(dsv4_cuda *cuda, const multiplication &m, size_t groups, int largest_tile_bytes)
{
    const size_t staged = 2 * (STAGE_BYTES + size_t(WARPS * WARP_TILES * largest_tile_bytes));
    launch(cuda, NAMED(wide_products), {groups, m.row_blocks()}, THREADS,
           dsv4_max(staged, sizeof(float) * WIDE_TOKENS * RESULT_STRIDE), m);
}
