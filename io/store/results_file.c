#include "io/store/results_file.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "io/store/journal.h"
#include "io/store/results_layout.h"
#include "io/store/results_record.h"

struct dsv4_results_file {
    dsv4_draft draft;
    dsv4_path journal_path;
    char *job;
    dsv4_journal *journal; /* NULL only if the file is finished */
    bool finished;
    size_t count;
    uint64_t last_index;
    bool has_gaps; /* between the indices of earlier runs */
    dsv4_track_datasets tracks;
    size_t records;   /* that the journal had when it was opened */
    dsv4_buffer ends; /* size_t: how many of those there are up to and with each request */
    dsv4_buffer scratch;
    dsv4_results_writer *writer; /* while publishing */
};

static dsv4_status decode(dsv4_results_file *file, const void *bytes, size_t size,
                          dsv4_request_record *out, dsv4_error *err)
{
    const dsv4_status status = dsv4_record_decode(bytes, size, &file->scratch, out, err);
    if (status != DSV4_OK)
        dsv4_error_prefix(err, "%s", file->journal_path.text);
    return status;
}

static dsv4_status count_record(void *context, const void *bytes, size_t size, dsv4_error *err)
{
    dsv4_results_file *file = context;
    dsv4_request_record record;
    dsv4_track_rows_record rows;
    file->records++;
    if (dsv4_rows_decode(bytes, size, &rows))
        return dsv4_fits_track(file->tracks, &rows)
                   ? DSV4_OK
                   : DSV4_REFUSE(err, "%s has a malformed record; delete it or choose another name",
                                 file->journal_path.text);
    DSV4_TRY(decode(file, bytes, size, &record, err));
    dsv4_buffer_append(&file->ends, &file->records, sizeof file->records);
    file->has_gaps |= file->count > 0 && record.index != file->last_index + 1;
    file->count++;
    file->last_index = record.index;
    return file->ends.failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

static dsv4_status write_record(void *context, const void *bytes, size_t size, dsv4_error *err)
{
    dsv4_results_file *file = context;
    dsv4_request_record record;
    dsv4_track_rows_record rows;
    if (dsv4_rows_decode(bytes, size, &rows))
        return dsv4_results_writer_add_rows(file->writer, &rows, err);
    DSV4_TRY(decode(file, bytes, size, &record, err));
    return dsv4_results_writer_add(file->writer, &record, err);
}

static dsv4_status start(dsv4_results_file *file, const char *name, dsv4_error *err)
{
    DSV4_TRY(dsv4_draft_name(name, &file->draft, err));
    const char *path = file->draft.path.text;
    if (snprintf(file->journal_path.text, PATH_MAX, "%s.journal", path) >= PATH_MAX)
        return DSV4_REFUSE(err, "the path is too long: %s", path);

    /* The first look spares a foreign or finished file a journal. The second, under the lock, sees
     * what a job that was just ending has left. */
    size_t requests;
    DSV4_TRY(dsv4_results_inspect(path, file->job, &file->finished, &requests, err));
    if (!file->finished || access(file->journal_path.text, F_OK) == 0) {
        DSV4_TRY(dsv4_journal_open(file->journal_path.text, DSV4_RECORD_VERSION, file->job,
                                   count_record, file, &file->journal, err));
        DSV4_TRY(dsv4_results_inspect(path, file->job, &file->finished, &requests, err));
    }
    /* A journal that can be written does not show that its folder can. */
    if (!file->finished)
        return dsv4_check_draft(path, err);
    file->count = requests;
    return DSV4_OK;
}

dsv4_status dsv4_results_file_open(const char *path, const char *job, dsv4_track_datasets tracks,
                                   dsv4_results_file **out, dsv4_error *err)
{
    *out = NULL;
    dsv4_results_file *file = calloc(1, sizeof *file);
    if (!file)
        return DSV4_NO_MEMORY(err);
    file->tracks = tracks;
    file->job = strdup(job);
    const dsv4_status status = file->job ? start(file, path, err) : DSV4_NO_MEMORY(err);
    if (status == DSV4_OK)
        *out = file;
    else
        dsv4_results_file_close(file);
    return status;
}

size_t dsv4_results_file_count(const dsv4_results_file *file)
{
    return file->count;
}

dsv4_status dsv4_results_file_expect(const dsv4_results_file *file, uint64_t first, size_t most,
                                     dsv4_error *err)
{
    const bool in_order = file->finished || file->count == 0 ||
                          (!file->has_gaps && file->last_index == first + file->count - 1);
    if (in_order && file->count <= most)
        return DSV4_OK;
    return DSV4_REFUSE(err, "%s holds other requests than this job's; delete it",
                       file->finished ? file->draft.path.text : file->journal_path.text);
}

dsv4_status dsv4_results_file_keep(dsv4_results_file *file, size_t count, dsv4_error *err)
{
    if (file->finished)
        return DSV4_OK;
    count = dsv4_min(count, file->count);
    const size_t *ends = (const void *)file->ends.data;
    DSV4_TRY(dsv4_journal_keep(file->journal, count > 0 ? ends[count - 1] : 0, err));
    dsv4_buffer_free(&file->ends);
    file->last_index -= file->count - count;
    file->count = count;
    return DSV4_OK;
}

dsv4_status dsv4_results_file_append(dsv4_results_file *file, const dsv4_request_record *record,
                                     dsv4_error *err)
{
    const char *path = file->draft.path.text;
    if (file->finished)
        return DSV4_FAIL(err, "cannot add a request to %s: it is finished", path);
    if (file->count > 0 && record->index <= file->last_index)
        return DSV4_FAIL(err, "cannot add request %" PRIu64 " to %s after request %" PRIu64,
                         record->index, path, file->last_index);
    DSV4_TRY(dsv4_record_encode(record, &file->scratch, err));
    DSV4_TRY(dsv4_journal_append(file->journal, file->scratch.data, file->scratch.size, err));
    file->count++;
    file->last_index = record->index;
    return DSV4_OK;
}

dsv4_status dsv4_results_file_append_rows(dsv4_results_file *file,
                                          const dsv4_track_rows_record *rows, dsv4_error *err)
{
    DSV4_TRY(dsv4_rows_encode(rows, &file->scratch, err));
    return dsv4_journal_append(file->journal, file->scratch.data, file->scratch.size, err);
}

dsv4_status dsv4_results_file_sync(dsv4_results_file *file, dsv4_error *err)
{
    return file->finished ? DSV4_OK : dsv4_journal_sync(file->journal, err);
}

static dsv4_status build(dsv4_results_file *file, const dsv4_provenance *provenance,
                         dsv4_error *err)
{
    DSV4_TRY(dsv4_journal_sync(file->journal, err));
    /* An earlier stop's file is all in the journal, and activations may leave no room for both. */
    if (file->tracks.count > 0)
        unlink(file->draft.path.text);
    DSV4_TRY(dsv4_results_writer_create(&file->draft, file->tracks, &file->writer, err));
    dsv4_status status = dsv4_journal_replay(file->journal, write_record, file, err);
    if (status == DSV4_OK)
        status = dsv4_results_writer_commit(file->writer, provenance, err);
    dsv4_results_writer_close(file->writer);
    file->writer = NULL;
    return status;
}

dsv4_status dsv4_results_file_publish(dsv4_results_file *file, const dsv4_provenance *provenance,
                                      dsv4_error *err)
{
    const char *path = file->draft.path.text;
    if (strcmp(provenance->job, file->job) != 0)
        return DSV4_FAIL(err, "cannot write %s: it was opened for another job", path);
    if (file->count > provenance->requests)
        return DSV4_FAIL(err, "cannot write %s: it holds %zu requests, but the job has %" PRIu64,
                         path, file->count, provenance->requests);
    if (!file->finished) {
        DSV4_TRY(build(file, provenance, err));
        file->finished = file->count == provenance->requests;
    }
    if (file->finished && file->journal) {
        /* An earlier run may have been killed between its rename and this sync. */
        if (!dsv4_sync_folder_of(path))
            return DSV4_FAIL(err, "cannot write %s: %s", path, strerror(errno));
        DSV4_TRY(dsv4_journal_remove(file->journal, err));
        dsv4_journal_close(file->journal);
        file->journal = NULL;
    }
    return DSV4_OK;
}

void dsv4_results_file_close(dsv4_results_file *file)
{
    if (!file)
        return;
    dsv4_journal_close(file->journal);
    dsv4_buffer_free(&file->scratch);
    dsv4_buffer_free(&file->ends);
    free(file->job);
    free(file);
}
