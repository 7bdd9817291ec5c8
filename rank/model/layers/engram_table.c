#include "rank/model/layers/engram_table.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "kernels/matrix.h"
#include "rank/model/load/mxfp8_layout.h"
#include "rank/model/load/zero_tail.h"

enum { SCALE_RUN = 32 };
static const double MOST_VALUES = 1e14; /* so that no sum of sizes overflows */
static const char GGUF_TABLE[] = "per_layer_token_embd.weight";

static dsv4_status refuse_missing(const dsv4_checkpoint *checkpoint, const char *name,
                                  dsv4_error *err)
{
    return DSV4_REFUSE(err, "tensor %s is missing from the model in %s", name,
                       checkpoint->path.text);
}

static dsv4_status refuse_type(const dsv4_tensor *tensor, dsv4_error *err)
{
    return DSV4_REFUSE(err, "tensor %s in %s has type %s, which dsv4 cannot use for it",
                       tensor->name, tensor->file->path, tensor->type_name);
}

static dsv4_status take_part(const dsv4_tensor *tensor, uint64_t rows, size_t cols,
                             dsv4_engram_part *out, dsv4_error *err)
{
    if (tensor->dimensions != 2 || tensor->shape[0] != rows || tensor->shape[1] != cols)
        return DSV4_REFUSE(
            err, "tensor %s in %s lacks the shape [%" PRIu64 ", %zu] that the config implies",
            tensor->name, tensor->file->path, rows, cols);
    *out = (dsv4_engram_part){tensor, tensor->type, dsv4_dtype_bytes(tensor->type, cols), -1};
    return DSV4_OK;
}

/* Of the first `rows` alone. */
static dsv4_status check_tail(const dsv4_checkpoint *checkpoint, const dsv4_engram_part *part,
                              uint64_t rows, dsv4_error *err)
{
    dsv4_tensor used = *part->tensor;
    used.shape[0] = rows;
    used.bytes = rows * part->row_bytes;
    return dsv4_check_zero_tail(checkpoint, "engram.embed", &used, &(dsv4_zero_expert){0}, err);
}

static bool needs_no_scales(dsv4_dtype type)
{
    return type == DSV4_F32 || type == DSV4_F16 || type == DSV4_BF16 || dsv4_is_block_format(type);
}

static dsv4_status find_in_gguf(const dsv4_checkpoint *checkpoint, dsv4_engram_table *out,
                                dsv4_error *err)
{
    const dsv4_tensor *tensor = dsv4_tensors_find(&checkpoint->tensors, GGUF_TABLE);
    if (!tensor)
        return refuse_missing(checkpoint, GGUF_TABLE, err);
    if (!needs_no_scales(tensor->type))
        return refuse_type(tensor, err);
    uint64_t rows = 0;
    for (size_t l = 0; l < checkpoint->config.layer_count; l++)
        rows += checkpoint->config.layers[l].engram_rows;
    out->rows = dsv4_max(rows, tensor->shape[0]); /* spare rows do no harm */
    DSV4_TRY(take_part(tensor, out->rows, out->row_size, &out->codes, err));
    DSV4_TRY(dsv4_check_mxfp8_layout(tensor, err));
    return check_tail(checkpoint, &out->codes, rows, err);
}

static dsv4_status find_released(const dsv4_checkpoint *checkpoint, size_t layer, const char *part,
                                 const dsv4_tensor **out, dsv4_error *err)
{
    char name[64];
    snprintf(name, sizeof name, "layers.%zu.engram.embed.%s", layer, part);
    *out = dsv4_checkpoint_find(checkpoint, name).tensor;
    return *out ? DSV4_OK : refuse_missing(checkpoint, name, err);
}

static size_t scales_per_row(const dsv4_engram_table *table)
{
    return dsv4_ceil_div(table->row_size, SCALE_RUN);
}

static dsv4_status find_in_safetensors(const dsv4_checkpoint *checkpoint, size_t layer,
                                       dsv4_engram_table *out, dsv4_error *err)
{
    const dsv4_tensor *codes, *scales;
    DSV4_TRY(find_released(checkpoint, layer, "weight", &codes, err));
    if (codes->type != DSV4_E4M3 && !needs_no_scales(codes->type))
        return refuse_type(codes, err);
    DSV4_TRY(take_part(codes, out->rows, out->row_size, &out->codes, err));
    DSV4_TRY(check_tail(checkpoint, &out->codes, out->rows, err));
    if (needs_no_scales(codes->type))
        return DSV4_OK;
    DSV4_TRY(find_released(checkpoint, layer, "scale", &scales, err));
    if (scales->type != DSV4_E8M0 && scales->type != DSV4_F32)
        return refuse_type(scales, err);
    DSV4_TRY(take_part(scales, out->rows, scales_per_row(out), &out->scales, err));
    return check_tail(checkpoint, &out->scales, out->rows, err);
}

