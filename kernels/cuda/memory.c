/* Device memory, and moving data to and from it through pinned buffers. */
#include <string.h>

#include "kernels/cuda/internal.h"

enum { ALIGNMENT = 256 };
static const size_t LARGEST_SLAB_BYTES = (size_t)256 << 20;

/* NULL after any fault. Pinned memory has the same address on the device. */
static void *new_block(dsv4_cuda *cuda, size_t bytes, bool pinned)
{
    if (cuda->fault != cudaSuccess)
        return NULL;
    void *block = NULL;
    bytes = dsv4_max(bytes, 1);
    if (!dsv4_cuda_note(cuda, pinned ? cudaHostAlloc(&block, bytes, cudaHostAllocMapped)
                                     : cudaMalloc(&block, bytes)))
        return NULL;
    dsv4_buffer *blocks = pinned ? &cuda->pinned_blocks : &cuda->device_blocks;
    dsv4_buffer_append(blocks, &block, sizeof block);
    if (!blocks->failed)
        return block;
    (pinned ? cudaFreeHost : cudaFree)(block);
    cuda->fault = cudaErrorMemoryAllocation;
    return NULL;
}

static void *allocate(dsv4_backend *backend, size_t count, size_t item_bytes)
{
    dsv4_cuda *cuda = (dsv4_cuda *)backend;
    if (item_bytes > 0 && count > SIZE_MAX / 2 / item_bytes)
        dsv4_cuda_note(cuda, cudaErrorMemoryAllocation);
    void *memory = new_block(cuda, count * item_bytes, false);
    if (memory)
        dsv4_cuda_note(cuda,
                       cudaMemsetAsync(memory, 0, count * item_bytes, dsv4_cuda_stream(cuda)));
    return memory;
}

/* Slabs grow with the model. Each holds a whole number of the matrix that opens it, since most are
 * experts of one size. A matrix that fits none opens another, in the place of the fullest. */
static uint8_t *take_from_slab(dsv4_cuda *cuda, size_t bytes, bool pinned)
{
    dsv4_slabs *slabs = pinned ? &cuda->pinned_slabs : &cuda->device_slabs;
    bytes = dsv4_round_up(bytes, ALIGNMENT);
    size_t tightest = DSV4_OPEN_SLABS, fullest = 0;
    for (size_t i = 0; i < DSV4_OPEN_SLABS; i++) {
        if (slabs->left[i] >= bytes &&
            (tightest == DSV4_OPEN_SLABS || slabs->left[i] < slabs->left[tightest]))
            tightest = i;
        fullest = slabs->left[i] < slabs->left[fullest] ? i : fullest;
    }
    if (tightest == DSV4_OPEN_SLABS) {
        const size_t usual =
            dsv4_min(dsv4_max(slabs->taken, DSV4_CUDA_PAGE_BYTES), LARGEST_SLAB_BYTES);
        const size_t size = dsv4_round_up(dsv4_max(usual / bytes, 1) * bytes, DSV4_CUDA_PAGE_BYTES);
        uint8_t *block = new_block(cuda, size, pinned);
        if (!block)
            return NULL;
        tightest = fullest;
        slabs->end[tightest] = block + size;
        slabs->left[tightest] = size;
    }
    slabs->taken += bytes;
    slabs->left[tightest] -= bytes;
    return slabs->end[tightest] - slabs->left[tightest] - bytes;
}

/* Pinned room for the next copy that is queued, of at most half_bytes. NULL after any fault. */
static uint8_t *stage(dsv4_cuda *cuda, size_t bytes)
{
    dsv4_staging *s = &cuda->staging;
    if (cuda->fault == cudaSuccess && s->used + bytes > s->half_bytes) {
        dsv4_cuda_note(cuda, cudaEventRecord(s->emptied[s->half], dsv4_cuda_stream(cuda)));
        s->half = 1 - s->half;
        s->used = 0;
        dsv4_cuda_note(cuda, cudaEventSynchronize(s->emptied[s->half]));
    }
    if (cuda->fault != cudaSuccess)
        return NULL;
    uint8_t *room = s->halves[s->half] + s->used;
    s->used += dsv4_round_up(bytes, ALIGNMENT);
    return room;
}

static void queue_copy(dsv4_cuda *cuda, void *to, const void *from, size_t bytes,
                       enum cudaMemcpyKind kind)
{
    if (cuda->fault == cudaSuccess && bytes > 0)
        dsv4_cuda_note(cuda, cudaMemcpyAsync(to, from, bytes, kind, dsv4_cuda_stream(cuda)));
}

static void upload(dsv4_backend *backend, void *to, const void *host, size_t bytes)
{
    dsv4_cuda *cuda = (dsv4_cuda *)backend;
    for (size_t at = 0, piece; at < bytes; at += piece) {
        piece = dsv4_min(bytes - at, cuda->staging.half_bytes);
        uint8_t *room = stage(cuda, piece);
        if (!room)
            return;
        memcpy(room, (const uint8_t *)host + at, piece);
        queue_copy(cuda, (uint8_t *)to + at, room, piece, cudaMemcpyHostToDevice);
    }
}

