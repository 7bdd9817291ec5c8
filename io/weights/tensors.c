#include "io/weights/tensors.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/util.h"
#include "io/file.h"

static const char *keep_text(dsv4_tensors *set, const char *text)
{
    const size_t bytes = strlen(text) + 1;
    char *copy = dsv4_arena_take(&set->arena, bytes, 1);
    return copy ? memcpy(copy, text, bytes) : NULL;
}

size_t dsv4_tensor_count(const dsv4_tensors *set)
{
    return set->list.size / sizeof(dsv4_tensor);
}

dsv4_status dsv4_file_read(const dsv4_weight_file *file, uint64_t offset, size_t bytes, void *out,
                           dsv4_error *err)
{
    for (size_t done = 0; done < bytes;) {
        const ssize_t got =
            pread(file->descriptor, (char *)out + done, bytes - done, (off_t)(offset + done));
        if (got == 0)
            return DSV4_REFUSE(err,
                               "%s is truncated: it has only %" PRIu64 " bytes; download it again",
                               file->path, file->size);
        if (got < 0 && errno != EINTR)
            return DSV4_FAIL(err, "cannot read %s: %s", file->path, strerror(errno));
        done += got > 0 ? (size_t)got : 0;
    }
    return DSV4_OK;
}

dsv4_status dsv4_tensors_add_file(dsv4_tensors *set, const char *path, dsv4_weight_file **out,
                                  dsv4_error *err)
{
    dsv4_weight_file *file = dsv4_arena_take(&set->arena, 1, sizeof *file);
    path = keep_text(set, path);
    if (!file || !path)
        return DSV4_NO_MEMORY(err);
    file->path = path;
    file->name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    file->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file->descriptor < 0)
        return DSV4_REFUSE_UNOPENED(path, "complete the download", err);
    file->next = set->files;
    *out = set->files = file;

    if (fstat(file->descriptor, &file->stat) != 0 || !S_ISREG(file->stat.st_mode))
        return DSV4_REFUSE(err, "%s is not a regular file", path);
    file->size = (uint64_t)file->stat.st_size;

    char start[32];
    const size_t bytes = file->size < sizeof start ? file->size : sizeof start;
    DSV4_TRY(dsv4_file_read(file, 0, bytes, start, err));
    return dsv4_refuse_lfs_pointer(path, start, bytes, err);
}

static bool size_fits_shape(const dsv4_tensor *tensor)
{
    const dsv4_dtype_info *info = &dsv4_dtypes[tensor->type];
    uint64_t values = 1, bytes;
    for (size_t i = 0; i < tensor->dimensions; i++)
        if (__builtin_mul_overflow(values, tensor->shape[i], &values))
            return false;
    return values % info->block_values == 0 &&
           !__builtin_mul_overflow(values / info->block_values, info->block_bytes, &bytes) &&
           bytes == tensor->bytes;
}

dsv4_status dsv4_tensors_add(dsv4_tensors *set, dsv4_tensor tensor, dsv4_error *err)
{
    const dsv4_weight_file *file = tensor.file;
    if (tensor.type != DSV4_OTHER_DTYPE && !size_fits_shape(&tensor))
        return DSV4_REFUSE(
            err, "%s is damaged: the shape of tensor %s does not fit its %" PRIu64 " bytes",
            file->path, tensor.name, tensor.bytes);
    if (tensor.offset > file->size || tensor.bytes > file->size - tensor.offset)
        return DSV4_REFUSE(err,
                           "%s is truncated: it ends at byte %" PRIu64
                           ", before the end of tensor %s; download it again",
                           file->path, file->size, tensor.name);
    tensor.name = keep_text(set, tensor.name);
    tensor.type_name = tensor.type == DSV4_OTHER_DTYPE ? keep_text(set, tensor.type_name)
                                                       : dsv4_dtypes[tensor.type].name;
    dsv4_buffer_append(&set->list, &tensor, sizeof tensor);
    return set->arena.failed || set->list.failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const dsv4_tensor *)a)->name, ((const dsv4_tensor *)b)->name);
}

dsv4_status dsv4_tensors_seal(dsv4_tensors *set, dsv4_error *err)
{
    dsv4_tensor *list = (dsv4_tensor *)set->list.data;
    if (!list)
        return DSV4_REFUSE(err, "the model's files hold no tensors");
    qsort(list, dsv4_tensor_count(set), sizeof *list, by_name);
    for (size_t i = 1; i < dsv4_tensor_count(set); i++)
        if (by_name(&list[i - 1], &list[i]) == 0)
            return DSV4_REFUSE(err, "tensor %s is in both %s and %s", list[i].name,
                               list[i - 1].file->path, list[i].file->path);
    return DSV4_OK;
}

