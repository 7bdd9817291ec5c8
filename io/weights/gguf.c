#include "io/weights/gguf.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/util.h"

enum {
    VERSION = 3,
    DEFAULT_ALIGNMENT = 32,
    /* Far above any model's. They keep a damaged count from sending us through the weights. */
    MAX_HEADER_BYTES = 256 << 20,
    MAX_ENTRIES = 1 << 18,
    MAX_NAME_BYTES = 255,
    MAX_NESTING = 8,
    /* With an empty name. */
    LEAST_KEY_BYTES = 13,
    LEAST_TENSOR_BYTES = 32,
};

static const char MAGIC[4] = {'G', 'G', 'U', 'F'};

enum { U8, I8, U16, I16, U32, I32, F32, BOOL, STRING, ARRAY, U64, I64, F64, VALUE_TYPE_COUNT };

/* For a string or an array, when it is empty. */
static const uint8_t ITEM_BYTES[VALUE_TYPE_COUNT] = {
    [U8] = 1,   [I8] = 1,     [U16] = 2,    [I16] = 2, [U32] = 4, [I32] = 4, [F32] = 4,
    [BOOL] = 1, [STRING] = 8, [ARRAY] = 12, [U64] = 8, [I64] = 8, [F64] = 8,
};

/* Known only to be named when they are refused. */
static const char *const OTHER_TYPE_NAMES[] = {
    [3] = "Q4_1",   [7] = "Q5_1",  [9] = "Q8_1",  [15] = "Q8_K",  [24] = "I8",
    [25] = "I16",   [27] = "I64",  [28] = "F64",  [34] = "TQ1_0", [35] = "TQ2_0",
    [40] = "NVFP4", [41] = "Q1_0", [42] = "Q2_0",
};

/* A read past the end yields zeros and is remembered, so a run of reads needs one check. */
typedef struct {
    const uint8_t *at, *end;
    bool overrun;
} cursor;

static bool has_room(cursor *c, uint64_t count, size_t item_bytes)
{
    c->overrun |= count > (size_t)(c->end - c->at) / item_bytes;
    return !c->overrun;
}

static uint64_t take_unsigned(cursor *c, size_t bytes)
{
    uint64_t value = 0;
    if (has_room(c, bytes, 1)) {
        memcpy(&value, c->at, bytes);
        c->at += bytes;
    }
    return value;
}

static dsv4_gguf_text take_text(cursor *c)
{
    const uint64_t size = take_unsigned(c, 8);
    const dsv4_gguf_text text = {(const char *)c->at, has_room(c, size, 1) ? size : 0};
    c->at += text.size;
    return text;
}

/* False for an unknown type or for arrays nested too deep; an overrun is left in the cursor. */
static bool take_value(cursor *c, uint32_t type, size_t depth, dsv4_gguf_value *out)
{
    *out = (dsv4_gguf_value){.type = type, .count = 1};
    if (type == ARRAY) {
        out->type = (uint32_t)take_unsigned(c, 4);
        out->count = take_unsigned(c, 8);
    }
    if (out->type >= VALUE_TYPE_COUNT || depth > MAX_NESTING)
        return false;
    if (!has_room(c, out->count, ITEM_BYTES[out->type]))
        return true;

    out->at = c->at;
    if (out->type == STRING) {
        for (size_t i = 0; i < out->count; i++)
            take_text(c);
    } else if (out->type == ARRAY) {
        dsv4_gguf_value inner;
        for (size_t i = 0; i < out->count; i++)
            if (!take_value(c, ARRAY, depth + 1, &inner))
                return false;
    } else {
        c->at += out->count * ITEM_BYTES[out->type];
    }
    out->end = c->at;
    return true;
}

static dsv4_status refuse_overrun(const dsv4_gguf *gguf, dsv4_error *err)
{
    const dsv4_weight_file *file = gguf->file;
    if (gguf->map_bytes < file->size)
        return DSV4_REFUSE(err, "%s is damaged: its header claims more than %d MiB", file->path,
                           MAX_HEADER_BYTES >> 20);
    return DSV4_REFUSE(err,
                       "%s is truncated or damaged: it ends at byte %" PRIu64
                       ", inside its header; download it again",
                       file->path, file->size);
}

