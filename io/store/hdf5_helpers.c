#include "io/store/hdf5_helpers.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static hid_t file_access(void)
{
    /* After a failed close, HDF5's own exit handler can crash. */
    H5dont_atexit();
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    const hid_t access = H5Pcreate(H5P_FILE_ACCESS);
#if H5_VERSION_GE(1, 10, 7)
    H5Pset_file_locking(access, false, true); /* some cluster file systems have no locks */
#else
    setenv("HDF5_USE_FILE_LOCKING", "FALSE", true); /* and on NFS it would meet the draft's */
#endif
    return access;
}

/* Closes `access`. */
static hid_t create_file(const char *path, hid_t access)
{
    const hid_t settings = H5Pcreate(H5P_FILE_CREATE);
    hid_t file = H5I_INVALID_HID;
    if (H5Pset_obj_track_times(settings, false) >= 0)
        file = H5Fcreate(path, H5F_ACC_TRUNC, settings, access);
    H5Pclose(settings);
    H5Pclose(access);
    if (file >= 0)
        errno = 0; /* it first looks for the file, and finds none */
    return file;
}

hid_t dsv4_hdf5_create(const char *path)
{
    return create_file(path, file_access());
}

hid_t dsv4_hdf5_create_checked(const char *path)
{
    const hid_t access = file_access();
#if H5_VERSION_GE(1, 10, 2)
    H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_V18);
#endif
    return create_file(path, access);
}

hid_t dsv4_hdf5_open_to_read(const char *path)
{
    const hid_t access = file_access();
    const hid_t file = H5Fopen(path, H5F_ACC_RDONLY, access);
    H5Pclose(access);
    return file;
}

dsv4_status dsv4_hdf5_write_failure(const char *path, dsv4_error *err)
{
    return DSV4_FAIL(err, "cannot write %s: %s", path, errno ? strerror(errno) : "HDF5 failed");
}

hid_t dsv4_hdf5_create_dataset(hid_t owner, const char *name, hid_t type, int dimensions,
                               const hsize_t *shape, const hsize_t *most, const hsize_t *chunk)
{
    const hid_t space = H5Screate_simple(dimensions, shape, most);
    const hid_t settings = H5Pcreate(H5P_DATASET_CREATE), access = H5Pcreate(H5P_DATASET_ACCESS);
    hid_t dataset = H5I_INVALID_HID;
    if (H5Pset_chunk(settings, dimensions, chunk) >= 0 && H5Pset_fletcher32(settings) >= 0 &&
        H5Pset_obj_track_times(settings, false) >= 0 && H5Pset_chunk_cache(access, 0, 0, 1) >= 0)
        dataset = H5Dcreate2(owner, name, type, space, H5P_DEFAULT, settings, access);
    H5Pclose(access);
    H5Pclose(settings);
    H5Sclose(space);
    return dataset;
}

hid_t dsv4_hdf5_create_group(hid_t owner, const char *name)
{
    const hid_t settings = H5Pcreate(H5P_GROUP_CREATE);
    hid_t group = H5I_INVALID_HID;
    if (H5Pset_obj_track_times(settings, false) >= 0)
        group = H5Gcreate2(owner, name, H5P_DEFAULT, settings, H5P_DEFAULT);
    H5Pclose(settings);
    return group;
}

bool dsv4_hdf5_write_value(hid_t owner, const char *name, hid_t type, const void *value)
{
    const hid_t space = H5Screate(H5S_SCALAR);
    const hid_t attribute = H5Acreate2(owner, name, type, space, H5P_DEFAULT, H5P_DEFAULT);
    const bool written = H5Awrite(attribute, type, value) >= 0;
    H5Sclose(space);
    return H5Aclose(attribute) >= 0 && written;
}

/* Another program's attribute of this name may be an array, which would overrun `out`. */
bool dsv4_hdf5_read_value(hid_t owner, const char *name, hid_t type, void *out)
{
    const hid_t attribute = H5Aopen(owner, name, H5P_DEFAULT), space = H5Aget_space(attribute);
    const bool read =
        H5Sget_simple_extent_npoints(space) == 1 && H5Aread(attribute, type, out) >= 0;
    H5Sclose(space);
    H5Aclose(attribute);
    return read;
}

static hid_t text_type(void)
{
    const hid_t type = H5Tcopy(H5T_C_S1);
    if (H5Tset_size(type, H5T_VARIABLE) >= 0 && H5Tset_cset(type, H5T_CSET_UTF8) >= 0)
        return type;
    H5Tclose(type);
    return H5I_INVALID_HID;
}

bool dsv4_hdf5_write_text(hid_t owner, const char *name, const char *text)
{
    const hid_t type = text_type();
    const bool written = dsv4_hdf5_write_value(owner, name, type, &text);
    H5Tclose(type);
    return written;
}

bool dsv4_hdf5_read_integer(hid_t owner, const char *name, int64_t *out)
{
    return dsv4_hdf5_read_value(owner, name, H5T_NATIVE_INT64, out);
}

bool dsv4_hdf5_has_text(hid_t owner, const char *name, const char *text)
{
    const hid_t type = text_type();
    char *found = NULL;
    const bool same =
        dsv4_hdf5_read_value(owner, name, type, &found) && found && strcmp(found, text) == 0;
    H5free_memory(found);
    H5Tclose(type);
    return same;
}

bool dsv4_hdf5_write_format(hid_t file, const char *format, int32_t version)
{
    return dsv4_hdf5_write_text(file, "format", format) &&
           dsv4_hdf5_write_value(file, "format_version", H5T_NATIVE_INT32, &version) &&
           dsv4_hdf5_write_text(file, "dsv4_version", DSV4_VERSION);
}

bool dsv4_hdf5_has_format(const char *path, const char *format)
{
    const hid_t file = dsv4_hdf5_open_to_read(path);
    const bool found = dsv4_hdf5_has_text(file, "format", format);
    H5Fclose(file);
    return found;
}
