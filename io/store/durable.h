/* Writes that outlast a kill, a power cut and a full disk. A function that returns false leaves
 * the cause in errno. */
#ifndef DSV4_IO_STORE_DURABLE_H
#define DSV4_IO_STORE_DURABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#include "io/file.h"

#define DSV4_DRAFT_SUFFIX ".dsv4.partial"

/* After a failure, some of the bytes may have been written. */
bool dsv4_write_all(int descriptor, const void *bytes, size_t size);

/* False once the open file has been removed, or another has taken its name. */
bool dsv4_has_name(int descriptor, const char *path);

/* Makes the creation, renaming or removal of `path` last. */
bool dsv4_sync_folder_of(const char *path);

/* A file is written as PATH.dsv4.partial, and takes its name when it is whole. PATH.partial could
 * be anyone's, such as a download. The draft has one name so that a rerun replaces what a kill
 * left, and a lock so that it does not replace a running job's. */
typedef struct {
    dsv4_path path, partial;
    bool is_open;
    int descriptor; /* for writing; others may write through the name `partial` */
} dsv4_draft;

/* Touches nothing. A link is written through; what exists and is no regular file is refused. */
dsv4_status dsv4_draft_name(const char *path, dsv4_draft *out, dsv4_error *err);

/* Both create a draft that has been named. The second is for a file that jobs share: its draft has
 * a name of its own, PATH.XXXXXX.partial, and only its owner may read it. */
dsv4_status dsv4_draft_create(dsv4_draft *draft, dsv4_error *err);
dsv4_status dsv4_draft_create_private(dsv4_draft *draft, dsv4_error *err);

/* Syncs the draft, which other writers have flushed, renames it, and syncs the folder. */
dsv4_status dsv4_draft_commit(dsv4_draft *draft, dsv4_error *err);

/* Removes the draft unless it was committed. One that is not open is allowed. */
void dsv4_draft_close(dsv4_draft *draft);

/* These refuse, before long work, a path whose draft or private draft cannot be made. They leave
 * no draft behind. */
dsv4_status dsv4_check_draft(const char *path, dsv4_error *err);
dsv4_status dsv4_check_writable(const char *path, dsv4_error *err);

/* As dsv4_check_draft, and it refuses a file that is neither empty nor of this format, such as an
 * input. */
dsv4_status dsv4_check_replaceable(const char *path, const char *format,
                                   bool (*has_format)(const char *path, const char *format),
                                   dsv4_error *err);

/* Our JSON and HTML name their format, in quotes, in their first bytes. */
bool dsv4_text_has_format(const char *path, const char *format);

/* With its parents, if need be, which are left if it fails. `mode` is only its own. */
dsv4_status dsv4_make_folder(const char *path, mode_t mode, dsv4_error *err);

/* Creates or replaces a file by way of a draft. A failure leaves no draft, and leaves the old file
 * unless only the folder's sync failed. */
dsv4_status dsv4_replace_file(const char *path, const void *bytes, size_t size, dsv4_error *err);

#endif
