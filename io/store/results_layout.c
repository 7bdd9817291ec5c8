#include "io/store/results_layout.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/util.h"
#include "io/store/hdf5_helpers.h"
#include "io/store/results_record.h"

static const char FORMAT[] = "dsv4-batch";
enum { FORMAT_VERSION = 1, CHUNK_ITEMS = 16384, TRACK_CHUNK_BYTES = 256 << 10 };

typedef enum {
    INDEX,
    STATUS,
    HAS_CUSTOM_ID,
    CUSTOM_ID,
    CUSTOM_ID_OFFSETS,
    PROMPT,
    PROMPT_OFFSETS,
    CHOICE_OFFSETS,
    REQUEST,
    SEED,
    FINISH_REASON,
    TOKENS,
    LOGPROBS,
    TOKEN_OFFSETS,
    PROMPT_LOGPROBS,
    PROMPT_LOGPROB_OFFSETS,
    HIDDEN_OFFSETS,
    FIRST_TRACK,
} column_id;

/* A dataset that grows a chunk at a time. */
typedef struct {
    const char *name;
    hid_t type, dataset;
    int dimensions; /* of an item; 0 for a number */
    hsize_t shape[2];
    size_t item_bytes, chunk_items;
    size_t written, pending; /* items */
    char *chunk;             /* the pending ones */
} column;

struct dsv4_results_writer {
    dsv4_draft *draft;
    hid_t file, reason_type;
    size_t hidden; /* the column of a layer's streams, or 0 */
    size_t count;
    column columns[];
};

static bool write_pending(hid_t file, column *to)
{
    const int rank = 1 + to->dimensions;
    const hsize_t start[3] = {to->written};
    hsize_t count[] = {to->pending, to->shape[0], to->shape[1]};
    hsize_t end[] = {to->written + to->pending, to->shape[0], to->shape[1]};
    if (to->dataset < 0) {
        /* Only the last write is short, so a small job gets small chunks and a small file. */
        const hsize_t empty[] = {0, to->shape[0], to->shape[1]},
                      most[] = {H5S_UNLIMITED, to->shape[0], to->shape[1]};
        const hsize_t chunk[] = {dsv4_max(to->pending, 1), to->shape[0], to->shape[1]};
        to->dataset = dsv4_hdf5_create_dataset(file, to->name, to->type, rank, empty, most, chunk);
    }
    if (to->pending == 0)
        return to->dataset >= 0;
    if (H5Dset_extent(to->dataset, end) < 0)
        return false;
    const hid_t source = H5Screate_simple(rank, count, NULL), target = H5Dget_space(to->dataset);
    const bool written =
        H5Sselect_hyperslab(target, H5S_SELECT_SET, start, NULL, count, NULL) >= 0 &&
        H5Dwrite(to->dataset, to->type, source, target, H5P_DEFAULT, to->chunk) >= 0;
    H5Sclose(target);
    H5Sclose(source);
    to->written += to->pending;
    to->pending = 0;
    return written;
}

static bool put(dsv4_results_writer *writer, size_t id, const void *items, size_t count)
{
    column *to = &writer->columns[id];
    for (size_t done = 0; done < count;) {
        const size_t part = dsv4_min(count - done, to->chunk_items - to->pending);
        memcpy(to->chunk + to->pending * to->item_bytes,
               (const char *)items + done * to->item_bytes, part * to->item_bytes);
        to->pending += part;
        done += part;
        if (to->pending == to->chunk_items && !write_pending(writer->file, to))
            return false;
    }
    return true;
}

static size_t length_of(const dsv4_results_writer *writer, size_t id)
{
    return writer->columns[id].written + writer->columns[id].pending;
}

static bool put_length(dsv4_results_writer *writer, column_id id, size_t measured)
{
    const int64_t length = (int64_t)length_of(writer, measured);
    return put(writer, id, &length, 1);
}

