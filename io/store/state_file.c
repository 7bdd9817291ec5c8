/* HDF5 trusts the parts of a file that have no checksum, and can crash on them. So there are none
 * here but the data: no chunks, and no strings of variable length. */
#include "io/store/state_file.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/sha256.h"
#include "io/store/durable.h"
#include "io/store/hdf5_helpers.h"

static const char FORMAT[] = "dsv4-state";
enum { FORMAT_VERSION = 2, TEXT_BYTES = 8192 };

struct dsv4_state_file {
    dsv4_draft draft; /* a reader has only the path */
    bool writing;
    uint64_t bytes; /* of a file that is read */
    hid_t file, dataset;
    dsv4_digest header; /* goes into each piece's, which ties the piece to this file */
    dsv4_piece piece;
    size_t done;
    dsv4_sha256 hash;
    dsv4_status status;
    dsv4_error error;
};

static bool is_sound(const dsv4_state_file *f)
{
    return f && f->status == DSV4_OK;
}

static void expect(dsv4_state_file *f, bool holds, const char *part)
{
    if (holds || !is_sound(f))
        return;
    f->status = f->writing ? dsv4_hdf5_write_failure(f->draft.path.text, &f->error)
                           : DSV4_REFUSE(&f->error, "%s is damaged, in %s; delete it",
                                         f->draft.path.text, part);
}

static hid_t text_type(size_t bytes)
{
    const hid_t type = H5Tcopy(H5T_C_S1);
    H5Tset_size(type, bytes);
    return type;
}

static void put_text(dsv4_state_file *f, hid_t owner, const char *name, const char *text)
{
    const hid_t type = text_type(strlen(text) + 1);
    expect(f, dsv4_hdf5_write_value(owner, name, type, text), name);
    H5Tclose(type);
}

static void put_number(dsv4_state_file *f, hid_t owner, const char *name, size_t number)
{
    expect(f, dsv4_hdf5_write_value(owner, name, H5T_NATIVE_INT64, &(int64_t){(int64_t)number}),
           name);
}

/* Empty if there is none. */
static const char *get_text(hid_t owner, const char *name, char text[TEXT_BYTES])
{
    const hid_t type = text_type(TEXT_BYTES);
    if (!dsv4_hdf5_read_value(owner, name, type, text))
        text[0] = '\0';
    text[TEXT_BYTES - 1] = '\0';
    H5Tclose(type);
    return text;
}

static size_t get_number(dsv4_state_file *f, hid_t owner, const char *name)
{
    int64_t number = 0;
    expect(f, dsv4_hdf5_read_integer(owner, name, &number) && number >= 0 && number <= INT32_MAX,
           name);
    return is_sound(f) ? (size_t)number : 0;
}

/* Ends the hash, and stores its digest or compares it with the stored one. */
static dsv4_digest seal(dsv4_state_file *f, hid_t owner, const char *part)
{
    dsv4_digest digest = {0};
    if (is_sound(f))
        f->status = dsv4_sha256_finish(&f->hash, &digest, &f->error);
    dsv4_sha256_abandon(&f->hash);
    char hex[65], stored[TEXT_BYTES];
    dsv4_digest_hex(&digest, hex);
    if (f->writing)
        put_text(f, owner, "sha256", hex);
    else
        expect(f, strcmp(get_text(owner, "sha256", stored), hex) == 0, part);
    return digest;
}

static void seal_header(dsv4_state_file *f, const char *model, const char *arithmetic,
                        const dsv4_state_header *header)
{
    const uint64_t numbers[] = {header->least, header->stem};
    f->hash = dsv4_sha256_start();
    dsv4_sha256_add(&f->hash, model, strlen(model) + 1);
    dsv4_sha256_add(&f->hash, arithmetic, strlen(arithmetic) + 1);
    dsv4_sha256_add(&f->hash, numbers, sizeof numbers);
    dsv4_sha256_add(&f->hash, header->tokens, header->length * sizeof *header->tokens);
    f->header = seal(f, f->file, "its tokens");
}