static dsv4_status map_header(dsv4_gguf *gguf, dsv4_error *err)
{
    const dsv4_weight_file *file = gguf->file;
    char magic[sizeof MAGIC];
    DSV4_TRY(dsv4_file_read(file, 0, sizeof magic, magic, err));
    if (memcmp(magic, MAGIC, sizeof MAGIC) != 0)
        return DSV4_REFUSE(err, "%s is not a GGUF file; download it again", file->path);
    gguf->map_bytes = dsv4_min(file->size, MAX_HEADER_BYTES);
    const void *map = mmap(NULL, gguf->map_bytes, PROT_READ, MAP_PRIVATE, file->descriptor, 0);
    if (map == MAP_FAILED)
        return DSV4_FAIL(err, "cannot map %s: %s", file->path, strerror(errno));
    gguf->map = map;
    return DSV4_OK;
}

static dsv4_status read_preamble(dsv4_gguf *gguf, cursor *c, dsv4_error *err)
{
    const char *path = gguf->file->path;
    const uint32_t version = (uint32_t)take_unsigned(c, 4);
    if (version > UINT16_MAX && __builtin_bswap32(version) <= UINT16_MAX)
        return DSV4_REFUSE(err, "%s is big-endian; dsv4 reads little-endian GGUF", path);
    if (version != VERSION && !c->overrun)
        return DSV4_REFUSE(err, "%s is GGUF version %" PRIu32 "; dsv4 reads version %d", path,
                           version, VERSION);
    gguf->tensor_count = take_unsigned(c, 8);
    gguf->key_count = take_unsigned(c, 8);
    if (dsv4_max(gguf->tensor_count, gguf->key_count) > MAX_ENTRIES)
        return DSV4_REFUSE(err, "%s is damaged: its header claims %zu tensors and %zu keys", path,
                           gguf->tensor_count, gguf->key_count);
    return has_room(c, gguf->key_count, LEAST_KEY_BYTES) ? DSV4_OK : refuse_overrun(gguf, err);
}

static int by_name(const void *a, const void *b)
{
    const dsv4_gguf_text x = ((const dsv4_gguf_key *)a)->name, y = ((const dsv4_gguf_key *)b)->name;
    const int order = memcmp(x.data, y.data, dsv4_min(x.size, y.size));
    return order ? order : (x.size > y.size) - (x.size < y.size);
}

static dsv4_status read_keys(dsv4_gguf *gguf, cursor *c, dsv4_error *err)
{
    const char *path = gguf->file->path;
    dsv4_gguf_key *keys = gguf->keys = calloc(gguf->key_count + 1, sizeof *keys);
    if (!keys)
        return DSV4_NO_MEMORY(err);
    for (dsv4_gguf_key *key = keys; key < keys + gguf->key_count; key++) {
        key->name = take_text(c);
        if (!take_value(c, (uint32_t)take_unsigned(c, 4), 0, &key->value))
            return DSV4_REFUSE(err, "%s has a damaged header at key %.*s", path,
                               DSV4_GGUF_SHOWN(key->name));
        if (c->overrun)
            return refuse_overrun(gguf, err);
    }
    qsort(keys, gguf->key_count, sizeof *keys, by_name);
    for (size_t i = 1; i < gguf->key_count; i++)
        if (by_name(&keys[i - 1], &keys[i]) == 0)
            return DSV4_REFUSE(err, "%s is damaged: it has the key %.*s twice", path,
                               DSV4_GGUF_SHOWN(keys[i].name));
    return DSV4_OK;
}

bool dsv4_gguf_has_magic(const char *path)
{
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return false;
    char magic[sizeof MAGIC];
    const bool whole = pread(descriptor, magic, sizeof magic, 0) == sizeof magic;
    close(descriptor);
    return whole && memcmp(magic, MAGIC, sizeof MAGIC) == 0;
}

dsv4_status dsv4_gguf_open(dsv4_tensors *set, const char *path, dsv4_gguf *out, dsv4_error *err)
{
    *out = (dsv4_gguf){0};
    DSV4_TRY(dsv4_tensors_add_file(set, path, &out->file, err));
    DSV4_TRY(map_header(out, err));
    cursor c = {out->map + sizeof MAGIC, out->map + out->map_bytes};
    DSV4_TRY(read_preamble(out, &c, err));
    DSV4_TRY(read_keys(out, &c, err));
    out->tensor_list = c.at;
    return DSV4_OK;
}

void dsv4_gguf_close(dsv4_gguf *gguf)
{
    if (gguf->map)
        munmap((void *)gguf->map, gguf->map_bytes);
    free(gguf->keys);
    *gguf = (dsv4_gguf){0};
}

/* A tensor as the header lists it: its offset counts from the data, whose start is not known
 * until the list has been read. */
typedef struct {
    dsv4_gguf_text name;
    uint32_t type_id;
    dsv4_tensor tensor;
} entry;

