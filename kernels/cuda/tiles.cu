/* Making tiles of a stored matrix, and reading single rows of them. */
#include "kernels/cuda/tiles.cuh"

namespace
{

constexpr int THREADS = 256;

struct packing {
    dsv4_cuda_slice slice;
    size_t row_bytes;
};

KERNEL(THREADS) pack_tiles(PARAMETERS packing p)
{
    await_previous();
    const dsv4_cuda_slice &slice = p.slice;
    const tiled_matrix matrix = tiled(slice.matrix);
    with_format(matrix, [&](auto format) {
        using F = decltype(format);
        const size_t across = size_t(matrix.tiles_across<F>());
        const size_t end = dsv4_ceil_div(slice.end_row, TILE_ROWS) * across;
        for (size_t tile = slice.first_row / TILE_ROWS * across + blockIdx.x; tile < end;
             tile += gridDim.x) {
            const tile_source source = {slice, p.row_bytes, tile / across * TILE_ROWS,
                                        tile % across * F::COLS};
            uint32_t *words = reinterpret_cast<uint32_t *>(slice.tiles + tile * F::BYTES);
            for (int index = thread_id(); index < F::BYTES / 4; index += THREADS)
                words[index] = F::pack(source, index);
        }
    });
}

struct embedding {
    tiled_matrix table;
    const quad *grids;
    const dsv4_row *rows;
    float *streams, *carried;
};

/* A warp for each block of columns of each row. */
KERNEL(THREADS) embed_rows(PARAMETERS embedding p)
{
    await_previous();
    const int hidden = p.table.cols, token = p.rows[blockIdx.x].token;
    const int block = int(blockIdx.y) * (THREADS / WARP) + warp_id();
    if (p.carried && block == 0 && lane_id() < DSV4_STREAMS)
        p.carried[blockIdx.x * DSV4_STREAMS + lane_id()] = lane_id() == 0 ? 1 : 0;
    if (block * BLOCK_COLS >= hidden || lane_id() / 4 != token % 8)
        return;
    const expanded_block weights = expand_block(p.table, token, block, p.grids);
    float *streams = p.streams + size_t(blockIdx.x) * DSV4_STREAMS * hidden;
    UNROLLED
    for (int i = 0; i < 8; i++)
        for (int stream = 0; stream < DSV4_STREAMS && weights.column(i) < hidden; stream++)
            streams[stream * hidden + weights.column(i)] =
                token / 8 % 2 ? weights.values[1][i] : weights.values[0][i];
}

void embed(dsv4_backend *backend, dsv4_rows rows, const dsv4_matrix *table, float *streams,
           float *carried)
{
    dsv4_cuda *cuda = cuda_of(backend);
    launch(cuda, NAMED(embed_rows), {rows.count, dsv4_ceil_div(table->cols, THREADS)}, THREADS, 0,
           {tiled(*table), grids_of(cuda), rows.at, streams, carried});
}

void fill_grid(quad *out, const quad *end, const dsv4_grid &grid, unsigned quads_per_row)
{
    for (size_t row = 0; out < end; row++)
        for (unsigned nibble = 0; nibble < quads_per_row; nibble++) {
            uint32_t v[4];
            for (unsigned i = 0; i < 4; i++) {
                const uint32_t level = grid.rows[row] >> (8 * i + 4 * nibble) & 7;
                v[i] = dsv4_to_bf16(float(grid.codes[level] - DSV4_GRID_OFFSET));
            }
            *out++ = {v[0] | v[2] << 16, v[1] | v[3] << 16};
        }
}

} // namespace

size_t dsv4_cuda_tiled_bytes(const dsv4_matrix *matrix)
{
    return tiled_bytes(*matrix);
}

void dsv4_cuda_make_tiles(dsv4_cuda *cuda, const dsv4_cuda_slice *slice)
{
    const dsv4_matrix &matrix = slice->matrix;
    const size_t tiles = dsv4_ceil_div(slice->end_row - slice->first_row, TILE_ROWS) *
                         dsv4_ceil_div(matrix.cols, 256);
    launch(cuda, NAMED(pack_tiles), {dsv4_min(tiles, 8 * cuda->multiprocessors)}, THREADS, 0,
           {*slice, dsv4_dtype_bytes(matrix.type, matrix.cols)});
}

cudaError_t dsv4_cuda_load_a_kernel(struct cudaFuncAttributes *out)
{
    return cudaFuncGetAttributes(out, entry_of(embed_rows));
}

void dsv4_cuda_install_tiles(dsv4_cuda *cuda)
{
    quad quads[GRID_QUADS];
    fill_grid(quads + IQ2_XXS_QUADS, quads + IQ2_XS_QUADS, dsv4_iq2_xxs_grid, 2);
    fill_grid(quads + IQ2_XS_QUADS, quads + IQ2_S_QUADS, dsv4_iq2_xs_grid, 2);
    fill_grid(quads + IQ2_S_QUADS, quads + IQ3_XXS_QUADS, dsv4_iq2_s_grid, 2);
    fill_grid(quads + IQ3_XXS_QUADS, quads + IQ3_S_QUADS, dsv4_iq3_xxs_grid, 1);
    fill_grid(quads + IQ3_S_QUADS, quads + IQ1_QUADS, dsv4_iq3_s_grid, 1);
    fill_grid(quads + IQ1_QUADS, quads + GRID_QUADS, dsv4_iq1_grid, 2);
    static_assert(sizeof quads == DSV4_CUDA_GRID_BYTES);
    if (cuda->space.grids)
        cuda->base.ops.upload(&cuda->base, cuda->space.grids, quads, sizeof quads);
    cuda->base.ops.embed = embed;
}
