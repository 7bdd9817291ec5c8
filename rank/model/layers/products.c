#include "rank/model/layers/products.h"

dsv4_product dsv4_whole_product(const dsv4_matrix *matrix, const float *x, float *y)
{
    return (dsv4_product){.matrix = matrix,
                          .first_output = 0,
                          .outputs = dsv4_matrix_outputs(matrix),
                          .x = x,
                          .x_stride = matrix->cols,
                          .y = y,
                          .y_stride = dsv4_matrix_outputs(matrix)};
}

dsv4_product dsv4_own_product(const dsv4_backend *backend, dsv4_product whole)
{
    const dsv4_part own = dsv4_own_outputs(whole.matrix, backend->shard);
    whole.first_output = own.first - whole.matrix->first_row;
    whole.outputs = own.count;
    whole.y += own.first;
    return whole;
}

void dsv4_gather_outputs(dsv4_backend *backend, size_t rows, const dsv4_matrix *matrix, float *y)
{
    if (matrix->parts.shards > 0)
        backend->ops.gather(backend, rows, &(dsv4_divided){y, matrix->parts.size, matrix->parts},
                            1);
}

void dsv4_multiply(dsv4_backend *backend, size_t rows, const dsv4_product *whole, size_t count)
{
    dsv4_product own[DSV4_MAX_GATHERED] = {{0}};
    dsv4_divided divided[DSV4_MAX_GATHERED];
    size_t divided_count = 0;
    for (size_t i = 0; i < count; i++) {
        own[i] = dsv4_own_product(backend, whole[i]);
        if (whole[i].matrix->parts.shards > 0)
            divided[divided_count++] =
                (dsv4_divided){whole[i].y, whole[i].y_stride, whole[i].matrix->parts};
    }
    backend->ops.multiply(backend, rows, own, count);
    if (divided_count > 0)
        backend->ops.gather(backend, rows, divided, divided_count);
}

void dsv4_apply(dsv4_backend *backend, size_t rows, const dsv4_matrix *matrix, const float *x,
                float *y)
{
    const dsv4_product one = dsv4_whole_product(matrix, x, y);
    dsv4_multiply(backend, rows, &one, 1);
}
