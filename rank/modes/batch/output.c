#include "rank/modes/batch/output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "io/store/durable.h"
#include "io/text/python_json.h"
#include "rank/api/openai/answer.h"

#define ID_PREFIX "batch_req_"
#define ANSWER_END "}, \"error\": null"

static dsv4_status write_failure(const dsv4_batch_output *output, dsv4_error *err)
{
    return DSV4_FAIL(err, "cannot write %s: %s; once that is mended, the same command goes on",
                     output->path, strerror(errno));
}

static dsv4_status lock(const dsv4_batch_output *output, dsv4_error *err)
{
    if (flock(fileno(output->file), LOCK_EX | LOCK_NB) == 0)
        return DSV4_OK;
    if (errno == EWOULDBLOCK)
        return DSV4_REFUSE(err, "another job is writing %s; wait for it, or name another output",
                           output->path);
    dsv4_log("warning: %s cannot be locked (%s), so a second job on it is noticed only once it "
             "writes",
             output->path, strerror(errno));
    return DSV4_OK;
}

dsv4_status dsv4_batch_output_open(const char *path, dsv4_batch_output *out, dsv4_error *err)
{
    struct stat info;
    out->path = path;
    out->created = stat(path, &info) != 0;
    if (strcmp(path, "-") == 0 || (!out->created && !S_ISREG(info.st_mode)))
        return DSV4_REFUSE(err, "-o takes a regular file, so that the job can be resumed, not '%s'",
                           path);
    out->file = fopen(path, "a+e");
    if (!out->file && (errno == ENOSPC || errno == EDQUOT))
        return write_failure(out, err);
    if (!out->file)
        return DSV4_REFUSE(err, "cannot open %s for writing: %s", path, strerror(errno));
    DSV4_TRY(lock(out, err));
    if (fstat(fileno(out->file), &info) != 0)
        return write_failure(out, err);
    out->bytes = info.st_size;
    return DSV4_OK;
}

void dsv4_batch_output_close(dsv4_batch_output *output)
{
    if (output->file)
        fclose(output->file);
    output->file = NULL;
    dsv4_buffer_free(&output->line);
}

static const char LINE_START[] = "{\"id\": \"" ID_PREFIX;

/* Quotes inside a string are escaped, so no custom_id can pass for the key. */
static void count_line(dsv4_batch_output *output, const char *line, size_t size)
{
    static const char KEY[] = ", \"response\": ", SUCCESS[] = "{\"status_code\": 200, ";
    const char *key = memmem(line, size, KEY, strlen(KEY));
    output->lines++;
    output->errors += !key || strncmp(key + strlen(KEY), SUCCESS, strlen(SUCCESS)) != 0;
    output->bytes += (off_t)size;
}

static dsv4_status refuse_line(const dsv4_batch_output *output, size_t number, dsv4_error *err)
{
    return DSV4_REFUSE(err,
                       "line %zu of %s is not what this job wrote there; remove the lines from it "
                       "on, or delete the file to start over",
                       number + 1, output->path);
}

/* NULL if it is not JSON. */
static json_t *parse(const dsv4_buffer *text)
{
    json_t *value;
    dsv4_json_parse(text->data, text->size, &value, &(bool){false}, &(dsv4_error){0});
    return value;
}

static bool is_json(const dsv4_buffer *text)
{
    json_t *value = parse(text);
    const bool parsed = value != NULL;
    json_decref(value);
    return parsed;
}

/* output->line is the line, with a newline. */
static dsv4_status check_line(const dsv4_batch_output *output, size_t number,
                              dsv4_batch_input *input, const dsv4_resume *resume, dsv4_error *err)
{
    const char *line = output->line.data;
    const size_t size = output->line.size, id_end = strlen(LINE_START) + DSV4_ID_DIGITS;
    bool answers = input->taken < input->count && size > id_end &&
                   memcmp(line, LINE_START, strlen(LINE_START)) == 0 && line[id_end] == '"' &&
                   line[size - 2] == '}';
    if (answers)
        DSV4_TRY(dsv4_batch_input_skip(input, line + strlen(LINE_START), &answers, err));
    const bool intact = number < dsv4_resume_line_count(resume)
                            ? dsv4_resume_has_line(resume, number, line, size)
                            : is_json(&output->line);
    return answers && intact ? DSV4_OK : refuse_line(output, number, err);
}

