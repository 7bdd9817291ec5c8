/* What our HDF5 files have in common. Internal to the dsv4_hdf5 library.
 * A failure is false or a negative id, and an id that is negative may be passed on. */
#ifndef DSV4_IO_STORE_HDF5_HELPERS_H
#define DSV4_IO_STORE_HDF5_HELPERS_H

#include <hdf5.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

/* These silence the library, and none takes a lock. A creation that succeeds clears errno. */
hid_t dsv4_hdf5_create(const char *path);
hid_t dsv4_hdf5_create_checked(const char *path); /* its headers have checksums too */
hid_t dsv4_hdf5_open_to_read(const char *path);

/* HDF5 reports little but that it failed. If errno was cleared before, it usually knows why. */
dsv4_status dsv4_hdf5_write_failure(const char *path, dsv4_error *err);

/* Chunks carry checksums, and without timestamps equal runs give equal files.
 * With `most` NULL the shape is fixed. It has no cache, so write whole chunks. */
hid_t dsv4_hdf5_create_dataset(hid_t owner, const char *name, hid_t type, int dimensions,
                               const hsize_t *shape, const hsize_t *most, const hsize_t *chunk);
hid_t dsv4_hdf5_create_group(hid_t owner, const char *name);

/* Scalar attributes. */
bool dsv4_hdf5_write_value(hid_t owner, const char *name, hid_t type, const void *value);
bool dsv4_hdf5_write_text(hid_t owner, const char *name, const char *text);
bool dsv4_hdf5_read_value(hid_t owner, const char *name, hid_t type, void *out);
bool dsv4_hdf5_read_integer(hid_t owner, const char *name, int64_t *out);
bool dsv4_hdf5_has_text(hid_t owner, const char *name, const char *text);

/* For dsv4_check_replaceable. */
bool dsv4_hdf5_has_format(const char *path, const char *format);

/* Writes the attributes format, format_version and dsv4_version. */
bool dsv4_hdf5_write_format(hid_t file, const char *format, int32_t version);

#endif
