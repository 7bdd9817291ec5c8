#include "io/logits_file.h"

#include <errno.h>
#include <hdf5.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/durable.h"

static const int32_t FORMAT_VERSION = 1;

struct dsv4_logits_file {
    dsv4_draft draft;
    ino_t draft_inode;
    hid_t file, logits;
    size_t rows_written, vocabulary;
};

/* HDF5 reports little but that it failed; errno usually knows why. */
static dsv4_status write_failure(const dsv4_logits_file *file, dsv4_error *err)
{
    return DSV4_FAIL(err, "cannot write %s: %s", file->draft.path.text,
                     errno ? strerror(errno) : "HDF5 failed");
}

static bool write_attribute(hid_t owner, const char *name, hid_t type, const void *value)
{
    const hid_t space = H5Screate(H5S_SCALAR);
    const hid_t attribute = H5Acreate2(owner, name, type, space, H5P_DEFAULT, H5P_DEFAULT);
    const bool written = H5Awrite(attribute, type, value) >= 0;
    H5Sclose(space);
    return H5Aclose(attribute) >= 0 && written;
}

static bool write_text_attribute(hid_t owner, const char *name, const char *text)
{
    const hid_t type = H5Tcopy(H5T_C_S1);
    const bool written = H5Tset_size(type, H5T_VARIABLE) >= 0 &&
                         H5Tset_cset(type, H5T_CSET_UTF8) >= 0 &&
                         write_attribute(owner, name, type, &text);
    H5Tclose(type);
    return written;
}

/* Chunks carry checksums, and without timestamps equal runs give equal files. */
static hid_t create_dataset(hid_t file, const char *name, hid_t type, int dimensions,
                            const hsize_t *shape, const hsize_t *chunk)
{
    const hid_t space = H5Screate_simple(dimensions, shape, NULL);
    const hid_t settings = H5Pcreate(H5P_DATASET_CREATE);
    hid_t dataset = H5I_INVALID_HID;
    if (H5Pset_chunk(settings, dimensions, chunk) >= 0 && H5Pset_fletcher32(settings) >= 0 &&
        H5Pset_obj_track_times(settings, false) >= 0)
        dataset = H5Dcreate2(file, name, type, space, H5P_DEFAULT, settings, H5P_DEFAULT);
    H5Pclose(settings);
    H5Sclose(space);
    return dataset;
}

static ino_t inode_of(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 ? info.st_ino : 0;
}

static bool write_start(dsv4_logits_file *file, const int32_t *tokens, size_t count)
{
    const hid_t access = H5Pcreate(H5P_FILE_ACCESS);
#if H5_VERSION_GE(1, 10, 7)
    H5Pset_file_locking(access, false, true); /* some cluster file systems have no locks */
#endif
    file->file = H5Fcreate(file->draft.partial.text, H5F_ACC_TRUNC, H5P_DEFAULT, access);
    H5Pclose(access);
    if (file->file < 0)
        return false;
    file->draft_inode = inode_of(file->draft.partial.text);

    const hsize_t shape[] = {count, file->vocabulary}, row[] = {1, file->vocabulary};
    const hid_t ids = create_dataset(file->file, "tokens", H5T_STD_I32LE, 1, shape, shape);
    const bool written =
        H5Dwrite(ids, H5T_NATIVE_INT32, H5S_ALL, H5S_ALL, H5P_DEFAULT, tokens) >= 0;
    file->logits = create_dataset(file->file, "logits", H5T_IEEE_F32LE, 2, shape, row);
    return H5Dclose(ids) >= 0 && written && file->logits >= 0 &&
           write_text_attribute(file->file, "format", "dsv4-logits") &&
           write_attribute(file->file, "format_version", H5T_NATIVE_INT32, &FORMAT_VERSION) &&
           write_text_attribute(file->file, "dsv4_version", DSV4_VERSION);
}

dsv4_status dsv4_logits_file_create(const char *path, const int32_t *tokens, size_t count,
                                    size_t vocabulary, dsv4_logits_file **out, dsv4_error *err)
{
    *out = NULL;
    dsv4_draft draft;
    DSV4_TRY(dsv4_draft_name(path, &draft, err));
    dsv4_logits_file *file = malloc(sizeof *file);
    if (!file)
        return DSV4_NO_MEMORY(err);
    *file = (dsv4_logits_file){.draft = draft,
                               .file = H5I_INVALID_HID,
                               .logits = H5I_INVALID_HID,
                               .vocabulary = vocabulary};
    unlink(file->draft.partial.text);

    /* After a failed close, HDF5's own exit handler can crash. */
    H5dont_atexit();
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    errno = 0;
    if (!write_start(file, tokens, count)) {
        const dsv4_status status = write_failure(file, err);
        const bool bad_path = file->file < 0;
        dsv4_logits_file_close(file);
        return bad_path ? DSV4_BAD_INPUT : status;
    }
    *out = file;
    return DSV4_OK;
}

dsv4_status dsv4_logits_file_append(dsv4_logits_file *file, const float *logits, size_t rows,
                                    dsv4_error *err)
{
    const hsize_t start[] = {file->rows_written, 0}, shape[] = {rows, file->vocabulary};
    const hid_t from = H5Screate_simple(2, shape, NULL), to = H5Dget_space(file->logits);
    errno = 0;
    const bool written =
        H5Sselect_hyperslab(to, H5S_SELECT_SET, start, NULL, shape, NULL) >= 0 &&
        H5Dwrite(file->logits, H5T_NATIVE_FLOAT, from, to, H5P_DEFAULT, logits) >= 0;
    const dsv4_status status = written ? DSV4_OK : write_failure(file, err);
    H5Sclose(to);
    H5Sclose(from);
    file->rows_written += rows;
    return status;
}

static bool close_handles(dsv4_logits_file *file)
{
    const bool dataset_closed = file->logits < 0 || H5Dclose(file->logits) >= 0;
    const bool file_closed = file->file < 0 || H5Fclose(file->file) >= 0;
    file->logits = file->file = H5I_INVALID_HID;
    return dataset_closed && file_closed;
}

dsv4_status dsv4_logits_file_commit(dsv4_logits_file *file, const char *arithmetic, dsv4_error *err)
{
    if (inode_of(file->draft.partial.text) != file->draft_inode)
        return DSV4_FAIL(err, "another job is writing %s too", file->draft.path.text);
    errno = 0;
    const bool committed = write_text_attribute(file->file, "arithmetic", arithmetic) &&
                           H5Fflush(file->file, H5F_SCOPE_LOCAL) >= 0 && close_handles(file) &&
                           dsv4_draft_commit(&file->draft);
    return committed ? DSV4_OK : write_failure(file, err);
}

void dsv4_logits_file_close(dsv4_logits_file *file)
{
    if (!file)
        return;
    if (inode_of(file->draft.partial.text) == file->draft_inode)
        unlink(file->draft.partial.text);
    close_handles(file);
    free(file);
}