dsv4_status dsv4_engram_table_find(const dsv4_checkpoint *checkpoint, size_t layer,
                                   dsv4_engram_table *out, dsv4_error *err)
{
    const dsv4_config *config = &checkpoint->config;
    *out = (dsv4_engram_table){config->layers[layer].engram_rows, config->engram.row_size,
                               .codes.descriptor = -1, .scales.descriptor = -1};
    if ((double)out->rows * (double)out->row_size > MOST_VALUES)
        return DSV4_REFUSE(err, "%s implies over %g values in the Engram table of layer %zu",
                           checkpoint->path.text, MOST_VALUES, layer);
    if (checkpoint->format == DSV4_FORMAT_GGUF)
        return find_in_gguf(checkpoint, out, err);
    if (!checkpoint->config_only)
        return find_in_safetensors(checkpoint, layer, out, err);

    const dsv4_storage *storage = &checkpoint->storage;
    out->seed = layer;
    out->codes.type = storage->dense;
    out->scales.type = storage->dense_scales;
    out->codes.row_bytes = dsv4_dtype_bytes(storage->dense, out->row_size);
    if (!needs_no_scales(storage->dense))
        out->scales.row_bytes = dsv4_dtype_bytes(storage->dense_scales, scales_per_row(out));
    return DSV4_OK;
}

/* Read-ahead is a setting of the open file. Opening it anew leaves it on for the other tensors. */
static dsv4_status open_part(dsv4_engram_part *part, dsv4_error *err)
{
    dsv4_weight_file *file = part->tensor->file;
    file->in_use = true;
    struct stat now;
    part->descriptor = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (part->descriptor < 0 || fstat(part->descriptor, &now) != 0)
        return DSV4_FAIL(err, "cannot open %s: %s", file->path, strerror(errno));
    if (now.st_dev != file->stat.st_dev || now.st_ino != file->stat.st_ino)
        return DSV4_FAIL(err, "%s was replaced while the model was being loaded", file->path);
    posix_fadvise(part->descriptor, 0, 0, POSIX_FADV_RANDOM);
    return DSV4_OK;
}

dsv4_status dsv4_engram_table_open(dsv4_engram_table *table, dsv4_error *err)
{
    if (table->codes.tensor)
        DSV4_TRY(open_part(&table->codes, err));
    return table->scales.tensor ? open_part(&table->scales, err) : DSV4_OK;
}

void dsv4_engram_table_close(dsv4_engram_table *table)
{
    if (table->codes.descriptor >= 0)
        close(table->codes.descriptor);
    if (table->scales.descriptor >= 0)
        close(table->scales.descriptor);
    table->codes.descriptor = table->scales.descriptor = -1;
}

static off_t row_offset(const dsv4_engram_part *part, uint64_t row)
{
    return (off_t)(part->tensor->offset + row * part->row_bytes);
}

static void decode(const dsv4_engram_table *table, uint64_t number, uint8_t *stored, float *out)
{
    dsv4_matrix row = {
        .type = table->codes.type, .rows = 1, .cols = table->row_size, .data = stored};
    if (table->scales.row_bytes > 0)
        row.scales = (dsv4_scales){stored + table->codes.row_bytes, table->scales.type, 1,
                                   SCALE_RUN, scales_per_row(table)};
    if (!table->codes.tensor)
        dsv4_synthetic_fill_row(table->seed, number, stored, &row);
    dsv4_matrix_row(&row, 0, out);
}

static void announce_part(const dsv4_engram_part *part, uint64_t row)
{
    if (part->tensor)
        posix_fadvise(part->descriptor, row_offset(part, row), (off_t)part->row_bytes,
                      POSIX_FADV_WILLNEED);
}

void dsv4_engram_table_announce(const dsv4_engram_table *table, uint64_t row)
{
    announce_part(&table->codes, row);
    announce_part(&table->scales, row);
}

static bool try_part(const dsv4_engram_part *part, uint64_t row, uint8_t *to)
{
    if (!part->tensor)
        return true;
    const struct iovec room = {to, part->row_bytes};
    if (preadv2(part->descriptor, &room, 1, row_offset(part, row), RWF_NOWAIT) ==
        (ssize_t)part->row_bytes)
        return true;
    announce_part(part, row);
    return false;
}

bool dsv4_engram_table_try(const dsv4_engram_table *table, uint64_t row, uint8_t *scratch,
                           float *out)
{
    const bool has_codes = try_part(&table->codes, row, scratch);
    const bool has_scales = try_part(&table->scales, row, scratch + table->codes.row_bytes);
    if (has_codes && has_scales)
        decode(table, row, scratch, out);
    return has_codes && has_scales;
}

static dsv4_status read_part(const dsv4_engram_part *part, uint64_t row, uint8_t *to,
                             dsv4_error *err)
{
    for (size_t done = 0; part->tensor && done < part->row_bytes;) {
        const ssize_t got = pread(part->descriptor, to + done, part->row_bytes - done,
                                  row_offset(part, row) + (off_t)done);
        if (got == 0 || (got < 0 && errno != EINTR))
            return DSV4_FAIL(err, "cannot read row %" PRIu64 " of tensor %s in %s: %s", row,
                             part->tensor->name, part->tensor->file->path,
                             got ? strerror(errno) : "the file was truncated while in use");
        done += got > 0 ? (size_t)got : 0;
    }
    return DSV4_OK;
}

dsv4_status dsv4_engram_table_read(const dsv4_engram_table *table, uint64_t row, uint8_t *scratch,
                                   float *out, dsv4_error *err)
{
    DSV4_TRY(read_part(&table->codes, row, scratch, err));
    DSV4_TRY(read_part(&table->scales, row, scratch + table->codes.row_bytes, err));
    decode(table, row, scratch, out);
    return DSV4_OK;
}