/* A kill leaves the start of a line, and a node that goes down can leave zeros in place of what was
 * not yet synced. Anything else is someone's edit, such as a line that lacks only its newline. */
static dsv4_status check_torn_line(dsv4_batch_output *output, size_t number,
                                   dsv4_batch_input *input, const dsv4_resume *resume,
                                   dsv4_error *err)
{
    dsv4_buffer *line = &output->line;
    if (strncmp(line->data, LINE_START, strnlen(line->data, strlen(LINE_START))) != 0)
        return refuse_line(output, number, err);
    if (line->data[line->size - 1] != '}' || !is_json(line))
        return DSV4_OK;
    dsv4_buffer_append_text(line, "\n");
    return line->failed ? DSV4_NO_MEMORY(err) : check_line(output, number, input, resume, err);
}

/* Into output->line, which is left empty at the end of the file. */
static dsv4_status read_line(dsv4_batch_output *output, dsv4_error *err)
{
    dsv4_buffer *line = &output->line;
    const ssize_t size = getline(&line->data, &line->capacity, output->file);
    line->size = size > 0 ? (size_t)size : 0;
    if (size < 0 && !feof(output->file))
        return DSV4_FAIL(err, "cannot read %s: %s", output->path, strerror(errno));
    return DSV4_OK;
}

dsv4_status dsv4_batch_output_survey(dsv4_batch_output *output, dsv4_batch_input *input,
                                     dsv4_resume *resume, dsv4_error *err)
{
    const dsv4_buffer *line = &output->line;
    output->bytes = 0;
    rewind(output->file);
    for (size_t number = 0;; number++) {
        DSV4_TRY(read_line(output, err));
        if (line->size == 0)
            return DSV4_OK;
        if (line->data[line->size - 1] != '\n' || memchr(line->data, 0, line->size))
            return check_torn_line(output, number, input, resume, err);
        DSV4_TRY(check_line(output, number, input, resume, err));
        if (resume->is_version_1)
            DSV4_TRY(dsv4_resume_add_line(resume, line->data, line->size, err));
        if (number < dsv4_resume_line_count(resume))
            count_line(output, line->data, line->size);
        else if (number == output->lines)
            dsv4_log("note: %s has no checksums from line %zu on, so those are computed again",
                     resume->path.text, number + 1);
    }
}

dsv4_status dsv4_batch_output_read(dsv4_batch_output *output, size_t number, dsv4_error *err)
{
    if (output->read_lines == 0)
        rewind(output->file);
    for (; output->read_lines <= number; output->read_lines++)
        DSV4_TRY(read_line(output, err));
    return DSV4_OK;
}

dsv4_status dsv4_batch_output_cut(dsv4_batch_output *output, dsv4_error *err)
{
    struct stat info;
    const int descriptor = fileno(output->file);
    if (fstat(descriptor, &info) != 0 ||
        (info.st_size > output->bytes && ftruncate(descriptor, output->bytes) != 0))
        return write_failure(output, err);
    return DSV4_OK;
}

static dsv4_status write_piece(dsv4_batch_output *output, dsv4_buffer *piece, off_t *written,
                               dsv4_error *err)
{
    if (!dsv4_write_all(fileno(output->file), piece->data, piece->size))
        return write_failure(output, err);
    *written += (off_t)piece->size;
    piece->size = 0;
    return DSV4_OK;
}

/* The body's piece, or without one output->line, has the line's start. Its checksum is stored
 * before its last piece. */
