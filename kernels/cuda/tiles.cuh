/* A matrix of any format on the device, and products with it in plain float32. */
#ifndef DSV4_KERNELS_CUDA_TILES_CUH
#define DSV4_KERNELS_CUDA_TILES_CUH

#include "kernels/cuda/block_formats.cuh"

struct tiled_matrix {
    const uint8_t *tiles;
    dsv4_dtype type;
    bool float_scales;
    int cols;

    template <typename Format> __host__ METHOD int tiles_across() const
    {
        return (cols + Format::COLS - 1) / Format::COLS;
    }

    /* The first tile of the 16 rows from `row`. */
    template <typename Format> METHOD const uint8_t *tiles_at(int row) const
    {
        return tiles + size_t(row / TILE_ROWS) * size_t(tiles_across<Format>()) * Format::BYTES;
    }
};

DSV4_INLINE tiled_matrix tiled(const dsv4_matrix &matrix)
{
    return {static_cast<const uint8_t *>(matrix.repacked), matrix.type,
            matrix.type == DSV4_E2M1 && matrix.scales.type == DSV4_F32, int(matrix.cols)};
}

/* Calls visit(Format{}). */
#ifdef __CUDACC__
#pragma nv_exec_check_disable /* `visit` is for the host or the device, as the caller is */
#endif
template <typename Visit> __host__ DEVICE void with_format(const tiled_matrix &matrix, Visit visit)
{
    switch (matrix.type) {
    case DSV4_F32:
        return visit(f32_format{});
    case DSV4_F16:
        return visit(short_float_format<true>{});
    case DSV4_BF16:
        return visit(short_float_format<false>{});
    case DSV4_E4M3:
        return visit(fp8_format{});
    case DSV4_Q8_0:
        return visit(q8_0_format{});
    case DSV4_Q2_K:
        return visit(superblock_format<q2_k_fields, 84, 4, true, 16>{});
    case DSV4_Q4_K:
        return visit(superblock_format<nibble_k_fields<false>, 144, 4, false, 32>{});
    case DSV4_Q5_K:
        return visit(superblock_format<nibble_k_fields<true>, 176, 4, false, 32>{});
    case DSV4_Q6_K:
        return visit(superblock_format<q6_k_fields, 210, 2, true, 16>{});
    case DSV4_IQ2_XXS:
        return visit(superblock_format<iq2_xxs_fields, 66, 2, false, 32>{});
    case DSV4_IQ2_XS:
        return visit(superblock_format<iq2_xs_fields, 74, 2, false, 16>{});
    case DSV4_IQ2_S:
        return visit(superblock_format<iq2_s_fields, 82, 2, false, 16>{});
    case DSV4_IQ3_XXS:
        return visit(superblock_format<iq3_xxs_fields, 98, 2, false, 32>{});
    case DSV4_IQ3_S:
        return visit(superblock_format<iq3_s_fields, 110, 2, false, 32>{});
    default:
        return matrix.float_scales ? visit(fp4_format<true>{}) : visit(fp4_format<false>{});
    }
}

/* out[half][i] is the weight at row + group + 8 * half, and column lane_column(block, i). */
DEVICE void expand_block(const tiled_matrix &matrix, int row, int block, const quad *grids,
                         float (&out)[2][8])
{
    with_format(matrix, [&](auto format) INLINED {
        using F = decltype(format);
        constexpr int BLOCKS = F::COLS / BLOCK_COLS;
        const auto mine = F::decode(matrix.tiles_at<F>(row) + size_t(block / BLOCKS) * F::BYTES,
                                    block % BLOCKS, grids);
        UNROLLED
        for (int n = 0; n < 16; n++) {
            const int half = n / 8, step = n / 4 % 2, i = n % 4;
            float weight = 0;
            UNROLLED
            for (int plane = 0; plane < F::PLANES; plane++) {
                const quad q = mine.codes[plane][step][half];
                weight += i < 2 ? first_of(i ? q.y : q.x) : second_of(i % 2 ? q.y : q.x);
            }
            if (F::RUN > 0)
                weight *= mine.scale[step][half];
            out[half][n % 8] = F::HAS_MINIMUM ? weight + mine.minimum[step][half] : weight;
        }
    });
}

DEVICE int lane_column(int block, int i)
{
    return block * BLOCK_COLS + i / 4 * STEP_COLS + lane_id() % 4 * 4 + i % 4;
}

constexpr int PLAIN_TOKENS = 8, PLAIN_WARPS = 4;

/* One of PLAIN_WARPS warps' share of 16 rows times blocks [first, end) of each token's x.
 * x_of(token) is the token's input. sums[token][row] */
template <typename Inputs>
DEVICE void multiply_plainly(const tiled_matrix &matrix, int row, int first, int end,
                             const quad *grids, int tokens, Inputs x_of,
                             float (&sums)[PLAIN_TOKENS][TILE_ROWS])
{
    float mine[PLAIN_TOKENS][2] = {};
    for (int block = first + warp_id() % PLAIN_WARPS; block < end; block += PLAIN_WARPS) {
        float weights[2][8];
        expand_block(matrix, row, block, grids, weights);
        UNROLLED
        for (int token = 0; token < PLAIN_TOKENS; token++) {
            if (token >= tokens)
                continue;
            UNROLLED
            for (int i = 0; i < 8; i++) {
                const int col = lane_column(block, i);
                const float x = col < matrix.cols ? x_of(token)[col] : 0;
                mine[token][0] = fmaf(weights[0][i], x, mine[token][0]);
                mine[token][1] = fmaf(weights[1][i], x, mine[token][1]);
            }
        }
    }
    UNROLLED
    for (int i = 0; i < 2 * PLAIN_TOKENS; i++) {
        if (i / 2 >= tokens)
            continue;
        const float sum = lanes_sum<4>(mine[i / 2][i % 2]);
        if (lane_id() % 4 == 0)
            sums[i / 2][lane_id() / 4 + 8 * (i % 2)] = sum;
    }
}

#endif
