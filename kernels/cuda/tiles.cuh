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
            (matrix.type == DSV4_E2M1 || matrix.type == DSV4_E4M3) &&
                matrix.scales.type == DSV4_F32,
            int(matrix.cols)};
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
        return matrix.float_scales ? visit(fp8_format<true>{}) : visit(fp8_format<false>{});
    case DSV4_Q8_0:
        return visit(q8_0_format{});
    case DSV4_Q2_K:
        return visit(block_format<q2_k_fields, 256, 84, 4, true, 32, true>{});
    case DSV4_Q4_K:
        return visit(block_format<nibble_k_fields<false>, 256, 144, 4, false, 32, true>{});
    case DSV4_Q5_K:
        return visit(block_format<nibble_k_fields<true>, 256, 176, 4, false, 32, true>{});
    case DSV4_Q6_K:
        return visit(block_format<q6_k_fields, 256, 210, 2, true, 16>{});
    case DSV4_IQ2_XXS:
        return visit(iq2_xxs_format{});
    case DSV4_IQ2_XS:
        return visit(block_format<iq2_xs_fields, 256, 74, 2, false, 16>{});
    case DSV4_IQ2_S:
        return visit(block_format<iq2_s_fields, 256, 82, 2, false, 16>{});
    case DSV4_IQ3_XXS:
        return visit(block_format<iq3_xxs_fields, 256, 98, 2, false, 32>{});
    case DSV4_IQ3_S:
        return visit(block_format<iq3_s_fields, 256, 110, 2, false, 32>{});
    case DSV4_IQ1_S:
        return visit(block_format<iq1_s_fields, 256, 50, 2, false, 32>{});
    case DSV4_IQ1_M:
        return visit(block_format<iq1_m_fields, 256, 56, 0, false, 16>{});
    case DSV4_IQ4_NL:
        return visit(block_format<iq4_nl_fields, 32, 18, 2, false, 32>{});
    case DSV4_IQ4_XS:
        return visit(block_format<iq4_xs_fields, 256, 136, 4, false, 32>{});
    case DSV4_Q3_K:
        return visit(block_format<q3_k_fields, 256, 110, 2, true, 16>{});
    case DSV4_Q4_0:
        return visit(block_format<q4_0_fields, 32, 18, 2, false, 32>{});
    case DSV4_Q5_0:
        return visit(block_format<q5_0_fields, 32, 22, 2, false, 32>{});
    case DSV4_MXFP8:
        return visit(block_format<mxfp8_fields, 32, 33, 1, false, 32>{});
    case DSV4_NVFP4:
        return visit(nvfp4_format{});
    default:
        return matrix.float_scales ? visit(fp4_format<true>{}) : visit(fp4_format<false>{});
    }
}

struct tile_size {
    int cols, bytes;
};

__host__ DEVICE tile_size tile_size_of(const tiled_matrix &matrix)
{
    tile_size size = {};
    with_format(matrix, [&](auto format) { size = {format.COLS, format.BYTES}; });
    return size;
}

__host__ DEVICE size_t tiled_bytes(const dsv4_matrix &matrix)
{
    const tile_size tile = tile_size_of(tiled(matrix));
    return dsv4_ceil_div(matrix.rows, TILE_ROWS) * dsv4_ceil_div(matrix.cols, size_t(tile.cols)) *
           size_t(tile.bytes);
}

/* By a warp. */
DEVICE void prefetch_bytes(const uint8_t *from, int bytes)
{
    for (int at = 128 * lane_id(); at < bytes; at += 128 * WARP)
        prefetch_to_l2(from + at);
}

/* A lane's weights of a block: values[half][i] is at row group + 8 * half, and column(i). */
struct expanded_block {
    float values[2][8];
    int quads[2];

    METHOD int column(int i) const
    {
        return quads[i / 4] + i % 4;
    }
};

DEVICE expanded_block expand_block(const tiled_matrix &matrix, int row, int block,
                                   const quad *grids)
{
    expanded_block out;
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
            weight *= F::RUN > 0 ? mine.scale[step][half] : F::UNIT;
            if (F::HAS_MINIMUM)
                weight += mine.minimum[step][half] * first_of(mine.offsets[step][half]);
            out.values[half][n % 8] = weight;
            out.quads[step] = block * BLOCK_COLS + quad_column<F>(step);
        }
    });
    return out;
}

constexpr int PLAIN_TOKENS = 8;

struct block_range {
    int first, end, stride;
};

/* By a warp: 16 rows times some blocks of each token's input(token, column). sums[token][row] */
template <typename Inputs>
DEVICE void multiply_plainly(const tiled_matrix &matrix, int row, block_range blocks,
                             const quad *grids, int tokens, Inputs input,
                             float (&sums)[PLAIN_TOKENS][TILE_ROWS])
{
    float mine[PLAIN_TOKENS][2] = {};
    for (int block = blocks.first; block < blocks.end; block += blocks.stride) {
        const expanded_block weights = expand_block(matrix, row, block, grids);
        UNROLLED
        for (int token = 0; token < PLAIN_TOKENS; token++) {
            if (token >= tokens)
                continue;
            UNROLLED
            for (int i = 0; i < 8; i++) {
                const float x = input(token, weights.column(i));
                mine[token][0] = fmaf(weights.values[0][i], x, mine[token][0]);
                mine[token][1] = fmaf(weights.values[1][i], x, mine[token][1]);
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