static bool put_request_offsets(dsv4_results_writer *writer)
{
    return put_length(writer, CUSTOM_ID_OFFSETS, CUSTOM_ID) &&
           put_length(writer, PROMPT_OFFSETS, PROMPT) && put_length(writer, CHOICE_OFFSETS, SEED) &&
           put_length(writer, PROMPT_LOGPROB_OFFSETS, PROMPT_LOGPROBS) &&
           (!writer->hidden || put_length(writer, HIDDEN_OFFSETS, writer->hidden));
}

static size_t row_bytes(const dsv4_track_dataset *track)
{
    return dsv4_max(track->height, 1) * track->width * sizeof(float);
}

bool dsv4_fits_track(dsv4_track_datasets tracks, const dsv4_track_rows_record *rows)
{
    return rows->track < tracks.count && rows->size % row_bytes(&tracks.at[rows->track]) == 0;
}

static column column_of_track(const dsv4_track_dataset *track)
{
    return (column){track->name,
                    track->has_integers ? H5T_NATIVE_INT32 : H5T_NATIVE_FLOAT,
                    .dimensions = track->height > 0 ? 2 : 1,
                    .shape = {track->height > 0 ? track->height : track->width, track->width},
                    .item_bytes = row_bytes(track),
                    .chunk_items = dsv4_max(1, TRACK_CHUNK_BYTES / row_bytes(track))};
}

static bool start_column(dsv4_results_writer *writer, column *to, column plan)
{
    *to = plan;
    to->dataset = H5I_INVALID_HID;
    if (to->dimensions == 0) {
        to->item_bytes = H5Tget_size(to->type);
        to->chunk_items = CHUNK_ITEMS;
    }
    to->chunk = calloc(to->chunk_items, to->item_bytes);
    char group[32];
    snprintf(group, sizeof group, "%.*s", (int)strcspn(to->name, "/"), to->name);
    return to->chunk && (H5Lexists(writer->file, group, H5P_DEFAULT) > 0 ||
                         H5Gclose(dsv4_hdf5_create_group(writer->file, group)) >= 0);
}

/* Offsets are signed, because NumPy makes a float of an unsigned 64-bit number plus one. */
static bool start_columns(dsv4_results_writer *writer, dsv4_track_datasets tracks)
{
    writer->reason_type = H5Tcopy(H5T_C_S1);
    if (H5Tset_size(writer->reason_type, DSV4_FINISH_REASON_BYTES) < 0)
        return false;
    const column columns[FIRST_TRACK] = {
        [INDEX] = {"requests/index", H5T_NATIVE_INT64},
        [STATUS] = {"requests/status", H5T_NATIVE_INT32},
        [HAS_CUSTOM_ID] = {"requests/has_custom_id", H5T_NATIVE_UINT8},
        [CUSTOM_ID] = {"requests/custom_id", H5T_NATIVE_UINT8},
        [CUSTOM_ID_OFFSETS] = {"requests/custom_id_offsets", H5T_NATIVE_INT64},
        [PROMPT] = {"requests/prompt", H5T_NATIVE_INT32},
        [PROMPT_OFFSETS] = {"requests/prompt_offsets", H5T_NATIVE_INT64},
        [CHOICE_OFFSETS] = {"requests/choice_offsets", H5T_NATIVE_INT64},
        [REQUEST] = {"choices/request", H5T_NATIVE_INT64},
        [SEED] = {"choices/seed", H5T_NATIVE_UINT64},
        [FINISH_REASON] = {"choices/finish_reason", writer->reason_type},
        [TOKENS] = {"choices/tokens", H5T_NATIVE_INT32},
        [LOGPROBS] = {"choices/logprobs", H5T_NATIVE_DOUBLE},
        [TOKEN_OFFSETS] = {"choices/token_offsets", H5T_NATIVE_INT64},
        [PROMPT_LOGPROBS] = {"requests/prompt_logprobs", H5T_NATIVE_DOUBLE},
        [PROMPT_LOGPROB_OFFSETS] = {"requests/prompt_logprob_offsets", H5T_NATIVE_INT64},
        [HIDDEN_OFFSETS] = {"hidden/offsets", H5T_NATIVE_INT64},
    };
    for (size_t i = 0; i < tracks.count; i++)
        writer->hidden = tracks.at[i].height > 0 ? FIRST_TRACK + i : writer->hidden;
    for (size_t i = 0; i < writer->count; i++)
        if ((i != HIDDEN_OFFSETS || writer->hidden) &&
            !start_column(writer, &writer->columns[i],
                          i < FIRST_TRACK ? columns[i]
                                          : column_of_track(&tracks.at[i - FIRST_TRACK])))
            return false;
    return put_request_offsets(writer) && put_length(writer, TOKEN_OFFSETS, TOKENS);
}