static dsv4_dtype type_of(uint32_t id)
{
    for (dsv4_dtype type = 0; type < DSV4_DTYPE_COUNT; type++)
        if (dsv4_dtypes[type].gguf_id == (int64_t)id)
            return type;
    return DSV4_OTHER_DTYPE;
}

/* Leaves `bytes` 0 for a type that we lack. False if the size overflows. */
static bool measure(dsv4_tensor *tensor)
{
    if (tensor->type == DSV4_OTHER_DTYPE)
        return true;
    const dsv4_dtype_info *info = &dsv4_dtypes[tensor->type];
    const uint64_t row_blocks = tensor->shape[tensor->dimensions - 1] / info->block_values;
    bool overflow = __builtin_mul_overflow(row_blocks, info->block_bytes, &tensor->bytes);
    for (size_t i = 0; i + 1 < tensor->dimensions; i++)
        overflow |= __builtin_mul_overflow(tensor->bytes, tensor->shape[i], &tensor->bytes);
    return !overflow;
}

static dsv4_status read_entry(const dsv4_gguf *gguf, cursor *c, entry *out, dsv4_error *err)
{
    const char *path = gguf->file->path;
    dsv4_tensor *tensor = &out->tensor;
    out->name = take_text(c);
    const size_t dimensions = take_unsigned(c, 4);
    tensor->dimensions = dsv4_min(dimensions, DSV4_MAX_DIMENSIONS);
    for (size_t i = tensor->dimensions; i-- > 0;)
        tensor->shape[i] = take_unsigned(c, 8);
    out->type_id = (uint32_t)take_unsigned(c, 4);
    tensor->type = type_of(out->type_id);
    tensor->offset = take_unsigned(c, 8);
    tensor->file = gguf->file;

    if (c->overrun)
        return refuse_overrun(gguf, err);
    if (out->name.size > MAX_NAME_BYTES || dimensions == 0 || dimensions > DSV4_MAX_DIMENSIONS ||
        tensor->offset > INT64_MAX || !measure(tensor))
        return DSV4_REFUSE(err, "%s has a damaged header at tensor %.*s", path,
                           DSV4_GGUF_SHOWN(out->name));
    const dsv4_dtype_info *info = &dsv4_dtypes[tensor->type];
    if (tensor->shape[dimensions - 1] % info->block_values != 0)
        return DSV4_REFUSE(err, "%s is damaged: the rows of tensor %.*s are not whole blocks of %s",
                           path, DSV4_GGUF_SHOWN(out->name), info->name);
    return DSV4_OK;
}

static int by_offset(const void *a, const void *b)
{
    const uint64_t x = ((const entry *)a)->tensor.offset, y = ((const entry *)b)->tensor.offset;
    return (x > y) - (x < y);
}

/* Tensors that shared their bytes could make a small file fill any memory. */
static dsv4_status check_placement(const dsv4_gguf *gguf, entry *entries, size_t alignment,
                                   dsv4_error *err)
{
    qsort(entries, gguf->tensor_count, sizeof *entries, by_offset);
    const entry *before = NULL;
    for (const entry *e = entries; e < entries + gguf->tensor_count; e++) {
        if (e->tensor.offset % alignment != 0)
            return DSV4_REFUSE(err, "%s is damaged: tensor %.*s is not aligned to %zu bytes",
                               gguf->file->path, DSV4_GGUF_SHOWN(e->name), alignment);
        if (e->tensor.bytes == 0)
            continue;
        if (before && before->tensor.bytes > e->tensor.offset - before->tensor.offset)
            return DSV4_REFUSE(err, "%s is damaged: tensors %.*s and %.*s overlap",
                               gguf->file->path, DSV4_GGUF_SHOWN(before->name),
                               DSV4_GGUF_SHOWN(e->name));
        before = e;
    }
    return DSV4_OK;
}

static dsv4_status add_entry(dsv4_tensors *set, const entry *e, uint64_t data_start,
                             dsv4_error *err)
{
    char name[MAX_NAME_BYTES + 1], number[32];
    snprintf(name, sizeof name, "%.*s", (int)e->name.size, e->name.data);
    snprintf(number, sizeof number, "number %" PRIu32, e->type_id);
    const bool named = e->type_id < DSV4_COUNT(OTHER_TYPE_NAMES) && OTHER_TYPE_NAMES[e->type_id];
    dsv4_tensor tensor = e->tensor;
    tensor.name = name;
    tensor.type_name = named ? OTHER_TYPE_NAMES[e->type_id] : number;
    tensor.offset += data_start;
    return dsv4_tensors_add(set, tensor, err);
}

