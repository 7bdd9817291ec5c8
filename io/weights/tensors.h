/* The tensors in a set of weight files, whatever their format. Adding a file reads only its
 * header; a file is mapped when one of its tensors is first wanted. */
#ifndef DSV4_IO_WEIGHTS_TENSORS_H
#define DSV4_IO_WEIGHTS_TENSORS_H

#include <stdint.h>
#include <sys/stat.h>

#include "base/arena.h"
#include "base/buffer.h"
#include "base/dtype.h"
#include "base/error.h"

enum { DSV4_MAX_DIMENSIONS = 4 };

typedef struct dsv4_weight_file {
    struct dsv4_weight_file *next;
    const char *path, *name; /* name: the path's last part */
    int descriptor;
    struct stat stat;
    uint64_t size, header_bytes;
    const uint8_t *map;
    bool in_use;         /* it is mapped, or rows are read from it as they are wanted */
    bool has_known_tail; /* then the next is set */
    uint64_t zero_tail;
} dsv4_weight_file;

typedef struct {
    const char *name;
    dsv4_dtype type;
    const char *type_name; /* as the file has it */
    size_t dimensions;
    uint64_t shape[DSV4_MAX_DIMENSIONS]; /* in values, slowest first */
    dsv4_weight_file *file;
    uint64_t offset, bytes; /* checked to lie in the file */
} dsv4_tensor;

/* Zero-initialise it, add files and their tensors, then seal it. The set owns the files. After
 * any failure it may only be freed. */
typedef struct {
    dsv4_weight_file *files; /* newest first */
    dsv4_buffer list;        /* of dsv4_tensor */
    dsv4_arena arena;
} dsv4_tensors;

dsv4_status dsv4_tensors_add_file(dsv4_tensors *set, const char *path, dsv4_weight_file **out,
                                  dsv4_error *err);

/* Copies the tensor's strings. Refuses one that reaches beyond its file, or whose `bytes` does
 * not fit its shape. */
dsv4_status dsv4_tensors_add(dsv4_tensors *set, dsv4_tensor tensor, dsv4_error *err);

/* Refuses a name that occurs twice. */
dsv4_status dsv4_tensors_seal(dsv4_tensors *set, dsv4_error *err);

size_t dsv4_tensor_count(const dsv4_tensors *set);
const dsv4_tensor *dsv4_tensors_find(const dsv4_tensors *set, const char *name); /* or NULL */
bool dsv4_tensors_have_prefix(const dsv4_tensors *set, const char *prefix);

void dsv4_tensors_free(dsv4_tensors *set); /* unmaps the files */

dsv4_status dsv4_file_read(const dsv4_weight_file *file, uint64_t offset, size_t bytes, void *out,
                           dsv4_error *err);

/* How many of the last of these bytes are zeros. */
dsv4_status dsv4_file_count_last_zeros(const dsv4_weight_file *file, uint64_t offset,
                                       uint64_t bytes, uint64_t *out, dsv4_error *err);

/* The same for all that follows the header. Only the first call reads. */
dsv4_status dsv4_file_zero_tail(dsv4_weight_file *file, uint64_t *out, dsv4_error *err);

/* Fails if a file in use has another size or modification time than when it was added. A write sets
 * the time before the data, so whatever was read before a success is sound. A file that was renamed
 * or deleted stays as it was, and passes. */
dsv4_status dsv4_tensors_check_unchanged(const dsv4_tensors *set, dsv4_error *err);

dsv4_status dsv4_tensor_map(const dsv4_tensor *tensor, const uint8_t **data, dsv4_error *err);

/* Advice about mapped bytes: they are about to be read whole, or are not needed any more. */
void dsv4_mapped_prefetch(const uint8_t *data, size_t bytes);
void dsv4_mapped_release(const uint8_t *data, size_t bytes);

#endif
