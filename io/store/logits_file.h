/* Writes logits to HDF5, in the layout of docs/formats.md. The file appears under its name only
 * when it is whole. */
#ifndef DSV4_IO_STORE_LOGITS_FILE_H
#define DSV4_IO_STORE_LOGITS_FILE_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

typedef struct dsv4_logits_file dsv4_logits_file;

/* There will be a row for each token. The caller closes *out, which is NULL on failure. */
dsv4_status dsv4_logits_file_create(const char *path, const int32_t *tokens, size_t count,
                                    size_t vocabulary, dsv4_logits_file **out, dsv4_error *err);

/* After a failure the file may only be closed. */
dsv4_status dsv4_logits_file_append(dsv4_logits_file *file, const float *logits, size_t rows,
                                    dsv4_error *err);

/* Syncs the file and gives it its name. `arithmetic` is recorded in it. */
dsv4_status dsv4_logits_file_commit(dsv4_logits_file *file, const char *arithmetic,
                                    dsv4_error *err);

/* Removes the file unless it was committed. NULL is allowed. */
void dsv4_logits_file_close(dsv4_logits_file *file);

#endif