static void end_piece(dsv4_state_file *f)
{
    seal(f, f->dataset, f->piece.name);
    expect(f, H5Dclose(f->dataset) >= 0, f->piece.name);
    f->dataset = H5I_INVALID_HID;
}

static void begin_piece(dsv4_state_file *f, const dsv4_piece *piece)
{
    f->piece = *piece;
    f->done = 0;
    f->hash = dsv4_sha256_start();
    dsv4_sha256_add(&f->hash, &f->header, sizeof f->header);
    dsv4_sha256_add(&f->hash, piece->name, strlen(piece->name) + 1);
    dsv4_sha256_add(&f->hash, &(uint64_t){piece->first}, sizeof(uint64_t));
    if (piece->count == 0)
        end_piece(f);
}

/* From `from`, or else into `into`. */
static void move_items(dsv4_state_file *f, const void *from, void *into, size_t count)
{
    if (!is_sound(f))
        return;
    const hsize_t start[] = {f->done, 0}, shape[] = {count, f->piece.item_bytes};
    const hid_t stored = H5Dget_space(f->dataset), held = H5Screate_simple(2, shape, NULL);
    H5Sselect_hyperslab(stored, H5S_SELECT_SET, start, NULL, shape, NULL);
    expect(f,
           (from ? H5Dwrite(f->dataset, H5T_NATIVE_UINT8, held, stored, H5P_DEFAULT, from)
                 : H5Dread(f->dataset, H5T_NATIVE_UINT8, held, stored, H5P_DEFAULT, into)) >= 0,
           f->piece.name);
    H5Sclose(held);
    H5Sclose(stored);
    dsv4_sha256_add(&f->hash, from ? from : into, count * f->piece.item_bytes);
    f->done += count;
    if (f->done == f->piece.count)
        end_piece(f);
}

static dsv4_state_file *allocate(bool writing)
{
    dsv4_state_file *f = calloc(1, sizeof *f);
    if (f) {
        f->writing = writing;
        f->file = f->dataset = H5I_INVALID_HID;
    }
    return f;
}

/* ---- writing ---- */

static hid_t create_dataset(hid_t file, const char *name, hid_t type, int dimensions,
                            const hsize_t *shape)
{
    const hid_t space = H5Screate_simple(dimensions, shape, NULL);
    const hid_t links = H5Pcreate(H5P_LINK_CREATE), settings = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_create_intermediate_group(links, true);
    H5Pset_obj_track_times(settings, false);
    const hid_t dataset = H5Dcreate2(file, name, type, space, links, settings, H5P_DEFAULT);
    H5Pclose(settings);
    H5Pclose(links);
    H5Sclose(space);
    return dataset;
}

dsv4_state_file *dsv4_state_file_create(const char *path, const dsv4_state_origin *origin,
                                        const dsv4_state_header *header)
{
    dsv4_state_file *f = allocate(true);
    if (!f || (f->status = dsv4_draft_name(path, &f->draft, &f->error)) != DSV4_OK ||
        (f->status = dsv4_draft_create_private(&f->draft, &f->error)) != DSV4_OK)
        return f;
    f->file = dsv4_hdf5_create_checked(f->draft.partial.text);
    expect(f, f->file >= 0, "");
    if (!is_sound(f))
        return f;
    put_text(f, f->file, "format", FORMAT);
    put_number(f, f->file, "format_version", FORMAT_VERSION);
    put_text(f, f->file, "dsv4_version", DSV4_VERSION);
    put_text(f, f->file, "model", origin->model);
    put_text(f, f->file, "model_files", origin->files.hex);
    put_text(f, f->file, "arithmetic", origin->arithmetic);
    put_number(f, f->file, "first_resumable", header->least);
    put_number(f, f->file, "prompt_tokens", header->stem);
    const hid_t tokens =
        create_dataset(f->file, "tokens", H5T_STD_I32LE, 1, &(hsize_t){header->length});
    expect(f,
           H5Dwrite(tokens, H5T_NATIVE_INT32, H5S_ALL, H5S_ALL, H5P_DEFAULT, header->tokens) >= 0,
           "");
    expect(f, H5Dclose(tokens) >= 0, "");
    seal_header(f, origin->model, origin->arithmetic, header);
    return f;
}

