#include "io/weights/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "io/file.h"

static const uint64_t MAX_HEADER_BYTES = 100000000; /* the format's own limit */
static const char INDEX_NAME[] = "model.safetensors.index.json";

static const struct {
    const char *name;
    dsv4_dtype type;
    uint64_t values_per_element;
} TYPES[] = {
    {"F32", DSV4_F32, 1},      {"F16", DSV4_F16, 1},
    {"BF16", DSV4_BF16, 1},    {"F8_E4M3", DSV4_E4M3, 1},
    {"F8_E8M0", DSV4_E8M0, 1}, {"F4", DSV4_E2M1, 1},
    {"I32", DSV4_I32, 1},      {"I64", DSV4_I64, 1},
    {"I8", DSV4_E2M1, 2},  /* DeepSeek stores pairs of FP4 codes under this name */
    {"U8", DSV4_NVFP4, 2}, /* and NVIDIA's Model Optimizer under this */
};

static bool read_count(const json_t *array, size_t index, uint64_t *out)
{
    const json_t *number = json_array_get(array, index);
    *out = (uint64_t)json_integer_value(number);
    return json_is_integer(number) && json_integer_value(number) >= 0;
}

static bool describe(const json_t *entry, dsv4_tensor *tensor)
{
    const json_t *shape = json_object_get(entry, "shape");
    const json_t *range = json_object_get(entry, "data_offsets");
    uint64_t begin, end;
    tensor->type_name = json_string_value(json_object_get(entry, "dtype"));
    if (!tensor->type_name || !json_is_array(shape) || !read_count(range, 0, &begin) ||
        !read_count(range, 1, &end) || end < begin)
        return false;
    tensor->offset = tensor->file->header_bytes + begin;
    tensor->bytes = end - begin;

    tensor->type = DSV4_OTHER_DTYPE;
    if (json_array_size(shape) > DSV4_MAX_DIMENSIONS)
        return true;
    tensor->dimensions = json_array_size(shape);
    for (size_t i = 0; i < tensor->dimensions; i++)
        if (!read_count(shape, i, &tensor->shape[i]))
            return false;
    if (tensor->dimensions == 0) /* a scalar */
        tensor->shape[tensor->dimensions++] = 1;
    for (size_t i = 0; i < DSV4_COUNT(TYPES); i++)
        if (strcmp(tensor->type_name, TYPES[i].name) == 0) {
            tensor->type = TYPES[i].type;
            tensor->shape[tensor->dimensions - 1] *= TYPES[i].values_per_element;
        }
    return true;
}

static dsv4_status read_header(dsv4_weight_file *file, json_t **header, dsv4_error *err)
{
    uint64_t length;
    DSV4_TRY(dsv4_file_read(file, 0, sizeof length, &length, err));
    if (length == 0 || length > MAX_HEADER_BYTES)
        return DSV4_REFUSE(err, "%s is not a safetensors file; download it again", file->path);
    file->header_bytes = sizeof length + length;
    if (file->header_bytes > file->size)
        return DSV4_REFUSE(err,
                           "%s is truncated: it ends at byte %" PRIu64
                           ", inside its header; download it again",
                           file->path, file->size);

    char *text = malloc(length);
    if (!text)
        return DSV4_NO_MEMORY(err);
    dsv4_status status = dsv4_file_read(file, sizeof length, length, text, err);
    if (status == DSV4_OK) {
        json_error_t fault;
        *header = json_loadb(text, length, JSON_REJECT_DUPLICATES, &fault);
        if (!*header)
            status = DSV4_REFUSE(err, "%s has a damaged header: %s", file->path, fault.text);
    }
    free(text);
    return status;
}

/* With a `weight_map`, takes only the tensors that it assigns to `shard`. */
static dsv4_status add_entries(dsv4_tensors *set, dsv4_weight_file *file, json_t *header,
                               const json_t *weight_map, const char *shard, dsv4_error *err)
{
    uint64_t end = file->header_bytes, total = file->header_bytes;
    const char *name;
    json_t *entry;
    json_object_foreach (header, name, entry) {
        if (strcmp(name, "__metadata__") == 0)
            continue;
        dsv4_tensor tensor = {.name = name, .file = file};
        if (!describe(entry, &tensor))
            return DSV4_REFUSE(err, "%s has a damaged header at tensor %s", file->path, name);
        end = dsv4_max(end, tensor.offset + tensor.bytes);
        total += dsv4_min(tensor.bytes, file->size); /* so that it cannot wrap round */
        const char *home = json_string_value(json_object_get(weight_map, name));
        if (!home || strcmp(home, shard) == 0)
            DSV4_TRY(dsv4_tensors_add(set, tensor, err));
    }
    if (end < file->size || total > file->size)
        return DSV4_REFUSE(err,
                           "%s is damaged: its tensors do not add up to its %" PRIu64
                           " bytes; download it again",
                           file->path, file->size);
    return DSV4_OK;
}

