#include "rank/model/load/loader.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "rank/model/load/mxfp8_layout.h"

enum { NAME_BYTES = 192, SHAPE_BYTES = 96, FP4_BLOCK = 32 };
static const double MOST_ASSUMED_VALUES = 1e12; /* so that no sum of sizes overflows */

typedef struct {
    size_t dimensions;
    uint64_t sides[DSV4_MAX_DIMENSIONS];
} extent;

static const char *shape_text(size_t dimensions, const uint64_t *sides, char text[SHAPE_BYTES])
{
    size_t used = 0;
    text[0] = '\0';
    for (size_t i = 0; i < dimensions; i++)
        used += (size_t)snprintf(text + used, SHAPE_BYTES - used, "%s%" PRIu64, i ? ", " : "",
                                 sides[i]);
    return text;
}

static bool check_shape(dsv4_loader *loader, const dsv4_tensor *tensor, extent wanted)
{
    if (tensor->dimensions == wanted.dimensions &&
        memcmp(tensor->shape, wanted.sides, wanted.dimensions * sizeof *wanted.sides) == 0)
        return true;
    char found[SHAPE_BYTES], expected[SHAPE_BYTES];
    loader->status = DSV4_REFUSE(
        loader->err, "tensor %s in %s has shape [%s], but the model's config implies [%s]",
        tensor->name, tensor->file->path, shape_text(tensor->dimensions, tensor->shape, found),
        shape_text(wanted.dimensions, wanted.sides, expected));
    return false;
}

/* The tensor that a release of this config would have. */
static bool assume(dsv4_loader *loader, const char *name, extent wanted, dsv4_use use,
                   dsv4_tensor *out)
{
    const uint64_t rows = wanted.sides[0], cols = wanted.dimensions > 1 ? wanted.sides[1] : 1;
    if ((double)rows * (double)cols > MOST_ASSUMED_VALUES) {
        loader->status = DSV4_REFUSE(loader->err, "%s implies over %g values in tensor %s",
                                     loader->checkpoint->path.text, MOST_ASSUMED_VALUES, name);
        return false;
    }
    *out = (dsv4_tensor){.type = dsv4_stored_type(&loader->checkpoint->storage, name)};
    loader->sizes.bytes[use] +=
        (1 + loader->others_alike) * dsv4_dtype_bytes(out->type, rows * cols);
    return true;
}

static const char *full_name_of(const dsv4_loader *loader, const char *name, char out[NAME_BYTES])
{
    snprintf(out, NAME_BYTES, "%s%s", loader->prefix, name);
    return out;
}

/* False after a fault. Of stacked matrices, `out` spans the bytes of the one that is named. */
static bool find(dsv4_loader *loader, const char *name, extent wanted, dsv4_use use,
                 dsv4_tensor *out)
{
    if (loader->status != DSV4_OK)
        return false;
    char full_name[NAME_BYTES];
    const dsv4_tensor_place place =
        dsv4_checkpoint_find(loader->checkpoint, full_name_of(loader, name, full_name));
    if (place.assumed)
        return assume(loader, full_name, wanted, use, out);
    if (!place.tensor) {
        loader->status = DSV4_REFUSE(loader->err, "tensor %s is missing from the model in %s",
                                     place.name, place.path);
        return false;
    }
    *out = *place.tensor;
    if (wanted.dimensions == 2 && wanted.sides[0] == 1 && out->dimensions == 1)
        wanted = (extent){1, {wanted.sides[1]}}; /* GGUF drops sides of 1 */
    if (place.slices > 0) {
        wanted = (extent){3, {place.slices, wanted.sides[0], wanted.sides[1]}};
        out->bytes /= place.slices;
        out->offset += place.slice * out->bytes;
    }
    loader->sizes.bytes[use] += out->bytes;
    if (check_shape(loader, place.tensor, wanted))
        loader->status = dsv4_check_zero_tail(loader->checkpoint, full_name, out,
                                              &loader->zero_expert, loader->err);
    if (loader->status == DSV4_OK && place.slice == 0)
        loader->status = dsv4_check_mxfp8_layout(out, loader->err);
    return loader->status == DSV4_OK;
}