static dsv4_status write_line(dsv4_batch_output *output, dsv4_resume *resume, dsv4_response *body,
                              json_t *metadata, dsv4_sha256 *hash, off_t *written, dsv4_error *err)
{
    dsv4_buffer *piece = body ? &body->piece : &output->line;
    while (body) {
        DSV4_TRY(dsv4_response_write(body, err));
        if (body->is_finished)
            break;
        dsv4_sha256_add(hash, piece->data, piece->size);
        DSV4_TRY(write_piece(output, piece, written, err));
    }
    dsv4_buffer_append_text(piece, body ? ANSWER_END : "");
    if (metadata) {
        dsv4_buffer_append_text(piece, ", \"metadata\": ");
        dsv4_print_trimmed(json_incref(metadata), 0, 0, piece);
    }
    dsv4_buffer_append_text(piece, "}\n");
    if (piece->failed)
        return DSV4_NO_MEMORY(err);
    dsv4_digest digest;
    dsv4_sha256_add(hash, piece->data, piece->size);
    DSV4_TRY(dsv4_sha256_finish(hash, &digest, err));
    DSV4_TRY(dsv4_resume_append_line(resume, &digest, err));
    return write_piece(output, piece, written, err);
}

static dsv4_status append(dsv4_batch_output *output, dsv4_resume *resume, dsv4_response *body,
                          json_t *metadata, dsv4_error *err)
{
    dsv4_sha256 hash = dsv4_sha256_start();
    off_t written = 0;
    const dsv4_status status = write_line(output, resume, body, metadata, &hash, &written, err);
    dsv4_sha256_abandon(&hash);
    if (status != DSV4_OK) { /* the next run cuts the torn line off, if this cannot */
        dsv4_batch_output_cut(output, &(dsv4_error){0});
        return status;
    }
    output->lines++;
    output->errors += !body;
    output->bytes += written;
    output->unsynced = true;
    return DSV4_OK;
}

static json_t *describe_line(const dsv4_envelope *envelope, int status, json_t *body, json_t *error)
{
    json_t *response = status == 0 ? json_null()
                                   : json_pack("{si, ss+, so}", "status_code", status, "request_id",
                                               "req_", envelope->id, "body", body);
    return json_pack("{ss+, sO?, so, so}", "id", ID_PREFIX, envelope->id, "custom_id",
                     envelope->numeric_id ? envelope->numeric_id : envelope->custom_id, "response",
                     response, "error", error);
}

dsv4_status dsv4_batch_output_answer(dsv4_batch_output *output, dsv4_resume *resume,
                                     const dsv4_envelope *envelope, const dsv4_request *request,
                                     dsv4_error *err)
{
    dsv4_response body = {envelope->api, request, envelope->id};
    dsv4_print_trimmed(describe_line(envelope, 200, json_null(), json_null()), 0,
                       strlen("null" ANSWER_END "}"), &body.piece);
    const dsv4_status status = append(output, resume, &body, envelope->metadata, err);
    dsv4_response_free(&body);
    return status;
}

dsv4_status dsv4_batch_output_refuse(dsv4_batch_output *output, dsv4_resume *resume,
                                     const dsv4_envelope *envelope, int status, json_t *message,
                                     dsv4_error *err)
{
    const char *type = status >= 500 ? "server_error" : "invalid_request_error";
    json_t *error = json_pack("{ss, sO, sI}", envelope->fault ? "code" : "type",
                              envelope->fault ? envelope->fault : type, "message", message, "line",
                              (json_int_t)envelope->line);
    output->line.size = 0;
    /* A line that is no request has no HTTP answer. */
    dsv4_print_trimmed(
        envelope->fault
            ? describe_line(envelope, 0, NULL, error)
            : describe_line(envelope, status, json_pack("{so}", "error", error), json_null()),
        0, strlen("}"), &output->line);
    return append(output, resume, NULL, envelope->metadata, err);
}

dsv4_status dsv4_batch_output_sync(dsv4_batch_output *output, dsv4_error *err)
{
    struct stat open, named;
    const int descriptor = fileno(output->file);
    if ((output->unsynced && fdatasync(descriptor) != 0 && errno != EINVAL) ||
        fstat(descriptor, &open) != 0)
        return write_failure(output, err);
    output->unsynced = false;
    if (stat(output->path, &named) != 0 || named.st_ino != open.st_ino)
        return DSV4_FAIL(err, "%s was deleted or replaced while the job ran", output->path);
    if (open.st_size != output->bytes)
        return DSV4_FAIL(err, "another job or program is writing %s too", output->path);
    return DSV4_OK;
}