static dsv4_status add_shard(dsv4_tensors *set, const char *path, const json_t *weight_map,
                             const char *shard, dsv4_error *err)
{
    dsv4_weight_file *file;
    json_t *header;
    DSV4_TRY(dsv4_tensors_add_file(set, path, &file, err));
    DSV4_TRY(read_header(file, &header, err));

    const dsv4_status status = add_entries(set, file, header, weight_map, shard, err);
    json_decref(header);
    return status;
}

dsv4_status dsv4_safetensors_add(dsv4_tensors *set, const char *path, dsv4_error *err)
{
    return add_shard(set, path, NULL, "", err);
}

static dsv4_status add_shards(dsv4_tensors *set, const char *folder, const char *index_path,
                              json_t *weight_map, json_t *seen, dsv4_error *err)
{
    if (json_object_size(weight_map) == 0)
        return DSV4_REFUSE(err, "%s has no weight_map", index_path);
    const char *name;
    json_t *value;
    json_object_foreach (weight_map, name, value) {
        const char *shard = json_string_value(value);
        if (!shard || strchr(shard, '/'))
            return DSV4_REFUSE(err, "%s does not put tensor %s in a file of its own folder",
                               index_path, name);
        if (json_object_get(seen, shard))
            continue;
        if (json_object_set_new(seen, shard, json_true()) != 0)
            return DSV4_NO_MEMORY(err);
        dsv4_path path;
        DSV4_TRY(dsv4_path_join(folder, shard, &path, err));
        DSV4_TRY(add_shard(set, path.text, weight_map, shard, err));
    }
    return DSV4_OK;
}

dsv4_status dsv4_safetensors_add_folder(dsv4_tensors *set, const char *folder, dsv4_error *err)
{
    dsv4_path index_path, single_path;
    DSV4_TRY(dsv4_path_join(folder, INDEX_NAME, &index_path, err));
    DSV4_TRY(dsv4_path_join(folder, "model.safetensors", &single_path, err));
    if (access(index_path.text, F_OK) != 0) {
        if (access(single_path.text, F_OK) == 0)
            return dsv4_safetensors_add(set, single_path.text, err);
        DSV4_TRY(dsv4_refuse_broken_link(index_path.text, err));
        DSV4_TRY(dsv4_refuse_broken_link(single_path.text, err));
        return DSV4_REFUSE(err, "%s is missing, and so is model.safetensors; complete the download",
                           index_path.text);
    }

    json_t *index;
    DSV4_TRY(dsv4_read_json(index_path.text, &index, err));
    json_t *seen = json_object();
    const dsv4_status status =
        add_shards(set, folder, index_path.text, json_object_get(index, "weight_map"), seen, err);
    json_decref(seen);
    json_decref(index);
    return status;
}

uint64_t dsv4_safetensors_folder_bytes(const char *folder)
{
    dsv4_error unheard;
    dsv4_tensors set = {0};
    uint64_t bytes = 0;
    if (dsv4_safetensors_add_folder(&set, folder, &unheard) == DSV4_OK)
        for (const dsv4_weight_file *file = set.files; file; file = file->next)
            bytes += file->size - file->header_bytes;
    dsv4_tensors_free(&set);

    dsv4_path path;
    json_t *index;
    if (bytes > 0 || dsv4_path_join(folder, INDEX_NAME, &path, &unheard) != DSV4_OK ||
        dsv4_read_json(path.text, &index, &unheard) != DSV4_OK)
        return bytes;
    const double stated =
        json_number_value(json_object_get(json_object_get(index, "metadata"), "total_size"));
    json_decref(index);
    return stated > 0 && stated < (double)INT64_MAX ? (uint64_t)stated : 0;
}
