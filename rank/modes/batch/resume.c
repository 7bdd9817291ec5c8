#include "rank/modes/batch/resume.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "base/sha256.h"
#include "io/store/durable.h"
#include "io/text/python_json.h"

#define FORMAT "dsv4-batch-resume"
#define HEADER_START "{\"format\": \"" FORMAT "\""
#define LINE_START "line "
enum {
    FORMAT_VERSION = 2,
    CHECKSUM_DIGITS = DSV4_CHECKSUM_DIGITS,
    TEXT_START = CHECKSUM_DIGITS + 1
};

/* ---- a line is its text's checksum, a space, and the text ---- */

static size_t begin_line(dsv4_buffer *file)
{
    dsv4_buffer_print(file, "%*s", TEXT_START, "");
    return file->size;
}

static dsv4_status checksum(const char *text, size_t size, char hex[65], dsv4_error *err)
{
    dsv4_digest digest;
    DSV4_TRY(dsv4_sha256_of(text, size, &digest, err));
    dsv4_digest_hex(&digest, hex);
    return DSV4_OK;
}

static dsv4_status end_line(dsv4_buffer *file, size_t start, dsv4_error *err)
{
    dsv4_buffer_append_text(file, "\n");
    if (file->failed)
        return DSV4_NO_MEMORY(err);
    char hex[65];
    DSV4_TRY(checksum(file->data + start, file->size - start, hex, err));
    memcpy(file->data + start - TEXT_START, hex, CHECKSUM_DIGITS);
    return DSV4_OK;
}

static bool is_intact(const char *line, size_t size)
{
    char hex[65];
    dsv4_error unheard;
    return size > TEXT_START &&
           checksum(line + TEXT_START, size - TEXT_START, hex, &unheard) == DSV4_OK &&
           memcmp(line, hex, CHECKSUM_DIGITS) == 0;
}

static bool text_starts_with(const char *line, size_t size, const char *start)
{
    return size > TEXT_START && strncmp(line + TEXT_START, start, strlen(start)) == 0;
}

/* ---- the output's lines ---- */

size_t dsv4_resume_line_count(const dsv4_resume *resume)
{
    return resume->checksums.size / CHECKSUM_DIGITS;
}

bool dsv4_resume_has_line(const dsv4_resume *resume, size_t number, const char *line, size_t size)
{
    char hex[65];
    dsv4_error unheard;
    return number < dsv4_resume_line_count(resume) &&
           checksum(line, size, hex, &unheard) == DSV4_OK &&
           memcmp(resume->checksums.data + number * CHECKSUM_DIGITS, hex, CHECKSUM_DIGITS) == 0;
}

void dsv4_resume_keep_lines(dsv4_resume *resume, size_t count)
{
    resume->checksums.size = dsv4_min(count, dsv4_resume_line_count(resume)) * CHECKSUM_DIGITS;
}