void dsv4_state_file_add(dsv4_state_file *file, const dsv4_piece *piece)
{
    if (!is_sound(file))
        return;
    file->dataset = create_dataset(file->file, piece->name, H5T_STD_U8LE, 2,
                                   (hsize_t[]){piece->count, piece->item_bytes});
    put_number(file, file->dataset, "first", piece->first);
    begin_piece(file, piece);
}

void dsv4_state_file_write(dsv4_state_file *file, const void *items, size_t count)
{
    move_items(file, items, NULL, count);
}

/* ---- reading ---- */

static herr_t refuse_link(const char *parent_file, const char *parent_group, const char *file,
                          const char *object, unsigned *flags, hid_t access, void *context)
{
    (void)parent_file, (void)parent_group, (void)file, (void)object, (void)flags, (void)access;
    (void)context;
    return -1;
}

/* Only one that is stored as we store them. Another could send HDF5 to any other file, or have it
 * unpack or convert without bounds. */
static hid_t open_dataset(hid_t file, const char *name, hid_t wanted_type)
{
    const hid_t access = H5Pcreate(H5P_DATASET_ACCESS);
    H5Pset_elink_cb(access, refuse_link, NULL);
    const hid_t dataset = H5Dopen2(file, name, access);
    const hid_t settings = H5Dget_create_plist(dataset), type = H5Dget_type(dataset);
    const bool is_plain = H5Pget_layout(settings) == H5D_CONTIGUOUS &&
                          H5Pget_external_count(settings) == 0 && H5Tequal(type, wanted_type) > 0;
    H5Tclose(type);
    H5Pclose(settings);
    H5Pclose(access);
    if (!is_plain)
        H5Dclose(dataset);
    return is_plain ? dataset : H5I_INVALID_HID;
}

/* The number of rows, if they have `columns` (0 for a list) and so many can lie in the file. */
static size_t count_rows(dsv4_state_file *f, hid_t dataset, size_t columns, const char *name)
{
    hsize_t shape[2] = {0};
    const hid_t space = H5Dget_space(dataset);
    expect(f,
           H5Sget_simple_extent_ndims(space) == 1 + (columns > 0) &&
               H5Sget_simple_extent_dims(space, shape, NULL) > 0 && shape[1] == columns &&
               shape[0] <= f->bytes / (columns > 0 ? columns : sizeof(int32_t)),
           name);
    H5Sclose(space);
    return is_sound(f) ? shape[0] : 0;
}

static void read_tokens(dsv4_state_file *f, dsv4_state_header *header)
{
    const hid_t dataset = open_dataset(f->file, "tokens", H5T_STD_I32LE);
    header->length = count_rows(f, dataset, 0, "its tokens");
    header->tokens = calloc(header->length + 1, sizeof *header->tokens);
    if (!header->tokens) {
        header->length = 0;
        f->status = DSV4_NO_MEMORY(&f->error);
    }
    expect(
        f,
        header->length > 0 && header->least <= header->length && header->stem <= header->length &&
            H5Dread(dataset, H5T_NATIVE_INT32, H5S_ALL, H5S_ALL, H5P_DEFAULT, header->tokens) >= 0,
        "its tokens");
    for (size_t i = 0; i < header->length; i++)
        expect(f, header->tokens[i] >= 0, "its tokens");
    H5Dclose(dataset);
}

