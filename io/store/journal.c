#include "io/store/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/sha256.h"
#include "base/util.h"
#include "io/store/durable.h"

/* The file is a header, then a frame and its record for each append, in the host's byte order. */
typedef struct {
    char magic[12];
    uint32_t version;
    dsv4_digest job;
} file_header;

typedef struct {
    uint32_t size, inverted_size; /* so that a damaged size is not allocated */
    uint8_t checksum[16];
} record_frame;

struct dsv4_journal {
    dsv4_path path;
    int descriptor;
    file_header header;
    off_t end; /* of the last whole record; 0 while the file is not known to be ours, or is gone */
    dsv4_buffer record;
};

static dsv4_status failure(const dsv4_journal *journal, const char *verb, dsv4_error *err)
{
    return DSV4_FAIL(err, "cannot %s %s: %s", verb, journal->path.text, strerror(errno));
}

/* *got is less than `size` only at the end of the file. */
static dsv4_status read_at(const dsv4_journal *journal, off_t offset, void *out, size_t size,
                           size_t *got, dsv4_error *err)
{
    for (*got = 0; *got < size;) {
        const ssize_t part =
            pread(journal->descriptor, (char *)out + *got, size - *got, offset + (off_t)*got);
        if (part == 0)
            break;
        if (part > 0)
            *got += (size_t)part;
        else if (errno != EINTR)
            return failure(journal, "read", err);
    }
    return DSV4_OK;
}

/* The checksum covers the job and the place, so that stale blocks cannot pass for a record. */
static dsv4_status make_frame(const dsv4_journal *journal, int64_t offset, const void *record,
                              uint32_t size, record_frame *out, dsv4_error *err)
{
    dsv4_sha256 hash = dsv4_sha256_start();
    dsv4_sha256_add(&hash, &journal->header, sizeof journal->header);
    dsv4_sha256_add(&hash, &offset, sizeof offset);
    dsv4_sha256_add(&hash, record, size);
    dsv4_digest digest;
    DSV4_TRY(dsv4_sha256_finish(&hash, &digest, err));
    *out = (record_frame){size, ~size};
    memcpy(out->checksum, digest.bytes, sizeof out->checksum);
    return DSV4_OK;
}

static dsv4_status read_record(dsv4_journal *journal, off_t offset, bool *whole, size_t *size,
                               dsv4_error *err)
{
    *whole = false;
    record_frame frame, wanted;
    size_t got;
    DSV4_TRY(read_at(journal, offset, &frame, sizeof frame, &got, err));
    if (got < sizeof frame || frame.size != ~frame.inverted_size)
        return DSV4_OK;
    struct stat info;
    if (frame.size > journal->record.capacity && fstat(journal->descriptor, &info) == 0 &&
        frame.size > info.st_size - offset)
        return DSV4_OK;
    if (!dsv4_buffer_reserve(&journal->record, frame.size))
        return DSV4_NO_MEMORY(err);
    char *record = journal->record.data;
    DSV4_TRY(read_at(journal, offset + (off_t)sizeof frame, record, frame.size, size, err));
    DSV4_TRY(make_frame(journal, offset, record, (uint32_t)*size, &wanted, err));
    *whole = memcmp(&frame, &wanted, sizeof frame) == 0;
    return DSV4_OK;
}

/* Visits the whole records that start before `limit`, and says where they end. */
static dsv4_status walk(dsv4_journal *journal, off_t limit, dsv4_journal_visitor *visit,
                        void *context, off_t *end, dsv4_error *err)
{
    for (*end = sizeof(file_header); *end < limit;) {
        bool whole;
        size_t size;
        DSV4_TRY(read_record(journal, *end, &whole, &size, err));
        if (!whole)
            break;
        DSV4_TRY(visit(context, journal->record.data, size, err));
        *end += (off_t)(sizeof(record_frame) + size);
    }
    return DSV4_OK;
}