static dsv4_status add_entries(const dsv4_gguf *gguf, cursor *c, entry *entries, dsv4_tensors *set,
                               dsv4_error *err)
{
    size_t alignment = DEFAULT_ALIGNMENT;
    DSV4_TRY(dsv4_gguf_find_count(gguf, "general.alignment", &alignment, err));
    if (__builtin_popcountll(alignment) != 1)
        return DSV4_REFUSE(err, "%s is damaged: general.alignment is %zu, not a power of two",
                           gguf->file->path, alignment);
    for (size_t i = 0; i < gguf->tensor_count; i++)
        DSV4_TRY(read_entry(gguf, c, &entries[i], err));
    DSV4_TRY(check_placement(gguf, entries, alignment, err));

    gguf->file->header_bytes = (size_t)(c->at - gguf->map);
    for (size_t i = 0; i < gguf->tensor_count; i++)
        DSV4_TRY(
            add_entry(set, &entries[i], dsv4_round_up(gguf->file->header_bytes, alignment), err));
    return DSV4_OK;
}

dsv4_status dsv4_gguf_add_tensors(const dsv4_gguf *gguf, dsv4_tensors *set, dsv4_error *err)
{
    cursor c = {gguf->tensor_list, gguf->map + gguf->map_bytes};
    if (!has_room(&c, gguf->tensor_count, LEAST_TENSOR_BYTES))
        return refuse_overrun(gguf, err);
    entry *entries = calloc(gguf->tensor_count + 1, sizeof *entries);
    const dsv4_status status =
        entries ? add_entries(gguf, &c, entries, set, err) : DSV4_NO_MEMORY(err);
    free(entries);
    return status;
}

dsv4_gguf_value dsv4_gguf_find(const dsv4_gguf *gguf, const char *key)
{
    const dsv4_gguf_key wanted = {{key, strlen(key)}};
    const dsv4_gguf_key *found =
        bsearch(&wanted, gguf->keys, gguf->key_count, sizeof wanted, by_name);
    return found ? found->value : (dsv4_gguf_value){0};
}

static double number_from(uint32_t type, uint64_t bits)
{
    const union {
        uint64_t bits;
        float f32;
        double f64;
    } item = {bits};
    switch (type) {
    case I8:
        return (int8_t)bits;
    case I16:
        return (int16_t)bits;
    case I32:
        return (int32_t)bits;
    case I64:
        return (double)(int64_t)bits;
    case F32:
        return item.f32;
    case F64:
        return item.f64;
    default:
        return (double)bits;
    }
}

bool dsv4_gguf_next_number(dsv4_gguf_value *value, double *out)
{
    if (value->count == 0 || value->type == STRING || value->type == ARRAY)
        return false;
    cursor c = {value->at, value->end};
    *out = number_from(value->type, take_unsigned(&c, ITEM_BYTES[value->type]));
    value->at = c.at;
    value->count--;
    return true;
}

bool dsv4_gguf_next_unsigned(dsv4_gguf_value *value, uint64_t *out)
{
    cursor c = {value->at, value->end};
    double number;
    if (value->type == F32 || value->type == F64 || !dsv4_gguf_next_number(value, &number))
        return false;
    *out = take_unsigned(&c, ITEM_BYTES[value->type]);
    return number >= 0;
}

bool dsv4_gguf_next_text(dsv4_gguf_value *value, dsv4_gguf_text *out)
{
    if (value->count == 0 || value->type != STRING)
        return false;
    cursor c = {value->at, value->end};
    *out = take_text(&c);
    value->at = c.at;
    value->count--;
    return true;
}

dsv4_gguf_text dsv4_gguf_find_text(const dsv4_gguf *gguf, const char *key)
{
    dsv4_gguf_value value = dsv4_gguf_find(gguf, key);
    dsv4_gguf_text text;
    return value.count == 1 && dsv4_gguf_next_text(&value, &text) ? text : (dsv4_gguf_text){"", 0};
}

bool dsv4_gguf_text_is(dsv4_gguf_text text, const char *wanted)
{
    return text.size == strlen(wanted) && memcmp(text.data, wanted, text.size) == 0;
}

dsv4_status dsv4_gguf_find_count(const dsv4_gguf *gguf, const char *key, size_t *out,
                                 dsv4_error *err)
{
    dsv4_gguf_value value = dsv4_gguf_find(gguf, key);
    double number;
    if (value.count == 0)
        return DSV4_OK;
    if (value.count > 1 || !dsv4_gguf_next_number(&value, &number) ||
        !(number >= 0 && number <= UINT32_MAX) || number != (uint32_t)number)
        return DSV4_REFUSE(err, "%s is damaged: %s must be a whole number below 2^32",
                           gguf->file->path, key);
    *out = (size_t)number;
    return DSV4_OK;
}