static dsv4_status outcome(const dsv4_results_writer *writer, bool succeeded, dsv4_error *err)
{
    return succeeded ? DSV4_OK : dsv4_hdf5_write_failure(writer->draft->path.text, err);
}

dsv4_status dsv4_results_writer_create(dsv4_draft *draft, dsv4_track_datasets tracks,
                                       dsv4_results_writer **out, dsv4_error *err)
{
    *out = NULL;
    const size_t count = FIRST_TRACK + tracks.count;
    dsv4_results_writer *writer = calloc(1, sizeof *writer + count * sizeof(column));
    if (!writer)
        return DSV4_NO_MEMORY(err);
    *writer = (dsv4_results_writer){
        .draft = draft, .file = H5I_INVALID_HID, .reason_type = H5I_INVALID_HID, .count = count};
    for (size_t i = 0; i < writer->count; i++)
        writer->columns[i].dataset = H5I_INVALID_HID;
    dsv4_status status = dsv4_draft_create(draft, err);
    if (status == DSV4_OK) {
        errno = 0;
        writer->file = dsv4_hdf5_create(draft->partial.text);
        status = outcome(writer, writer->file >= 0 && start_columns(writer, tracks), err);
    }
    if (status == DSV4_OK)
        *out = writer;
    else
        dsv4_results_writer_close(writer);
    return status;
}

static bool put_choice(dsv4_results_writer *writer, const dsv4_choice_record *choice)
{
    char reason[DSV4_FINISH_REASON_BYTES] = {0};
    memcpy(reason, choice->finish_reason, strnlen(choice->finish_reason, sizeof reason - 1));
    return put_length(writer, REQUEST, INDEX) && put(writer, SEED, &choice->seed, 1) &&
           put(writer, FINISH_REASON, reason, 1) &&
           put(writer, TOKENS, choice->tokens, choice->count) &&
           put(writer, LOGPROBS, choice->logprobs, choice->count) &&
           put_length(writer, TOKEN_OFFSETS, TOKENS);
}

/* The choices go first, while the count of requests is still this one's row. */
static bool put_request(dsv4_results_writer *writer, const dsv4_request_record *record)
{
    for (size_t i = 0; i < record->choice_count; i++)
        if (!put_choice(writer, &record->choices[i]))
            return false;
    const int32_t status = record->status;
    const uint8_t has_custom_id = record->custom_id != NULL;
    return put(writer, INDEX, &record->index, 1) && put(writer, STATUS, &status, 1) &&
           put(writer, HAS_CUSTOM_ID, &has_custom_id, 1) &&
           put(writer, CUSTOM_ID, record->custom_id, has_custom_id ? record->custom_id_size : 0) &&
           put(writer, PROMPT, record->prompt, record->prompt_count) &&
           put(writer, PROMPT_LOGPROBS, record->prompt_logprobs,
               record->prompt_logprobs ? record->prompt_count : 0) &&
           put_request_offsets(writer);
}

dsv4_status dsv4_results_writer_add(dsv4_results_writer *writer, const dsv4_request_record *record,
                                    dsv4_error *err)
{
    errno = 0;
    return outcome(writer, put_request(writer, record), err);
}

dsv4_status dsv4_results_writer_add_rows(dsv4_results_writer *writer,
                                         const dsv4_track_rows_record *rows, dsv4_error *err)
{
    errno = 0;
    const size_t id = FIRST_TRACK + rows->track;
    return outcome(writer,
                   put(writer, id, rows->bytes, rows->size / writer->columns[id].item_bytes), err);
}