static dsv4_status read_header(dsv4_state_file *f, const dsv4_state_origin *origin,
                               dsv4_state_header *header, dsv4_error *err)
{
    const char *path = f->draft.path.text;
    struct stat info;
    if (stat(path, &info) != 0 || access(path, R_OK) != 0)
        return DSV4_REFUSE_UNOPENED(path, NULL, err);
    f->bytes = (uint64_t)info.st_size;
    f->file = S_ISREG(info.st_mode) ? dsv4_hdf5_open_to_read(path) : H5I_INVALID_HID;
    char model[TEXT_BYTES], arithmetic[TEXT_BYTES];
    if (f->file < 0 || strcmp(get_text(f->file, "format", model), FORMAT) != 0)
        return DSV4_REFUSE(err, "%s is damaged, or is no saved state of dsv4", path);
    const size_t version = get_number(f, f->file, "format_version");
    if (version > FORMAT_VERSION)
        return DSV4_REFUSE(err, "%s has format version %zu, and this dsv4 reads up to %d; upgrade",
                           path, version, FORMAT_VERSION);
    header->least = get_number(f, f->file, "first_resumable");
    header->stem = get_number(f, f->file, "prompt_tokens");
    read_tokens(f, header);
    seal_header(f, get_text(f->file, "model", model), get_text(f->file, "arithmetic", arithmetic),
                header);
    if (!is_sound(f)) {
        *err = f->error;
        return f->status;
    }
    header->is_old = version < FORMAT_VERSION;
    if (strcmp(model, header->is_old ? origin->v1_model : origin->model) != 0) {
        dsv4_error_set(err, "%s is the state of another model", path);
        dsv4_name_changed_file(&origin->files, get_text(f->file, "model_files", model), err);
        return DSV4_BAD_INPUT;
    }
    if (origin->arithmetic && strcmp(arithmetic, origin->arithmetic) != 0)
        return DSV4_REFUSE_AS(err, DSV4_OTHER_ARITHMETIC,
                              "%s has the arithmetic id %.200s, but this job has %.200s", path,
                              arithmetic, origin->arithmetic);
    return DSV4_OK;
}

dsv4_status dsv4_state_file_open(const char *path, const dsv4_state_origin *origin,
                                 dsv4_state_header *header, dsv4_state_file **out, dsv4_error *err)
{
    *header = (dsv4_state_header){0};
    dsv4_state_file *f = *out = allocate(false);
    if (!f)
        return DSV4_NO_MEMORY(err);
    snprintf(f->draft.path.text, sizeof f->draft.path.text, "%s", path);
    const dsv4_status status = read_header(f, origin, header, err);
    if (status != DSV4_OK) {
        dsv4_state_file_close(f, false, &(dsv4_error){0});
        free(header->tokens);
        *header = (dsv4_state_header){0};
        *out = NULL;
    }
    return status;
}

void dsv4_state_file_find(dsv4_state_file *file, dsv4_piece *piece, bool required)
{
    piece->first = piece->count = 0;
    if (!is_sound(file))
        return;
    file->dataset = open_dataset(file->file, piece->name, H5T_STD_U8LE);
    piece->count = count_rows(file, file->dataset, piece->item_bytes, piece->name);
    if (!is_sound(file) && !required) {
        H5Dclose(file->dataset);
        file->dataset = H5I_INVALID_HID;
        file->status = DSV4_OK;
        return;
    }
    piece->first = get_number(file, file->dataset, "first");
    begin_piece(file, piece);
}

void dsv4_state_file_read(dsv4_state_file *file, void *items, size_t count)
{
    move_items(file, NULL, items, count);
}

dsv4_status dsv4_state_file_close(dsv4_state_file *file, bool whole, dsv4_error *err)
{
    if (!file)
        return DSV4_NO_MEMORY(err);
    dsv4_sha256_abandon(&file->hash);
    if (file->dataset >= 0)
        H5Dclose(file->dataset);
    if (file->file >= 0)
        expect(file, H5Fclose(file->file) >= 0, "its end");
    if (file->writing && whole && is_sound(file))
        file->status = dsv4_draft_commit(&file->draft, &file->error);
    dsv4_draft_close(&file->draft);
    const dsv4_status status = file->status;
    if (status != DSV4_OK)
        *err = file->error;
    free(file);
    return status;
}
