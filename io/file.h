/* Whole files as people save them. Every error names the path. */
#ifndef DSV4_IO_FILE_H
#define DSV4_IO_FILE_H

#include <jansson.h>
#include <limits.h>
#include <stdbool.h>

#include "base/buffer.h"
#include "base/error.h"

typedef struct {
    char text[PATH_MAX];
} dsv4_path;

dsv4_status dsv4_path_join(const char *folder, const char *name, dsv4_path *out, dsv4_error *err);

/* By a shell pattern, in any case: some tools save CONFIG.JSON. */
bool dsv4_name_matches(const char *pattern, const char *name);

/* Reads a text file, or standard input for "-", into an empty buffer as UTF-8. A byte order mark
 * is dropped, and UTF-16 that has one is converted. What io/text_forms.h knows is refused;
 * nothing else is changed or validated. The caller frees `out`, which is left empty on failure. */
dsv4_status dsv4_read_text(const char *path, dsv4_buffer *out, dsv4_error *err);

/* The caller releases *out with json_decref. It is NULL on failure. */
dsv4_status dsv4_read_json(const char *path, json_t **out, dsv4_error *err);

/* Says more than "no such file" of a name that `ls` shows. Any other path passes. */
dsv4_status dsv4_refuse_broken_link(const char *path, dsv4_error *err);

/* Explains, from errno, why `path` could not be opened. `if_missing` is a remedy, or NULL. */
void dsv4_explain_unopened(const char *path, const char *if_missing, dsv4_error *err);
#define DSV4_REFUSE_UNOPENED(path, if_missing, err) \
    (dsv4_explain_unopened(path, if_missing, err), (dsv4_status)DSV4_BAD_INPUT)

/* Refuses `path` if its first bytes are those of the stub that Git LFS leaves for a large file. */
dsv4_status dsv4_refuse_lfs_pointer(const char *path, const void *start, size_t size,
                                    dsv4_error *err);

/* Reports what could not be written to stdout. */
dsv4_status dsv4_flush_results(dsv4_error *err);

#endif