/* Maps the tensor if its type is acceptable. NULL after a fault, and when only measuring. */
static const uint8_t *map(dsv4_loader *loader, const dsv4_tensor *tensor, bool type_is_fit)
{
    if (!tensor->file) /* assumed */
        return NULL;
    const uint8_t *data = NULL;
    if (!type_is_fit)
        loader->status = DSV4_REFUSE(loader->err,
                                     "tensor %s in %s has type %s, which dsv4 "
                                     "cannot use for it",
                                     tensor->name, tensor->file->path, tensor->type_name);
    else if (loader->backend)
        loader->status = dsv4_tensor_map(tensor, &data, loader->err);
    return data;
}

static bool is_plain_float(dsv4_dtype type)
{
    return type == DSV4_F32 || type == DSV4_F16 || type == DSV4_BF16;
}

/* The matrix's name with another ending. */
static const char *sibling(const char *name, const char *ending, char out[NAME_BYTES / 2])
{
    const char *last_dot = strrchr(name, '.');
    snprintf(out, NAME_BYTES / 2, "%.*s%s", last_dot ? (int)(last_dot + 1 - name) : 0, name,
             ending);
    return out;
}

/* NVFP4's scale for a whole matrix. Its input_scale serves FP4 activations, which we do not use. */
static float load_factor(dsv4_loader *loader, const char *name, dsv4_use use)
{
    char factor_name[NAME_BYTES / 2];
    dsv4_tensor tensor;
    if (!find(loader, sibling(name, "weight_scale_2", factor_name), (extent){1, {1}}, use, &tensor))
        return 0;
    const uint8_t *data = map(loader, &tensor, tensor.type == DSV4_F32);
    return data ? dsv4_bits_float(dsv4_load_u32(data)) : 0;
}

static dsv4_scales load_scales(dsv4_loader *loader, const char *name, const dsv4_matrix *matrix,
                               dsv4_use use)
{
    const dsv4_config *config = &loader->checkpoint->config;
    const size_t run = dsv4_fp4_run(matrix->type);
    const bool nvfp4 = matrix->type == DSV4_NVFP4;
    dsv4_scales scales = {.block_rows = run ? 1 : config->fp8_block_rows,
                          .block_cols = run ? run : config->fp8_block_cols};
    scales.per_row = dsv4_ceil_div(matrix->cols, scales.block_cols);

    char scale_name[NAME_BYTES / 2];
    const extent wanted = {2, {dsv4_ceil_div(matrix->rows, scales.block_rows), scales.per_row}};
    dsv4_tensor tensor;
    if (find(loader, sibling(name, nvfp4 ? "weight_scale" : "scale", scale_name), wanted, use,
             &tensor)) {
        scales.type = tensor.type;
        scales.data = map(loader, &tensor,
                          nvfp4 ? tensor.type == DSV4_E4M3
                                : tensor.type == DSV4_E8M0 || tensor.type == DSV4_F32);
    }
    if (nvfp4)
        scales.factor = load_factor(loader, name, use);
    return scales;
}

static dsv4_matrix describe(dsv4_loader *loader, const char *name, extent wanted, dsv4_use use,
                            dsv4_tensor *tensor)
{
    dsv4_matrix matrix = {.rows = wanted.dimensions > 1 ? wanted.sides[0] : 1,
                          .cols = wanted.sides[wanted.dimensions - 1]};
    if (!find(loader, name, wanted, use, tensor))
        return matrix;
    matrix.type = tensor->type;
    const bool scaled =
        matrix.type == DSV4_E4M3 || (dsv4_fp4_run(matrix.type) && matrix.cols % FP4_BLOCK == 0);
    matrix.data = map(loader, tensor,
                      scaled || is_plain_float(matrix.type) || dsv4_is_block_format(matrix.type));
    if (scaled)
        matrix.scales = load_scales(loader, name, &matrix, use);
    return matrix;
}

static bool loading(const dsv4_loader *loader)
{
    return loader->backend && loader->status == DSV4_OK;
}

static dsv4_status read_tensor(const void *source, size_t offset, size_t bytes, void *to,
                               dsv4_error *err)
{
    const dsv4_tensor *tensor = source;
    return dsv4_file_read(tensor->file, tensor->offset + offset, bytes, to, err);
}