const dsv4_tensor *dsv4_tensors_find(const dsv4_tensors *set, const char *name)
{
    const dsv4_tensor key = {.name = name};
    return bsearch(&key, set->list.data, dsv4_tensor_count(set), sizeof key, by_name);
}

static int by_prefix(const void *prefix, const void *tensor)
{
    return strncmp(prefix, ((const dsv4_tensor *)tensor)->name, strlen(prefix));
}

bool dsv4_tensors_have_prefix(const dsv4_tensors *set, const char *prefix)
{
    return bsearch(prefix, set->list.data, dsv4_tensor_count(set), sizeof(dsv4_tensor), by_prefix);
}

void dsv4_tensors_free(dsv4_tensors *set)
{
    for (const dsv4_weight_file *file = set->files; file; file = file->next) {
        if (file->map)
            munmap((void *)file->map, file->size);
        close(file->descriptor);
    }
    dsv4_buffer_free(&set->list);
    dsv4_arena_free(&set->arena);
    set->files = NULL;
}

dsv4_status dsv4_file_count_last_zeros(const dsv4_weight_file *file, uint64_t offset,
                                       uint64_t bytes, uint64_t *out, dsv4_error *err)
{
    static const uint8_t ZEROS[64 << 10];
    uint8_t block[sizeof ZEROS];
    for (*out = 0; *out < bytes;) {
        const size_t size = dsv4_min(sizeof block, bytes - *out);
        DSV4_TRY(dsv4_file_read(file, offset + bytes - *out - size, size, block, err));
        if (memcmp(block, ZEROS, size) == 0) {
            *out += size;
            continue;
        }
        for (size_t at = size - 1; block[at] == 0; at--)
            ++*out;
        break;
    }
    return DSV4_OK;
}

dsv4_status dsv4_file_zero_tail(dsv4_weight_file *file, uint64_t *out, dsv4_error *err)
{
    if (!file->has_known_tail)
        DSV4_TRY(dsv4_file_count_last_zeros(
            file, file->header_bytes, file->size - file->header_bytes, &file->zero_tail, err));
    file->has_known_tail = true;
    *out = file->zero_tail;
    return DSV4_OK;
}

dsv4_status dsv4_tensors_check_unchanged(const dsv4_tensors *set, dsv4_error *err)
{
    for (const dsv4_weight_file *file = set->files; file; file = file->next) {
        struct stat now;
        if (!file->in_use)
            continue;
        if (fstat(file->descriptor, &now) != 0)
            return DSV4_FAIL(err, "%s became unreadable while in use: %s", file->path,
                             strerror(errno));
        if (now.st_size != file->stat.st_size || now.st_mtim.tv_sec != file->stat.st_mtim.tv_sec ||
            now.st_mtim.tv_nsec != file->stat.st_mtim.tv_nsec)
            return DSV4_FAIL(err, "%s %s while in use; start the job again once it is whole",
                             file->path,
                             now.st_size < file->stat.st_size ? "shrank" : "was modified");
    }
    return DSV4_OK;
}

dsv4_status dsv4_tensor_map(const dsv4_tensor *tensor, const uint8_t **data, dsv4_error *err)
{
    dsv4_weight_file *file = tensor->file;
    if (!file->map) {
        const void *map = mmap(NULL, file->size, PROT_READ, MAP_SHARED, file->descriptor, 0);
        if (map == MAP_FAILED)
            return DSV4_FAIL(err, "cannot map %s: %s", file->path, strerror(errno));
        file->map = map;
        file->in_use = true;
    }
    *data = file->map + tensor->offset;
    return DSV4_OK;
}

/* Neither piece of advice changes what a later read sees, so whole pages can be named. */
static void advise(const uint8_t *data, size_t bytes, int advice)
{
    const size_t lead = (uintptr_t)data % (size_t)sysconf(_SC_PAGESIZE);
    if (bytes > 0)
        madvise((void *)(data - lead), lead + bytes, advice);
}

void dsv4_mapped_prefetch(const uint8_t *data, size_t bytes)
{
    const size_t piece = 512 << 10; /* Linux reads no more than one request's worth for a call */
    for (size_t at = 0; at < bytes; at += piece)
        advise(data + at, dsv4_min(piece, bytes - at), MADV_WILLNEED);
}

void dsv4_mapped_release(const uint8_t *data, size_t bytes)
{
    advise(data, bytes, MADV_DONTNEED);
}
