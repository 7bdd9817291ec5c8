/* A JSON document as an HDF5 file that reads naturally in h5py.
 *
 * An object is a group, and its strings and numbers are attributes. An array of numbers is a
 * dataset. An array of objects is a group whose members are named 0, 1, 2 and so on. Booleans are
 * stored as 0 and 1, and nulls and empty arrays are left out. Other arrays cannot be stored.
 *
 * Keys come back in alphabetical order, and an array closes up where a member was deleted. */
#ifndef DSV4_IO_STORE_TREE_FILE_H
#define DSV4_IO_STORE_TREE_FILE_H

#include <jansson.h>
#include <stdint.h>

#include "base/error.h"

typedef struct {
    const char *name;
    int32_t version;
} dsv4_tree_format;

/* What `dsv4-rank bench --h5` writes. */
#define DSV4_BENCH_FORMAT ((dsv4_tree_format){"dsv4-bench", 1})

/* Before long work: refuses a path that cannot be written, or that holds something else. */
dsv4_status dsv4_tree_file_check_path(const char *path, dsv4_tree_format format, dsv4_error *err);

/* Creates or replaces the file by way of a draft, so a crash leaves the old one or the new. */
dsv4_status dsv4_tree_file_write(const char *path, dsv4_tree_format format, const json_t *document,
                                 dsv4_error *err);

/* Refuses another format, or a later version. The document also has the keys format,
 * format_version and dsv4_version. The caller releases *out, which is NULL on failure. */
dsv4_status dsv4_tree_file_read(const char *path, dsv4_tree_format format, json_t **out,
                                dsv4_error *err);

#endif