static void repack_matrix(dsv4_loader *loader, dsv4_matrix *matrix, dsv4_use use,
                          dsv4_matrix_source origin)
{
    origin.stay_on_host = use == DSV4_USE_IF_ROUTED && loader->experts_on_host;
    loader->status = loader->backend->ops.repack(loader->backend, matrix, origin, loader->err);
    loader->repacked += dsv4_matrix_code_bytes(matrix) + dsv4_matrix_scale_bytes(matrix);
    if (loading(loader) && loader->on_progress)
        loader->status = loader->on_progress(loader->context, loader->repacked, loader->err);
}

/* Returns `room`. If that is NULL, memory has run out. */
static void *make_up(dsv4_loader *loader, const char *name, void *room, dsv4_matrix *matrix)
{
    char full_name[NAME_BYTES];
    if (room)
        dsv4_synthetic_fill(full_name_of(loader, name, full_name),
                            loader->checkpoint->config.fp8_block_rows, room, matrix);
    else
        loader->status = DSV4_NO_MEMORY(loader->err);
    return room;
}

static void keep_scales(dsv4_loader *loader, dsv4_matrix *matrix)
{
    const size_t bytes = dsv4_matrix_scale_bytes(matrix);
    uint8_t *kept = dsv4_arena_take(loader->arena, bytes, 1);
    if (kept)
        matrix->scales.data = memcpy(kept, matrix->scales.data, bytes);
    else
        loader->status = DSV4_NO_MEMORY(loader->err);
}

/* No file backs it, so the stage keeps what the back end does not take. */
static void load_made_up(dsv4_loader *loader, const char *name, dsv4_use use, bool repacks,
                         dsv4_matrix *matrix)
{
    const size_t bytes = dsv4_synthetic_bytes(matrix);
    void *passing = repacks ? make_up(loader, name, malloc(bytes), matrix) : NULL;
    if (passing && matrix->type == DSV4_E4M3)
        keep_scales(loader, matrix);
    if (passing && loading(loader))
        repack_matrix(loader, matrix, use, (dsv4_matrix_source){0});
    free(passing);
    if (loading(loader) && !matrix->repacked)
        make_up(loader, name, dsv4_arena_take(loader->arena, bytes, 1), matrix);
}

/* A part that starts within a block of scales gets smaller blocks, each with a copy. */
static void cut_scales(dsv4_loader *loader, dsv4_matrix *part)
{
    dsv4_scales *scales = &part->scales;
    const size_t block_rows = scales->block_rows, first = part->first_row;
    const size_t line_bytes = dsv4_dtype_bytes(scales->type, scales->per_row);
    if (first % block_rows == 0) {
        scales->data = scales->data ? scales->data + first / block_rows * line_bytes : NULL;
        return;
    }
    scales->block_rows = DSV4_SHARD_ROWS;
    if (!scales->data)
        return;
    const size_t lines = dsv4_ceil_div(part->rows, DSV4_SHARD_ROWS);
    uint8_t *copy = dsv4_arena_take(loader->arena, lines, line_bytes);
    for (size_t i = 0; copy && i < lines; i++)
        memcpy(copy + i * line_bytes,
               scales->data + (first + i * DSV4_SHARD_ROWS) / block_rows * line_bytes, line_bytes);
    scales->data = copy;
    if (!copy)
        loader->status = DSV4_NO_MEMORY(loader->err);
}

static void cut_rows(dsv4_loader *loader, dsv4_partition parts, dsv4_matrix *matrix,
                     dsv4_tensor *tensor)
{
    const dsv4_part own = dsv4_part_of(parts, loader->sharding.shard);
    matrix->parts = parts;
    matrix->first_row = own.first / DSV4_SHARD_ROWS * DSV4_SHARD_ROWS;
    matrix->rows = own.first + own.count - matrix->first_row;
    const size_t skipped = matrix->first_row * dsv4_dtype_bytes(matrix->type, matrix->cols);
    matrix->data = matrix->data ? matrix->data + skipped : NULL;
    tensor->offset += skipped;
    if (matrix->scales.per_row > 0)
        cut_scales(loader, matrix);
}

dsv4_matrix dsv4_load_matrix(dsv4_loader *loader, const char *name, size_t rows, size_t cols,
                             dsv4_use use)
{
    return dsv4_load_part(loader, name, rows, cols, use, SIZE_MAX);
}