static void download(dsv4_backend *backend, void *host, const void *from, size_t bytes)
{
    dsv4_cuda *cuda = (dsv4_cuda *)backend;
    for (size_t at = 0, piece; at < bytes; at += piece) {
        piece = dsv4_min(bytes - at, cuda->staging.half_bytes);
        uint8_t *room = stage(cuda, piece);
        queue_copy(cuda, room, (const uint8_t *)from + at, piece, cudaMemcpyDeviceToHost);
        if (!room || !dsv4_cuda_note(cuda, cudaStreamSynchronize(dsv4_cuda_stream(cuda))))
            return;
        memcpy((uint8_t *)host + at, room, piece);
    }
}

static void copy(dsv4_backend *backend, void *to, const void *from, size_t bytes)
{
    queue_copy((dsv4_cuda *)backend, to, from, bytes, cudaMemcpyDeviceToDevice);
}

/* One read from the file and one copy to the device, which then makes tiles of it while the host
 * reads the next. */
static dsv4_status repack_slice(dsv4_cuda *cuda, dsv4_cuda_slice slice, dsv4_matrix_source origin,
                                dsv4_error *err)
{
    dsv4_matrix *matrix = &slice.matrix;
    dsv4_scales *scales = &matrix->scales;
    const size_t row_bytes = dsv4_dtype_bytes(matrix->type, matrix->cols);
    const size_t offset = slice.first_row * row_bytes, bytes = slice.end_row * row_bytes - offset;
    size_t scale_bytes = 0;
    if (scales->data) {
        const size_t line_bytes = dsv4_dtype_bytes(scales->type, scales->per_row);
        const size_t first_line = slice.first_row / scales->block_rows;
        scale_bytes = (dsv4_ceil_div(slice.end_row, scales->block_rows) - first_line) * line_bytes;
        scales->data += first_line * line_bytes;
    }
    uint8_t *room = stage(cuda, bytes + scale_bytes), *landing = cuda->staging.landing;
    if (!room)
        return cuda->base.ops.check(&cuda->base, err);
    if (origin.read)
        DSV4_TRY(origin.read(origin.source, offset, bytes, room, err));
    else
        memcpy(room, matrix->data + offset, bytes);
    if (scales->data)
        memcpy(room + bytes, scales->data, scale_bytes);

    queue_copy(cuda, landing, room, bytes + scale_bytes, cudaMemcpyHostToDevice);
    matrix->data = landing;
    scales->data = scales->data ? landing + bytes : NULL;
    dsv4_cuda_make_tiles(cuda, &slice);
    return cuda->base.ops.check(&cuda->base, err);
}

static dsv4_status repack(dsv4_backend *backend, dsv4_matrix *matrix, dsv4_matrix_source origin,
                          dsv4_error *err)
{
    dsv4_cuda *cuda = (dsv4_cuda *)backend;
    DSV4_TRY(backend->ops.check(backend, err));
    dsv4_cuda_slice slice = {*matrix};
    slice.tiles = take_from_slab(cuda, dsv4_cuda_tiled_bytes(matrix), origin.stay_on_host);
    if (!slice.tiles && origin.stay_on_host)
        return DSV4_FAIL(err, "cannot pin host memory for the experts: %s",
                         cudaGetErrorString(cuda->fault));

    const size_t most_per_row =
        dsv4_dtype_bytes(matrix->type, matrix->cols) + 4 * matrix->scales.per_row;
    const size_t step = cuda->staging.half_bytes / most_per_row / DSV4_TILE_ROWS * DSV4_TILE_ROWS;
    if (step == 0)
        return DSV4_FAIL(err, "a matrix of %zu columns is wider than was planned", matrix->cols);
    for (; slice.first_row < matrix->rows; slice.first_row += step) {
        slice.end_row = dsv4_min(slice.first_row + step, matrix->rows);
        DSV4_TRY(repack_slice(cuda, slice, origin, err));
    }
    matrix->repacked = slice.tiles;
    return DSV4_OK;
}

void dsv4_cuda_install_memory(dsv4_cuda *cuda)
{
    dsv4_ops *ops = &cuda->base.ops;
    ops->allocate = allocate;
    ops->upload = upload;
    ops->download = download;
    ops->copy = copy;
    ops->repack = repack;

    dsv4_staging *s = &cuda->staging;
    s->half_bytes = dsv4_cuda_staging_bytes(&cuda->base.shape);
    s->landing = new_block(cuda, s->half_bytes, false);
    for (size_t i = 0; i < 2; i++) {
        s->halves[i] = new_block(cuda, s->half_bytes, true);
        dsv4_cuda_note(cuda, cudaEventCreateWithFlags(&s->emptied[i], cudaEventDisableTiming));
    }
    cuda->base.expert_counts = cuda->expert_counts =
        new_block(cuda, sizeof *cuda->expert_counts, true);
    if (cuda->expert_counts)
        *cuda->expert_counts = (dsv4_expert_counts){0};
    cuda->space = dsv4_cuda_take_space(&cuda->base, &cuda->options);
}

static void free_blocks(dsv4_buffer *blocks, cudaError_t (*release)(void *))
{
    for (size_t i = 0; i < blocks->size / sizeof(void *); i++)
        release(((void **)blocks->data)[i]);
    dsv4_buffer_free(blocks);
}

void dsv4_cuda_free_memory(dsv4_cuda *cuda)
{
    for (size_t i = 0; i < 2; i++)
        if (cuda->staging.emptied[i])
            cudaEventDestroy(cuda->staging.emptied[i]);
    free_blocks(&cuda->device_blocks, cudaFree);
    free_blocks(&cuda->pinned_blocks, cudaFreeHost);
}