static bool write_attributes(hid_t file, const dsv4_provenance *provenance, int32_t complete)
{
    return dsv4_hdf5_write_format(file, FORMAT, FORMAT_VERSION) &&
           dsv4_hdf5_write_text(file, "job", provenance->job) &&
           dsv4_hdf5_write_text(file, "model", provenance->model) &&
           dsv4_hdf5_write_text(file, "model_fingerprint", provenance->model_fingerprint) &&
           dsv4_hdf5_write_text(file, "input_sha256", provenance->input_sha256) &&
           dsv4_hdf5_write_text(file, "settings", provenance->settings) &&
           dsv4_hdf5_write_text(file, "arithmetic", provenance->arithmetic) &&
           dsv4_hdf5_write_value(file, "requests", H5T_NATIVE_INT64, &provenance->requests) &&
           dsv4_hdf5_write_value(file, "complete", H5T_NATIVE_INT32, &complete);
}

static bool close_handles(dsv4_results_writer *writer)
{
    bool closed = true;
    for (size_t i = 0; i < writer->count; i++) {
        closed &= writer->columns[i].dataset < 0 || H5Dclose(writer->columns[i].dataset) >= 0;
        writer->columns[i].dataset = H5I_INVALID_HID;
    }
    closed &= writer->file < 0 || H5Fclose(writer->file) >= 0;
    writer->file = H5I_INVALID_HID;
    return closed;
}

dsv4_status dsv4_results_writer_commit(dsv4_results_writer *writer,
                                       const dsv4_provenance *provenance, dsv4_error *err)
{
    errno = 0;
    for (size_t i = 0; i < writer->count; i++)
        if (writer->columns[i].name)
            DSV4_TRY(outcome(writer, write_pending(writer->file, &writer->columns[i]), err));
    const bool complete = length_of(writer, INDEX) == provenance->requests;
    const bool written = write_attributes(writer->file, provenance, complete) &&
                         H5Fflush(writer->file, H5F_SCOPE_LOCAL) >= 0 && close_handles(writer);
    DSV4_TRY(outcome(writer, written, err));
    return dsv4_draft_commit(writer->draft, err);
}

void dsv4_results_writer_close(dsv4_results_writer *writer)
{
    if (!writer)
        return;
    close_handles(writer);
    dsv4_draft_close(writer->draft);
    H5Tclose(writer->reason_type);
    for (size_t i = 0; i < writer->count; i++)
        free(writer->columns[i].chunk);
    free(writer);
}

static const char *objection(hid_t file, const char *job, int64_t *complete, int64_t *requests)
{
    static const char FOREIGN[] = "is not a batch's results file, or is damaged";
    int64_t version;
    if (!dsv4_hdf5_has_text(file, "format", FORMAT) ||
        !dsv4_hdf5_read_integer(file, "format_version", &version))
        return FOREIGN;
    if (version > FORMAT_VERSION)
        return "was written by a newer dsv4";
    if (!dsv4_hdf5_read_integer(file, "complete", complete) ||
        !dsv4_hdf5_read_integer(file, "requests", requests) || *requests < 0)
        return FOREIGN;
    return dsv4_hdf5_has_text(file, "job", job)
               ? NULL
               : "belongs to another job, or has other activations";
}

dsv4_status dsv4_results_inspect(const char *path, const char *job, bool *finished,
                                 size_t *requests, dsv4_error *err)
{
    *finished = false;
    *requests = 0;
    struct stat info;
    const bool found = stat(path, &info) == 0;
    if (found ? info.st_size == 0 : errno == ENOENT)
        return DSV4_OK;
    if (!found || access(path, R_OK) != 0)
        return DSV4_REFUSE_UNOPENED(path, NULL, err);

    int64_t complete = 0, count = 0;
    const hid_t file = dsv4_hdf5_open_to_read(path);
    const char *reason = objection(file, job, &complete, &count);
    H5Fclose(file);
    if (reason)
        return DSV4_REFUSE(err, "%s %s; delete it or choose another name", path, reason);
    *finished = complete != 0;
    *requests = complete ? (size_t)count : 0;
    return DSV4_OK;
}
