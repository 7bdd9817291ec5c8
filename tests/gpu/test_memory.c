/* Layers of real sizes take no more device memory than placement allows for them. It runs under
 * the emulator with idle kernels, since nothing is computed. */
#include <cuda_runtime_api.h>
#include <stdio.h>

#include "kernels/cuda/cuda.h"
#include "rank/engine/placement/split.h"

static const size_t UNFILLED_SLABS = (size_t)320 << 20; /* of the reserve */

static dsv4_status read_nothing(const void *source, size_t offset, size_t bytes, void *to,
                                dsv4_error *err)
{
    (void)source, (void)offset, (void)bytes, (void)to, (void)err;
    return DSV4_OK;
}

static size_t free_bytes(void)
{
    size_t left, total;
    cudaMemGetInfo(&left, &total);
    return left;
}

/* Returns the stored bytes, or 0. */
static size_t repack(dsv4_backend *cuda, dsv4_dtype type, size_t rows, size_t cols)
{
    dsv4_matrix matrix = {type, rows, cols};
    dsv4_error err;
    if (cuda->ops.repack(cuda, &matrix, (dsv4_matrix_source){read_nothing}, &err) == DSV4_OK)
        return dsv4_matrix_code_bytes(&matrix);
    printf("%s\n", err.message);
    return 0;
}

static bool fits(dsv4_dtype type, size_t hidden, size_t expert_size)
{
    const dsv4_shape shape = {.hidden = hidden, .out_groups = 1};
    dsv4_backend *cuda;
    dsv4_error err;
    if (dsv4_cuda_create(&shape, &(dsv4_backend_options){0}, &cuda, &err) != DSV4_OK)
        return false;
    const size_t before = free_bytes();
    size_t stored = 0;
    for (size_t layer = 0; layer < 3; layer++) {
        for (size_t rows = 32; rows <= 8192; rows *= 4)
            stored += repack(cuda, DSV4_Q8_0, rows, hidden);
        for (size_t matrix = 0; matrix < 256; matrix++)
            stored += repack(cuda, type, expert_size, hidden);
    }
    const size_t used = before - free_bytes();
    printf("%s: %zu MB stored, %zu MB used\n", dsv4_dtypes[type].name, stored >> 20, used >> 20);
    dsv4_backend_free(cuda);
    return stored > 0 && used >= stored && used <= dsv4_bytes_as_tiles(stored) + UNFILLED_SLABS;
}

int main(void)
{
    const bool pro = fits(DSV4_MXFP4, 7168, 3072);
    return !(fits(DSV4_Q8_0, 4096, 2048) && pro);
}
