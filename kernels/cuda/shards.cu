/* A gather between GPUs: one kernel packs this shard's block, the exchange brings the others', and
 * a second kernel unpacks those. */
#include <algorithm>

#include "kernels/cuda/common.cuh"

namespace
{

constexpr int THREADS = 256, WORDS_PER_THREAD = 4;

struct gathering {
    dsv4_divided arrays[DSV4_MAX_GATHERED];
    unsigned widths[DSV4_MAX_GATHERED], width; /* in a block's row */
    size_t from, words, shard;
    uint32_t *blocks; /* [shard][words] */
    uint64_t *progress, *published;
};

/* Calls move(value in an array, value in the block) for this thread's words of a shard's block. */
template <typename Move> DEVICE void for_each_word(const gathering &p, size_t shard, Move move)
{
    __shared__ uint2 parts[DSV4_MAX_GATHERED];
    if (threadIdx.x < DSV4_MAX_GATHERED && p.widths[threadIdx.x] > 0)
        parts[threadIdx.x] = {unsigned(dsv4_part_start(p.arrays[threadIdx.x].parts, shard)),
                              unsigned(dsv4_part_start(p.arrays[threadIdx.x].parts, shard + 1))};
    __syncthreads();
    const size_t first_row = p.from / p.width;
    const unsigned skipped = unsigned(p.from % p.width);
    await_previous();
    for (unsigned i = blockIdx.x * THREADS + threadIdx.x; i < p.words; i += gridDim.x * THREADS) {
        const size_t row = first_row + (skipped + i) / p.width;
        unsigned column = (skipped + i) % p.width, a = 0;
        for (; column >= p.widths[a]; a++)
            column -= p.widths[a];
        column += parts[a].x;
        if (column < parts[a].y)
            move(static_cast<uint32_t *>(p.arrays[a].values)[row * p.arrays[a].stride + column],
                 p.blocks[shard * p.words + i]);
    }
    if (p.published && blockIdx.x + blockIdx.y + threadIdx.x == 0)
        *p.published = ++*p.progress;
}

KERNEL(THREADS) pack_block(PARAMETERS gathering p)
{
    for_each_word(p, p.shard, [](const uint32_t &value, uint32_t &word) { word = value; });
}

/* The grid's y counts the other shards. */
KERNEL(THREADS) unpack_blocks(PARAMETERS gathering p)
{
    for_each_word(p, blockIdx.y + (blockIdx.y >= p.shard),
                  [](uint32_t &value, const uint32_t &word) { value = word; });
}

dsv4_status share_through_host(dsv4_cuda *cuda, const gathering &p)
{
    dsv4_backend *backend = &cuda->base;
    const dsv4_exchange &exchange = *cuda->options.exchange;
    const size_t bytes = p.words * sizeof *p.blocks;
    const void *blocks[DSV4_MAX_SHARDS];
    backend->ops.download(backend, exchange.draft(exchange.context), p.blocks + p.shard * p.words,
                          bytes);
    if (cuda->fault != cudaSuccess) /* the others must not take what it has for a result */
        return DSV4_OK;
    DSV4_TRY(exchange.share(exchange.context, bytes, blocks, &cuda->exchange_fault));
    for (size_t shard = 0; shard < backend->shards; shard++)
        if (shard != p.shard)
            backend->ops.upload(backend, p.blocks + shard * p.words, blocks[shard], bytes);
    return DSV4_OK;
}

void gather(dsv4_backend *backend, size_t rows, const dsv4_divided *arrays, size_t count)
{
    dsv4_cuda *cuda = cuda_of(backend);
    const dsv4_exchange &exchange = *cuda->options.exchange;
    gathering p = {};
    for (size_t i = 0; i < count; i++) {
        p.arrays[i] = arrays[i];
        p.width += p.widths[i] = unsigned(dsv4_block_width(arrays + i, 1));
    }
    p.shard = backend->shard;
    p.blocks = cuda->space.shard_blocks;
    p.progress = cuda->space.gather_progress;
    p.published = exchange.progress;
    const size_t most = dsv4_min(exchange.capacity, DSV4_CUDA_BLOCK_BYTES) / sizeof *p.blocks;
    for (; p.from < rows * p.width && cuda->fault == cudaSuccess; p.from += p.words) {
        p.words = std::min(most, rows * p.width - p.from);
        const size_t blocks = dsv4_ceil_div(p.words, size_t(THREADS) * WORDS_PER_THREAD);
        launch(cuda, NAMED(pack_block), {blocks}, THREADS, 0, p);
        cuda->exchange_status =
            exchange.share_on_stream
                ? exchange.share_on_stream(exchange.context, p.blocks, p.words * sizeof *p.blocks,
                                           dsv4_cuda_stream(cuda), &cuda->exchange_fault)
                : share_through_host(cuda, p);
        if (cuda->exchange_status != DSV4_OK)
            dsv4_cuda_note(cuda, cudaErrorUnknown); /* so that nothing more is launched */
        launch(cuda, NAMED(unpack_blocks), {blocks, backend->shards - 1}, THREADS, 0, p);
    }
}

} // namespace

void dsv4_cuda_install_shards(dsv4_cuda *cuda)
{
    cuda->base.ops.gather = gather;
}