dsv4_matrix dsv4_load_part(dsv4_loader *loader, const char *name, size_t rows, size_t cols,
                           dsv4_use use, size_t unit)
{
    dsv4_tensor tensor;
    uint64_t *bytes = &loader->sizes.bytes[use];
    const uint64_t bytes_before = *bytes;
    dsv4_matrix matrix = describe(loader, name, (extent){2, {rows, cols}}, use, &tensor);
    const uint8_t *const file_scales = matrix.scales.data;
    const size_t file_block_rows = matrix.scales.block_rows;
    const dsv4_partition parts = dsv4_divide(rows, unit, loader->sharding.shards);
    if (parts.shards > 0 && loader->status == DSV4_OK) {
        cut_rows(loader, parts, &matrix, &tensor);
        *bytes -=
            (uint64_t)((double)(*bytes - bytes_before) * (1 - (double)matrix.rows / (double)rows));
    }
    double *counts = use == DSV4_USE_WHOLE ? loader->census.dense : loader->census.routed;
    if (use != DSV4_USE_ONE_ROW)
        counts[matrix.type] +=
            (double)(1 + loader->others_alike) * (double)matrix.rows * (double)cols;
    const dsv4_residency needed = use == DSV4_USE_WHOLE ? DSV4_REPACK_DENSE : DSV4_REPACK_ALL;
    const bool repacks =
        loader->residency >= (use == DSV4_USE_ONE_ROW ? DSV4_UPLOAD_TO_GPU : needed);
    if (loading(loader) && loader->checkpoint->synthetic)
        load_made_up(loader, name, use, repacks, &matrix);
    if (!loading(loader) || loader->checkpoint->synthetic || loader->residency < needed)
        return matrix;

    const size_t code_bytes = dsv4_matrix_code_bytes(&matrix);
    const bool maps_scales = file_scales && matrix.scales.block_rows == file_block_rows;
    const size_t scale_bytes = maps_scales ? dsv4_matrix_scale_bytes(&matrix) : 0;
    dsv4_mapped_prefetch(matrix.scales.data, scale_bytes);
    if (loader->residency != DSV4_UPLOAD_TO_GPU)
        dsv4_mapped_prefetch(matrix.data, code_bytes);
    if (!repacks) /* read ahead even so, or new tokens wait for the disk */
        return matrix;
    repack_matrix(loader, &matrix, use, (dsv4_matrix_source){read_tensor, &tensor});
    if (matrix.repacked) {
        dsv4_mapped_release(matrix.data, code_bytes);
        dsv4_mapped_release(matrix.scales.data, scale_bytes);
    }
    return matrix;
}

void dsv4_load_halves(dsv4_loader *loader, const char *name, size_t rows, size_t cols,
                      dsv4_matrix halves[2])
{
    dsv4_tensor tensor;
    const dsv4_matrix both =
        describe(loader, name, (extent){2, {rows, 2 * cols}}, DSV4_USE_WHOLE, &tensor);
    if (loader->status == DSV4_OK &&
        (both.scales.per_row > 0 || cols % dsv4_dtypes[both.type].block_values != 0))
        map(loader, &tensor, false);
    const size_t bytes = dsv4_dtype_bytes(both.type, cols);
    for (size_t i = 0; i < 2 && both.data && loading(loader); i++) {
        uint8_t *data = dsv4_arena_take(loader->arena, rows, bytes);
        for (size_t row = 0; data && row < rows; row++)
            memcpy(data + row * bytes, both.data + (2 * row + i) * bytes, bytes);
        halves[i] = (dsv4_matrix){.type = both.type, .rows = rows, .cols = cols, .data = data};
        loader->status = data ? loader->backend->ops.repack(loader->backend, &halves[i],
                                                            (dsv4_matrix_source){0}, loader->err)
                              : DSV4_NO_MEMORY(loader->err);
    }
}

const void *dsv4_load_copy(dsv4_loader *loader, const void *host, size_t bytes)
{
    if (!loading(loader))
        return NULL;
    dsv4_backend *backend = loader->backend;
    void *memory = host ? backend->ops.allocate(backend, bytes, 1) : NULL;
    if (memory)
        backend->ops.upload(backend, memory, host, bytes);
    else
        loader->status = DSV4_NO_MEMORY(loader->err);
    return memory;
}