static dsv4_status add_checksum(dsv4_resume *resume, const dsv4_digest *line, dsv4_error *err)
{
    char hex[65];
    dsv4_digest_hex(line, hex);
    dsv4_buffer_append(&resume->checksums, hex, CHECKSUM_DIGITS);
    return resume->checksums.failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

dsv4_status dsv4_resume_add_line(dsv4_resume *resume, const char *line, size_t size,
                                 dsv4_error *err)
{
    dsv4_digest digest;
    DSV4_TRY(dsv4_sha256_of(line, size, &digest, err));
    return add_checksum(resume, &digest, err);
}

static dsv4_status write_failure(const dsv4_resume *resume, dsv4_error *err)
{
    return DSV4_FAIL(err, "cannot write %s: %s; once that is mended, the same command goes on",
                     resume->path.text, strerror(errno));
}

dsv4_status dsv4_resume_append_line(dsv4_resume *resume, const dsv4_digest *line, dsv4_error *err)
{
    if (!resume->appended && !(resume->appended = fopen(resume->path.text, "ae")))
        return write_failure(resume, err);
    const size_t number = dsv4_resume_line_count(resume);
    DSV4_TRY(add_checksum(resume, line, err));
    dsv4_buffer text = {0};
    const size_t start = begin_line(&text);
    dsv4_buffer_print(&text, LINE_START "%zu %s", number,
                      resume->checksums.data + number * CHECKSUM_DIGITS);
    dsv4_status status = end_line(&text, start, err);
    if (status == DSV4_OK && !dsv4_write_all(fileno(resume->appended), text.data, text.size))
        status = write_failure(resume, err);
    dsv4_buffer_free(&text);
    return status;
}

dsv4_status dsv4_resume_sync(dsv4_resume *resume, dsv4_error *err)
{
    if (resume->appended && fdatasync(fileno(resume->appended)) != 0 && errno != EINVAL)
        return write_failure(resume, err);
    return DSV4_OK;
}

static void stop_appending(dsv4_resume *resume)
{
    if (resume->appended)
        fclose(resume->appended);
    resume->appended = NULL;
}

/* ---- reading ---- */

static dsv4_saved_reply *saved_at(const dsv4_resume *resume, size_t i)
{
    return (dsv4_saved_reply *)resume->saved.data + i;
}

size_t dsv4_resume_reply_count(const dsv4_resume *resume)
{
    return resume->saved.size / sizeof(dsv4_saved_reply);
}

static dsv4_status refuse_foreign(const dsv4_resume *resume, dsv4_error *err)
{
    return DSV4_REFUSE(err, "%s exists and is no resume file; move it away, or name another output",
                       resume->path.text);
}

/* Leaves `job` NULL if the header is ours, but damaged. */
static dsv4_status read_header(dsv4_resume *resume, const char *line, size_t size, dsv4_error *err)
{
    json_t *header = is_intact(line, size)
                         ? json_loadb(line + TEXT_START, size - TEXT_START, JSON_ALLOW_NUL, NULL)
                         : NULL;
    const bool ours = dsv4_json_equals(json_object_get(header, "format"), FORMAT);
    const json_int_t version = json_integer_value(json_object_get(header, "format_version"));
    json_t *job = json_object_get(header, "job");
    const json_t *checksums = json_object_get(header, "checksums");
    resume->job = ours && json_is_object(job) ? json_incref(job) : NULL;
    resume->is_version_1 = version == 1;
    if (json_is_string(checksums))
        dsv4_buffer_append(&resume->checksums, json_string_value(checksums),
                           json_string_length(checksums) / CHECKSUM_DIGITS * CHECKSUM_DIGITS);
    json_decref(header);
    if (!ours && !text_starts_with(line, size, HEADER_START))
        return refuse_foreign(resume, err);
    if (version > FORMAT_VERSION)
        return DSV4_REFUSE(err, "%s has format version %lld, which takes a newer dsv4",
                           resume->path.text, (long long)version);
    return resume->checksums.failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

typedef struct {
    char *at;
    bool failed;
} scanner;

static long long scan_integer(scanner *s, long long least, size_t end)
{
    const char *start = s->at;
    const long long value = strtoll(start, &s->at, 10);
    s->failed |= s->at == start || value < least || (value >= 0 && (size_t)value >= end);
    return s->failed ? 0 : value;
}

static double scan_real(scanner *s)
{
    const char *start = s->at;
    const double value = strtod(start, &s->at);
    s->failed |= s->at == start || isnan(value);
    return value;
}

/* Sets s->failed if the line is not a reply. */
static dsv4_status read_reply(scanner *s, size_t size, size_t vocabulary, dsv4_saved_reply *out,
                              dsv4_error *err)
{
    out->index = (size_t)scan_integer(s, 0, SIZE_MAX);
    out->choice = (size_t)scan_integer(s, 0, SIZE_MAX);
    const size_t columns = (size_t)scan_integer(s, 0, DSV4_MAX_ALTERNATIVES + 2);
    const size_t count = (size_t)scan_integer(s, 0, size / (1 + columns));
    dsv4_reply_record *record = &out->record;
    DSV4_TRY(dsv4_record_init(count, columns, record, err));
    record->mu = scan_real(s);
    for (size_t i = 0; i < count; i++)
        record->tokens[i] = (int32_t)scan_integer(s, 0, vocabulary);
    for (size_t i = 0; i < count * columns; i++) {
        const bool may_be_padding = i % columns > 0;
        record->logprobs[i].token = (int32_t)scan_integer(s, may_be_padding ? -1 : 0, vocabulary);
        record->logprobs[i].logprob = scan_real(s);
    }
    return DSV4_OK;
}

static dsv4_status take_reply(dsv4_resume *resume, char *line, size_t size, size_t vocabulary,
                              size_t *damaged, dsv4_error *err)
{
    if (!is_intact(line, size)) {
        ++*damaged;
        return DSV4_OK;
    }
    scanner s = {line + TEXT_START};
    dsv4_saved_reply reply = {0};
    const dsv4_status status = read_reply(&s, size, vocabulary, &reply, err);
    *damaged += s.failed;
    if (status == DSV4_OK && !s.failed)
        dsv4_buffer_append(&resume->saved, &reply, sizeof reply);
    if (status != DSV4_OK || s.failed || resume->saved.failed)
        dsv4_record_free(&reply.record);
    return resume->saved.failed ? DSV4_NO_MEMORY(err) : status;
}

/* One that is damaged or out of turn is passed over, and its line is computed again. */
static dsv4_status take_checksum(dsv4_resume *resume, char *line, size_t size, dsv4_error *err)
{
    scanner s = {line + TEXT_START + strlen(LINE_START)};
    const size_t number = (size_t)scan_integer(&s, 0, SIZE_MAX);
    if (!s.failed && is_intact(line, size) && number == dsv4_resume_line_count(resume) &&
        line + size - s.at == 1 + CHECKSUM_DIGITS + 1)
        dsv4_buffer_append(&resume->checksums, s.at + 1, CHECKSUM_DIGITS);
    return resume->checksums.failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

/* An empty file holds nothing that could be lost, and counts as none. */
static dsv4_status read_file(dsv4_resume *resume, FILE *file, bool afresh, size_t vocabulary,
                             dsv4_error *err)
{
    char *line = NULL;
    size_t capacity = 0, damaged = 0;
    ssize_t size = getline(&line, &capacity, file);
    dsv4_status status = size > 0 ? read_header(resume, line, (size_t)size, err) : DSV4_OK;
    if (status == DSV4_OK && size > 0 && !afresh && !resume->job)
        status = DSV4_REFUSE(err,
                             "%s is damaged, so it cannot be told what job the output belongs to; "
                             "move the output away to start over",
                             resume->path.text);
    /* Version 1's replies may have other prompts and seeds than the same requests get now. */
    while (status == DSV4_OK && !afresh && !resume->is_version_1 &&
           (size = getline(&line, &capacity, file)) > 0)
        status = text_starts_with(line, (size_t)size, LINE_START)
                     ? take_checksum(resume, line, (size_t)size, err)
                     : take_reply(resume, line, (size_t)size, vocabulary, &damaged, err);
    free(line);
    if (ferror(file))
        return DSV4_FAIL(err, "cannot read %s: %s", resume->path.text, strerror(errno));
    if (damaged > 0)
        dsv4_log("warning: %zu replies in %s cannot be read, and are computed again", damaged,
                 resume->path.text);
    return status;
}

dsv4_status dsv4_resume_open(const char *output_path, bool afresh, size_t vocabulary,
                             dsv4_resume *out, dsv4_error *err)
{
    char *path = out->path.text;
    if (snprintf(path, sizeof out->path.text, "%s.resume", output_path) >= PATH_MAX)
        return DSV4_REFUSE(err, "the path is too long: %s", output_path);
    struct stat info;
    if (stat(path, &info) == 0 && !S_ISREG(info.st_mode))
        return refuse_foreign(out, err);
    FILE *file = fopen(path, "re");
    if (!file)
        return errno == ENOENT ? DSV4_OK : DSV4_REFUSE_UNOPENED(path, NULL, err);
    const dsv4_status status = read_file(out, file, afresh, vocabulary, err);
    fclose(file);
    if (status != DSV4_OK || !afresh)
        return status;
    dsv4_resume_free(out);
    if (unlink(path) != 0)
        return DSV4_REFUSE(err, "cannot remove %s to start over: %s", path, strerror(errno));
    dsv4_log("note: starting over, since %s is gone; what %s held is discarded", output_path, path);
    return DSV4_OK;
}

void dsv4_resume_free(dsv4_resume *resume)
{
    for (size_t i = resume->passed; i < dsv4_resume_reply_count(resume); i++)
        dsv4_record_free(&saved_at(resume, i)->record);
    dsv4_buffer_free(&resume->saved);
    dsv4_buffer_free(&resume->draft);
    dsv4_buffer_free(&resume->checksums);
    stop_appending(resume);
    json_decref(resume->job);
    resume->is_version_1 = false;
    resume->job = NULL;
    resume->passed = 0;
}

const dsv4_reply_record *dsv4_resume_find(dsv4_resume *resume, size_t index, size_t choice)
{
    for (; resume->passed < dsv4_resume_reply_count(resume); resume->passed++) {
        dsv4_saved_reply *next = saved_at(resume, resume->passed);
        if (next->index > index || (next->index == index && next->choice >= choice))
            return next->index == index && next->choice == choice ? &next->record : NULL;
        dsv4_record_free(&next->record);
    }
    return NULL;
}

/* ---- writing ---- */

void dsv4_resume_begin(dsv4_resume *resume)
{
    dsv4_buffer_free(&resume->draft);
}

/* Hexadecimal floats keep every bit, and the infinities. */
dsv4_status dsv4_resume_add(dsv4_resume *resume, const dsv4_saved_reply *reply, dsv4_error *err)
{
    const dsv4_reply_record *record = &reply->record;
    dsv4_buffer *file = &resume->draft;
    if (record->count == 0)
        return DSV4_OK;
    const size_t start = begin_line(file);
    dsv4_buffer_print(file, "%zu %zu %zu %zu %a", reply->index, reply->choice, record->columns,
                      record->count, record->mu);
    for (size_t i = 0; i < record->count; i++)
        dsv4_buffer_print(file, " %d", record->tokens[i]);
    for (size_t i = 0; i < record->count * record->columns; i++)
        dsv4_buffer_print(file, " %d %a", record->logprobs[i].token, record->logprobs[i].logprob);
    return end_line(file, start, err);
}

static dsv4_status compose(const dsv4_resume *resume, const json_t *job, size_t lines,
                           dsv4_buffer *file, dsv4_error *err)
{
    const size_t start = begin_line(file);
    dsv4_buffer_print(file, HEADER_START ", \"format_version\": %d, \"lines\": %zu, \"job\": ",
                      FORMAT_VERSION, lines);
    dsv4_json_print(job, file);
    dsv4_buffer_append_text(file, ", \"checksums\": \"");
    if (resume->checksums.size > 0)
        dsv4_buffer_append(file, resume->checksums.data, resume->checksums.size);
    dsv4_buffer_append_text(file, "\"}");
    DSV4_TRY(end_line(file, start, err));
    if (resume->draft.size > 0)
        dsv4_buffer_append(file, resume->draft.data, resume->draft.size);
    return file->failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

dsv4_status dsv4_resume_save(dsv4_resume *resume, const json_t *job, size_t lines, size_t unread,
                             dsv4_error *err)
{
    for (size_t i = resume->passed; i < dsv4_resume_reply_count(resume); i++)
        if (saved_at(resume, i)->index >= unread)
            DSV4_TRY(dsv4_resume_add(resume, saved_at(resume, i), err));
    stop_appending(resume);
    dsv4_buffer file = {0};
    dsv4_status status = compose(resume, job, lines, &file, err);
    if (status == DSV4_OK)
        status = dsv4_replace_file(resume->path.text, file.data, file.size, err);
    dsv4_buffer_free(&file);
    return status;
}