static dsv4_status open_locked(dsv4_journal *journal, off_t *size, dsv4_error *err)
{
    const char *path = journal->path.text;
    journal->descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (journal->descriptor < 0)
        return DSV4_REFUSE(err, "cannot write %s: %s", path, strerror(errno));
    /* Any other errno means that there are no locks here. A lock on a file that its last owner has
     * just removed keeps nobody out. */
    if ((flock(journal->descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) ||
        !dsv4_has_name(journal->descriptor, journal->path.text))
        return DSV4_REFUSE(err, "another job is writing %s; wait for it, or choose another name",
                           path);
    struct stat info;
    if (fstat(journal->descriptor, &info) != 0)
        return failure(journal, "read", err);
    if (!S_ISREG(info.st_mode))
        return DSV4_REFUSE(err, "cannot write %s: it is not a regular file", path);
    *size = info.st_size;
    return DSV4_OK;
}

/* A torn header is no objection, since no record follows it. */
static const char *objection(const file_header *found, size_t size, const file_header *ours)
{
    if (memcmp(found->magic, ours->magic, dsv4_min(size, sizeof ours->magic)) != 0)
        return "is not a journal of dsv4";
    if (size >= offsetof(file_header, job) && found->version > ours->version)
        return "was written by a newer dsv4";
    if (size == sizeof *found && memcmp(&found->job, &ours->job, sizeof ours->job) != 0)
        return "belongs to another job, or has other activations";
    return NULL;
}

static dsv4_status write_header(dsv4_journal *journal, dsv4_error *err)
{
    journal->end = sizeof journal->header;
    if (!dsv4_write_all(journal->descriptor, &journal->header, sizeof journal->header))
        return failure(journal, "write", err);
    DSV4_TRY(dsv4_journal_sync(journal, err));
    return dsv4_sync_folder_of(journal->path.text) ? DSV4_OK : failure(journal, "write", err);
}

static dsv4_status recover(dsv4_journal *journal, const char *job, dsv4_journal_visitor *visit,
                           void *context, dsv4_error *err)
{
    dsv4_sha256 hash = dsv4_sha256_start();
    dsv4_sha256_add(&hash, job, strlen(job));
    DSV4_TRY(dsv4_sha256_finish(&hash, &journal->header.job, err));

    off_t size, end;
    DSV4_TRY(open_locked(journal, &size, err));
    file_header found;
    size_t got;
    DSV4_TRY(read_at(journal, 0, &found, sizeof found, &got, err));
    const char *reason = objection(&found, got, &journal->header);
    if (reason)
        return DSV4_REFUSE(err, "%s %s; delete it or choose another name", journal->path.text,
                           reason);
    if (got < sizeof found)
        return write_header(journal, err);
    journal->header = found; /* its checksums cover its version */
    DSV4_TRY(walk(journal, size, visit, context, &end, err));
    if (end < size && ftruncate(journal->descriptor, end) != 0)
        return failure(journal, "write", err);
    journal->end = end;
    return DSV4_OK;
}

dsv4_status dsv4_journal_open(const char *path, uint32_t version, const char *job,
                              dsv4_journal_visitor *visit, void *context, dsv4_journal **out,
                              dsv4_error *err)
{
    *out = NULL;
    if (strlen(path) >= PATH_MAX)
        return DSV4_REFUSE(err, "the path is too long: %s", path);
    dsv4_journal *journal = malloc(sizeof *journal);
    if (!journal)
        return DSV4_NO_MEMORY(err);
    *journal = (dsv4_journal){.descriptor = -1, .header = {"dsv4journal", version}};
    snprintf(journal->path.text, sizeof journal->path.text, "%s", path);
    const dsv4_status status = recover(journal, job, visit, context, err);
    if (status == DSV4_OK)
        *out = journal;
    else
        dsv4_journal_close(journal);
    return status;
}

dsv4_status dsv4_journal_append(dsv4_journal *journal, const void *record, size_t size,
                                dsv4_error *err)
{
    if (size > UINT32_MAX)
        return DSV4_FAIL(err, "cannot write %s: a record is over 4 GiB", journal->path.text);
    record_frame frame;
    DSV4_TRY(make_frame(journal, journal->end, record, (uint32_t)size, &frame, err));
    /* What a failure leaves is a torn tail: the next append overwrites it, or an open cuts it. */
    if (lseek(journal->descriptor, journal->end, SEEK_SET) < 0 ||
        !dsv4_write_all(journal->descriptor, &frame, sizeof frame) ||
        !dsv4_write_all(journal->descriptor, record, size))
        return failure(journal, "write", err);
    journal->end += (off_t)(sizeof frame + size);
    return DSV4_OK;
}

dsv4_status dsv4_journal_sync(dsv4_journal *journal, dsv4_error *err)
{
    const bool synced = fdatasync(journal->descriptor) == 0 || errno == EINVAL;
    return synced ? DSV4_OK : failure(journal, "write", err);
}

dsv4_status dsv4_journal_replay(dsv4_journal *journal, dsv4_journal_visitor *visit, void *context,
                                dsv4_error *err)
{
    off_t end;
    DSV4_TRY(walk(journal, journal->end, visit, context, &end, err));
    if (end != journal->end)
        return DSV4_FAIL(err, "%s was damaged while the job ran; run the job again",
                         journal->path.text);
    return DSV4_OK;
}

dsv4_status dsv4_journal_keep(dsv4_journal *journal, size_t count, dsv4_error *err)
{
    off_t end = sizeof(file_header);
    for (size_t got; count > 0 && end < journal->end; count--) {
        record_frame frame = {0};
        DSV4_TRY(read_at(journal, end, &frame, sizeof frame, &got, err));
        end += (off_t)(sizeof frame + frame.size);
    }
    if (end >= journal->end)
        return DSV4_OK;
    if (ftruncate(journal->descriptor, end) != 0)
        return failure(journal, "write", err);
    journal->end = end;
    return dsv4_journal_sync(journal, err);
}

dsv4_status dsv4_journal_remove(dsv4_journal *journal, dsv4_error *err)
{
    if (dsv4_has_name(journal->descriptor, journal->path.text) && unlink(journal->path.text) != 0)
        return failure(journal, "remove", err);
    journal->end = 0;
    return DSV4_OK;
}

void dsv4_journal_close(dsv4_journal *journal)
{
    if (!journal)
        return;
    dsv4_error ignored;
    if (journal->end == sizeof(file_header))
        dsv4_journal_remove(journal, &ignored);
    if (journal->descriptor >= 0)
        close(journal->descriptor);
    dsv4_buffer_free(&journal->record);
    free(journal);
}
