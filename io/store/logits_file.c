#include "io/store/logits_file.h"

#include <errno.h>
#include <stdlib.h>

#include "io/store/durable.h"
#include "io/store/hdf5_helpers.h"

static const char FORMAT[] = "dsv4-logits";
static const int32_t FORMAT_VERSION = 1;

struct dsv4_logits_file {
    dsv4_draft draft;
    hid_t file, logits;
    size_t rows_written, vocabulary;
};

static bool write_start(dsv4_logits_file *file, const int32_t *tokens, size_t count)
{
    file->file = dsv4_hdf5_create(file->draft.partial.text);
    if (file->file < 0)
        return false;

    const hsize_t shape[] = {count, file->vocabulary}, row[] = {1, file->vocabulary};
    const hid_t ids =
        dsv4_hdf5_create_dataset(file->file, "tokens", H5T_STD_I32LE, 1, shape, NULL, shape);
    const bool written =
        H5Dwrite(ids, H5T_NATIVE_INT32, H5S_ALL, H5S_ALL, H5P_DEFAULT, tokens) >= 0;
    file->logits =
        dsv4_hdf5_create_dataset(file->file, "logits", H5T_IEEE_F32LE, 2, shape, NULL, row);
    return H5Dclose(ids) >= 0 && written && file->logits >= 0 &&
           dsv4_hdf5_write_format(file->file, FORMAT, FORMAT_VERSION);
}

dsv4_status dsv4_logits_file_create(const char *path, const int32_t *tokens, size_t count,
                                    size_t vocabulary, dsv4_logits_file **out, dsv4_error *err)
{
    *out = NULL;
    DSV4_TRY(dsv4_check_replaceable(path, FORMAT, dsv4_hdf5_has_format, err));
    dsv4_draft draft;
    DSV4_TRY(dsv4_draft_name(path, &draft, err));
    DSV4_TRY(dsv4_draft_create(&draft, err));
    dsv4_logits_file *file = malloc(sizeof *file);
    if (!file) {
        dsv4_draft_close(&draft);
        return DSV4_NO_MEMORY(err);
    }
    *file = (dsv4_logits_file){.draft = draft,
                               .file = H5I_INVALID_HID,
                               .logits = H5I_INVALID_HID,
                               .vocabulary = vocabulary};

    errno = 0;
    if (!write_start(file, tokens, count)) {
        const dsv4_status status = dsv4_hdf5_write_failure(file->draft.path.text, err);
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
    const dsv4_status status =
        written ? DSV4_OK : dsv4_hdf5_write_failure(file->draft.path.text, err);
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
    errno = 0;
    const bool written = dsv4_hdf5_write_text(file->file, "arithmetic", arithmetic) &&
                         H5Fflush(file->file, H5F_SCOPE_LOCAL) >= 0 && close_handles(file);
    return written ? dsv4_draft_commit(&file->draft, err)
                   : dsv4_hdf5_write_failure(file->draft.path.text, err);
}

void dsv4_logits_file_close(dsv4_logits_file *file)
{
    if (!file)
        return;
    close_handles(file);
    dsv4_draft_close(&file->draft);
    free(file);
}