/* Moves `count` four-byte items to the back end, and frees them. `host` may be NULL. */
static const void *hand_over(dsv4_loader *loader, void *host, size_t count)
{
    const void *memory = dsv4_load_copy(loader, host, 4 * count);
    free(host);
    return memory;
}

/* The caller frees them. NULL if nothing is being loaded, or memory has run out. */
static float *decode_floats(dsv4_loader *loader, const char *name, extent wanted)
{
    dsv4_tensor tensor;
    dsv4_matrix matrix = describe(loader, name, wanted, DSV4_USE_WHOLE, &tensor);
    if (loading(loader) && loader->checkpoint->synthetic)
        load_made_up(loader, name, DSV4_USE_WHOLE, false, &matrix);
    if (!loading(loader))
        return NULL;
    float *values = malloc(matrix.rows * matrix.cols * sizeof *values);
    for (size_t row = 0; values && row < matrix.rows; row++)
        dsv4_matrix_row(&matrix, row, values + row * matrix.cols);
    return values;
}

const float *dsv4_load_vector(dsv4_loader *loader, const char *name, size_t size)
{
    return hand_over(loader, decode_floats(loader, name, (extent){1, {size}}), size);
}

const float *dsv4_load_table(dsv4_loader *loader, const char *name, size_t rows, size_t cols)
{
    return hand_over(loader, decode_floats(loader, name, (extent){2, {rows, cols}}), rows * cols);
}

const float *dsv4_load_table_product(dsv4_loader *loader, const char *first, const char *second,
                                     size_t rows, size_t cols)
{
    float *factors = decode_floats(loader, first, (extent){2, {rows, cols}});
    float *values = decode_floats(loader, second, (extent){2, {rows, cols}});
    for (size_t i = 0; factors && values && i < rows * cols; i++)
        factors[i] *= values[i];
    const float *product =
        dsv4_load_copy(loader, values ? factors : NULL, rows * cols * sizeof *values);
    free(factors);
    free(values);
    return product;
}

static int64_t integer_at(dsv4_dtype type, const uint8_t *data, size_t index)
{
    int32_t narrow;
    int64_t wide;
    if (type == DSV4_I32)
        return *(int32_t *)memcpy(&narrow, data + index * sizeof narrow, sizeof narrow);
    return *(int64_t *)memcpy(&wide, data + index * sizeof wide, sizeof wide);
}

static const int32_t *make_up_indices(dsv4_loader *loader, const char *name, size_t rows,
                                      size_t cols, size_t limit)
{
    char full_name[NAME_BYTES];
    int32_t *values = malloc(rows * cols * sizeof *values);
    if (values)
        dsv4_synthetic_indices(full_name_of(loader, name, full_name), rows, cols, limit, values);
    return hand_over(loader, values, rows * cols);
}

const int32_t *dsv4_load_indices(dsv4_loader *loader, const char *name, size_t rows, size_t cols,
                                 size_t limit)
{
    dsv4_tensor tensor;
    if (!find(loader, name, (extent){2, {rows, cols}}, DSV4_USE_ONE_ROW, &tensor))
        return NULL;
    if (loading(loader) && loader->checkpoint->synthetic)
        return make_up_indices(loader, name, rows, cols, limit);
    const uint8_t *data = map(loader, &tensor, tensor.type == DSV4_I64 || tensor.type == DSV4_I32);
    if (!data)
        return NULL;
    int32_t *values = malloc(rows * cols * sizeof *values);
    for (size_t i = 0; values && i < rows * cols; i++) {
        const int64_t value = integer_at(tensor.type, data, i);
        if (value < 0 || (uint64_t)value >= limit) {
            loader->status = DSV4_REFUSE(
                loader->err,
                "tensor %s in %s is damaged: row %zu holds %" PRId64 ", outside 0 to %zu",
                tensor.name, tensor.file->path, i / cols, value, limit - 1);
            free(values);
            return NULL;
        }
        values[i] = (int32_t)value;
    }
    dsv4_mapped_release(data, tensor.bytes);
    return hand_over(loader, values, rows * cols);
}
