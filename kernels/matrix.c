#include "kernels/matrix.h"

#include "base/util.h"
#include "kernels/blocks.h"
#include "kernels/minifloat.h"

static float element(dsv4_dtype type, const uint8_t *data, size_t index)
{
    switch (type) {
    case DSV4_F32:
        return dsv4_bits_float(dsv4_load_u32(data + 4 * index));
    case DSV4_F16:
        return dsv4_from_f16(dsv4_load_u16(data + 2 * index));
    case DSV4_BF16:
        return dsv4_from_bf16(dsv4_load_u16(data + 2 * index));
    case DSV4_E4M3:
        return dsv4_from_e4m3(data[index]);
    case DSV4_E2M1:
    case DSV4_NVFP4:
        return dsv4_from_e2m1((unsigned)data[index / 2] >> 4 * (index % 2));
    case DSV4_E8M0:
        return dsv4_from_e8m0(data[index]);
    default:
        return NAN;
    }
}

void dsv4_matrix_row(const dsv4_matrix *matrix, size_t row, float *out)
{
    const uint8_t *data = matrix->data + row * dsv4_dtype_bytes(matrix->type, matrix->cols);
    if (dsv4_is_block_format(matrix->type)) {
        dsv4_decode_blocks(matrix->type, data, matrix->cols, out);
        return;
    }
    for (size_t col = 0; col < matrix->cols; col++)
        out[col] = element(matrix->type, data, col);
    const dsv4_scales *scales = &matrix->scales;
    if (!scales->data)
        return;
    for (size_t first = 0; first < matrix->cols; first += scales->block_cols) {
        const float scale = dsv4_scale_at(scales, dsv4_scale_index(scales, row, first));
        const size_t end = dsv4_min(first + scales->block_cols, matrix->cols);
        for (size_t col = first; col < end; col++)
            out[col] *= scale;
    }
}

size_t dsv4_matrix_code_bytes(const dsv4_matrix *matrix)
{
    return matrix->rows * dsv4_dtype_bytes(matrix->type, matrix->cols);
}

size_t dsv4_matrix_scale_bytes(const dsv4_matrix *matrix)
{
    const dsv4_scales *scales = &matrix->scales;
    if (!scales->data)
        return 0;
    return dsv4_ceil_div(matrix->rows, scales->block_rows) *
           dsv4_dtype_bytes(scales->type, scales->per_row);
}
