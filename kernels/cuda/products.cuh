/* What the kernels for matrix products share. One launch takes several matrices of any formats, or
 * all the chosen experts.
 *
 * On tensor cores, activations are rounded to BF16. Weights are an mma's rows and tokens its
 * columns, so no token affects another. The order of an output's sum is fixed by the matrix: its
 * tiles fall into SLICES slices, each is summed from zero in order, and the slices are added in
 * order. So the narrow kernel and the wide one give the same bits. */
#ifndef DSV4_KERNELS_CUDA_PRODUCTS_CUH
#define DSV4_KERNELS_CUDA_PRODUCTS_CUH

#include "kernels/cuda/tiles.cuh"

constexpr int SLICES = 4, GROUP_TOKENS = DSV4_CUDA_FEW_ROWS;
constexpr int WIDE_ROWS = DSV4_CUDA_WIDE_ROWS, WIDE_TOKENS = 64;

/* Rows of activations in BF16, as quads. Each is filled up with zeros to whole tiles. */
struct rounded_rows {
    uint16_t *at;
    size_t stride;
};

struct product {
    tiled_matrix matrix;
    int first_output, end_output;
    unsigned first_block, end_block;
    const float *x;
    float *y;
    size_t x_stride, y_stride;
    rounded_rows rounded_x; /* what the wide kernel reads */
};

/* The grid's x is the group of tokens, and its y the block of rows.
 * With `experts`, products[0] lacks a matrix, and the rows of its y are pairs. */
struct multiplication {
    product products[DSV4_CUDA_MAX_PRODUCTS];
    int product_count, rows;
    const quad *grids;

    const dsv4_expert *experts;
    const dsv4_pair_group *groups;
    const int32_t *group_count, *routed_pairs;
    const int32_t *wave_of; /* by expert; unless it is null, only those of `wave` are multiplied */
    int wave;
    int pairs_per_input; /* how many share a row of x */
    bool gated;          /* gate and up, rather than down */
    float limit;
    rounded_rows rounded_y; /* where the wide kernel puts the activations, if not in y */

    __host__ METHOD unsigned row_blocks() const
    {
        return products[product_count - 1].end_block;
    }
};

/* What a thread block computes: some rows of a matrix, from `first_row`, for some tokens. */
struct block_job {
    const multiplication &m;
    const product &p;
    tiled_matrix matrix;
    dsv4_pair_group group;
    int first_row;
    bool gated; /* y holds the gate, and the sums are those of `up` */

    /* Tokens beyond the group repeat its last. */
    METHOD size_t output_row(int token) const
    {
        const int place = group.first + min(token, group.count - 1);
        return size_t(m.experts ? m.routed_pairs[place] : place);
    }

    METHOD size_t input_row(int token) const
    {
        return unsigned(output_row(token)) / unsigned(m.pairs_per_input);
    }

    METHOD bool has_output(int row) const
    {
        return row >= p.first_output && row < p.end_output;
    }

    METHOD float &output(size_t output_row, int row) const
    {
        return p.y[output_row * p.y_stride + size_t(row - p.first_output)];
    }

    /* Not with fminf and fmaxf, which would hide a NaN. */
    METHOD float activation(float gate, float up) const
    {
        const float limit = m.limit;
        gate = gate > limit ? limit : gate;
        return gate / (1 + expf(-gate)) * (up > limit ? limit : up < -limit ? -limit : up);
    }
};

/* Calls multiply(job) for each matrix of a block. With dense ones, that must await the previous
 * kernel. */
template <int ROWS, int TOKENS, typename Multiply>
DEVICE void for_each_matrix(const multiplication &m, unsigned row_block, Multiply multiply)
{
    int index = 0;
    while (m.products[index].end_block <= row_block)
        index++;
    const product &p = m.products[index];
    const int first_token = int(blockIdx.x) * TOKENS;
    block_job job = {m,
                     p,
                     p.matrix,
                     {0, first_token, min(TOKENS, m.rows - first_token)},
                     p.first_output / TILE_ROWS * TILE_ROWS +
                         int(row_block - p.first_block) * ROWS};
    if (m.experts) {
        await_previous();
        if (int(blockIdx.x) >= *m.group_count)
            return;
        job.group = m.groups[blockIdx.x];
        if (m.wave_of && m.wave_of[job.group.expert] != m.wave)
            return;
    }
#pragma unroll 1
    for (int pass = 0; pass <= int(m.gated); pass++) {
        if (m.experts) {
            const dsv4_expert &expert = m.experts[job.group.expert];
            job.matrix = tiled(!m.gated ? expert.down : pass == 0 ? expert.gate : expert.up);
        }
        job.gated = pass == 1;
        job.first_row = opaque(job.first_row);
        job.group = {opaque(job.group.expert), opaque(job.group.first), opaque(job.group.count)};
        if (job.gated)
            __syncthreads();
        multiply(job);
    }
}

/* A lane's part in copying a row of tiles to shared memory, one after another. */
template <typename F> struct tile_copier {
    static_assert(F::BYTES % 16 == 0);
    static constexpr int ROUND_BYTES = 16 * WARP;
    const uint8_t *from;
    bool in_last_round;

    /* `to` is the lane's first address. */
    METHOD void request_next(uint8_t *to, bool exists)
    {
        UNROLLED
        for (int at = 0; at < F::BYTES; at += ROUND_BYTES)
            copy_async_if(exists && (at + ROUND_BYTES <= F::BYTES || in_last_round), to + at,
                          from + at);
        from += F::BYTES;
    }
};

template <typename F> DEVICE tile_copier<F> copier_of(const uint8_t *tiles)
{
    return {tiles + 16 * lane_id(), 16 * lane_id() < F::BYTES % tile_copier<F>::ROUND_BYTES};
}

template <typename F> DEVICE int tiles_per_slice(const tiled_matrix &matrix)
{
    return ceil_div(matrix.tiles_across<F>(), SLICES);
}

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
        UNROLLED
        for (int first = 0; first < 2; first += STEPS) {
            float dots[4] = {}, totals[4] = {};
            UNROLLED
            for (int step = first; step < first + STEPS; step++) {
                mma_quads(dots, w.codes[0][step][0], w.codes[0][step][1], steps[step]);
                if (F::HAS_MINIMUM) {
                    const uint32_t upper = w.offsets[step][0], lower = w.offsets[step][1];
                    mma_quads(totals, {upper, upper}, {lower, lower}, steps[step]);
                }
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

/* ---- narrow_products.cu: a block takes 16 rows and 8 tokens. Both pointers may be null. ---- */

void launch_narrow(dsv4_cuda *cuda, const multiplication &m, size_t groups, bool tensor_cores,
                   const dsv4_side_task *task, const dsv4_epilogue *epilogue);

/* ---- wide_products.cu: 128 rows and up to 64 tokens ---- */

/* From x to rounded_x, for each product. */
void round_inputs(dsv4_cuda *cuda, const multiplication &m);
void launch_wide(dsv4_cuda *cuda, const multiplication &m, size_t groups, int largest_tile_bytes);

#endif
