/* Writes that outlast a kill, a power cut and a full disk. A function that returns false leaves
 * the cause in errno. */
#ifndef DSV4_IO_DURABLE_H
#define DSV4_IO_DURABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#include "io/file.h"

/* After a failure, some of the bytes may have been written. */
bool dsv4_write_all(int descriptor, const void *bytes, size_t size);

/* Makes the creation, renaming or removal of `path` last. */
bool dsv4_sync_folder_of(const char *path);

/* A file is written as PATH.partial, and takes its name when it is whole. The draft has one name
 * so that a rerun replaces what a kill left. */
typedef struct {
    dsv4_path path, partial;
} dsv4_draft;

/* Touches nothing. A link is written through; what exists and is no regular file is refused. */
dsv4_status dsv4_draft_name(const char *path, dsv4_draft *out, dsv4_error *err);

/* Refuses, before long work, a path whose draft cannot be made. It leaves no draft behind. */
dsv4_status dsv4_check_writable(const char *path, dsv4_error *err);

/* The same, and it refuses a file that is neither empty nor of this format, such as an input. */
dsv4_status dsv4_check_replaceable(const char *path, const char *format,
                                   bool (*has_format)(const char *path, const char *format),
                                   dsv4_error *err);

/* Our JSON and HTML name their format, in quotes, in their first bytes. */
bool dsv4_text_has_format(const char *path, const char *format);

/* With its parents, if need be, which are left if it fails. `mode` is only its own. */
dsv4_status dsv4_make_folder(const char *path, mode_t mode, dsv4_error *err);

/* Syncs the draft, which its writer has closed, renames it, and syncs the folder. */
bool dsv4_draft_commit(const dsv4_draft *draft);

/* Creates or replaces a file by way of a draft. A failure leaves no draft, and leaves the old file
 * unless only the folder's sync failed. One writer at a time. */
dsv4_status dsv4_replace_file(const char *path, const void *bytes, size_t size, dsv4_error *err);

#endif
