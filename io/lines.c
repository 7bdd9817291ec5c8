#include "io/lines.h"

#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/util.h"
#include "io/file.h"
#include "io/spool.h"
#include "io/text_forms.h"

/* It stops `yes | ...` from filling the disk. A file may be of any size. */
static const size_t MAX_PIPED_BYTES = 4000000000;

struct dsv4_lines {
    dsv4_path name;
    int source, spool; /* each may be -1; the spool is read if there is one */
    struct stat opened;
    dsv4_stream stream;
    size_t used;     /* of the stream's bytes */
    size_t newlines; /* before that place */
    dsv4_buffer line;
};

static bool is_space(char c)
{
    return c == ' ' || (c >= '\t' && c <= '\r');
}

/* A NUL in what starts as JSON, or in a later line, spoils only that line. */
static bool starts_binary(const dsv4_stream *stream)
{
    const char *nul = memchr(stream->bytes, '\0', stream->size);
    if (!nul || memchr(stream->bytes, '\n', (size_t)(nul - stream->bytes)))
        return false;
    const char *text = stream->bytes + dsv4_bom_size(stream->bytes, stream->size);
    return text[strspn(text, " \t\r")] != '{';
}

static dsv4_status refuse_other_formats(const dsv4_stream *stream, dsv4_error *err)
{
    const char *name = stream->name, *start = stream->bytes;
    DSV4_TRY(dsv4_refuse_lfs_pointer(name, start, stream->size, err));
    DSV4_TRY(dsv4_refuse_other_forms(name, start, stream->size, err));
    if (!dsv4_stream_is_utf16(stream) && starts_binary(stream))
        return DSV4_REFUSE(
            err, "%s holds binary data; give a text file with a JSON object on each line", name);
    return DSV4_OK;
}

static dsv4_status open_source(dsv4_lines *lines, const char *path, dsv4_error *err)
{
    lines->source = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (lines->source < 0 || fstat(lines->source, &lines->opened) != 0)
        return DSV4_REFUSE_UNOPENED(path, NULL, err);
    if (S_ISDIR(lines->opened.st_mode))
        return DSV4_REFUSE(err, "%s is a folder; give a JSONL file", path);
    lines->stream.descriptor = lines->source;
    return DSV4_OK;
}

static dsv4_status spool_if_needed(dsv4_lines *lines, dsv4_error *err)
{
    dsv4_stream *stream = &lines->stream;
    const mode_t mode = lines->opened.st_mode;
    /* A terminal and /dev/null end. /dev/urandom might pass for text, and does not. */
    if ((S_ISCHR(mode) || S_ISBLK(mode)) && !stream->ended && !isatty(lines->source))
        return DSV4_REFUSE(err, "%s is a device of endless or binary data; give a JSONL file",
                           stream->name);
    DSV4_TRY(refuse_other_formats(stream, err));
    if (S_ISREG(mode) && !dsv4_stream_is_utf16(stream))
        return DSV4_OK;
    DSV4_TRY(dsv4_spool(stream, S_ISREG(mode) ? SIZE_MAX : MAX_PIPED_BYTES, &lines->spool, err));
    stream->descriptor = lines->spool;
    return DSV4_OK;
}

static dsv4_status check_unchanged(const dsv4_lines *lines, dsv4_error *err)
{
    const struct stat *then = &lines->opened;
    struct stat now;
    if (!S_ISREG(then->st_mode))
        return DSV4_OK;
    if (fstat(lines->source, &now) != 0)
        return DSV4_FAIL(err, "cannot read %s: %s", lines->name.text, strerror(errno));
    if (now.st_size == then->st_size && now.st_mtim.tv_sec == then->st_mtim.tv_sec &&
        now.st_mtim.tv_nsec == then->st_mtim.tv_nsec)
        return DSV4_OK;
    return DSV4_REFUSE(err, "%s changed while it was being read; leave it alone until the job ends",
                       lines->name.text);
}

/* Afterwards there are enough unused bytes for a byte order mark, unless the file ends first. */
static dsv4_status look_ahead(dsv4_lines *lines, size_t *unused, dsv4_error *err)
{
    dsv4_stream *stream = &lines->stream;
    if (stream->size - lines->used < DSV4_BOM_BYTES) {
        stream->size -= lines->used;
        memmove(stream->bytes, stream->bytes + lines->used, stream->size);
        lines->used = 0;
        DSV4_TRY(dsv4_stream_fill(stream, err));
    }
    *unused = stream->size - lines->used;
    return DSV4_OK;
}

static dsv4_status skip_blanks(dsv4_lines *lines, dsv4_error *err)
{
    for (;;) {
        size_t unused;
        DSV4_TRY(look_ahead(lines, &unused, err));
        const char *at = lines->stream.bytes + lines->used;
        if (dsv4_bom_size(at, unused) > 0) {
            lines->used += DSV4_BOM_BYTES;
        } else if (unused > 0 && is_space(*at)) {
            lines->newlines += *at == '\n';
            lines->used++;
        } else {
            return DSV4_OK;
        }
    }
}

/* Holds the line up to the limit, and stops before its newline. */
static dsv4_status gather(dsv4_lines *lines, bool *too_long, dsv4_error *err)
{
    for (;;) {
        size_t unused;
        DSV4_TRY(look_ahead(lines, &unused, err));
        const char *at = lines->stream.bytes + lines->used, *newline = memchr(at, '\n', unused);
        const size_t size = newline ? (size_t)(newline - at) : unused;
        const size_t held = dsv4_min(size, DSV4_MAX_LINE_BYTES - lines->line.size);
        dsv4_buffer_append(&lines->line, at, held);
        if (lines->line.failed)
            return DSV4_NO_MEMORY(err);
        for (size_t i = held; i < size && !*too_long; i++)
            *too_long = !is_space(at[i]);
        lines->used += size;
        if (newline || unused == 0)
            return DSV4_OK;
    }
}

/* The line is left in the buffer, which is empty at the end of the file. */
static dsv4_status read_line(dsv4_lines *lines, bool *too_long, dsv4_error *err)
{
    dsv4_buffer *line = &lines->line;
    line->size = 0;
    *too_long = false;
    DSV4_TRY(skip_blanks(lines, err));
    DSV4_TRY(gather(lines, too_long, err));
    while (!*too_long && line->size > 0 && is_space(line->data[line->size - 1]))
        line->size--;
    return check_unchanged(lines, err);
}

static dsv4_status refuse_bare_returns(dsv4_lines *lines, dsv4_error *err)
{
    bool too_long;
    DSV4_TRY(dsv4_lines_rewind(lines, err));
    DSV4_TRY(read_line(lines, &too_long, err));
    if (!memchr(lines->line.data, '\r', lines->line.size))
        return DSV4_OK;
    DSV4_TRY(read_line(lines, &too_long, err));
    if (lines->line.size > 0)
        return DSV4_OK;
    return DSV4_REFUSE(err, "%s ends its lines with CR alone; convert it with `tr '\\r' '\\n'`",
                       lines->name.text);
}

static dsv4_status start(dsv4_lines *lines, const char *path, dsv4_error *err)
{
    const bool is_stdin = strcmp(path, "-") == 0;
    snprintf(lines->name.text, sizeof lines->name.text, "%s", is_stdin ? "standard input" : path);
    lines->stream.name = lines->name.text;
    lines->stream.descriptor = STDIN_FILENO;
    if (!is_stdin)
        DSV4_TRY(open_source(lines, path, err));
    DSV4_TRY(dsv4_stream_fill(&lines->stream, err));
    DSV4_TRY(spool_if_needed(lines, err));
    DSV4_TRY(refuse_bare_returns(lines, err));
    return dsv4_lines_rewind(lines, err);
}

dsv4_status dsv4_lines_open(const char *path, dsv4_lines **out, dsv4_error *err)
{
    *out = NULL;
    dsv4_lines *lines = calloc(1, sizeof *lines);
    if (!lines)
        return DSV4_NO_MEMORY(err);
    lines->source = lines->spool = -1;
    const dsv4_status status = start(lines, path, err);
    if (status == DSV4_OK)
        *out = lines;
    else
        dsv4_lines_close(lines);
    return status;
}

dsv4_status dsv4_lines_next(dsv4_lines *lines, dsv4_line *out, dsv4_error *err)
{
    *out = (dsv4_line){0};
    bool too_long;
    DSV4_TRY(read_line(lines, &too_long, err));
    const size_t size = too_long ? DSV4_LONG_LINE_START_BYTES : lines->line.size;
    if (size > 0) {
        lines->line.data[size] = '\0';
        *out = (dsv4_line){lines->line.data, size, lines->newlines + 1, too_long};
    }
    return DSV4_OK;
}

dsv4_status dsv4_lines_rewind(dsv4_lines *lines, dsv4_error *err)
{
    if (lseek(lines->stream.descriptor, 0, SEEK_SET) != 0)
        return DSV4_FAIL(err, "cannot read %s again: %s", lines->name.text, strerror(errno));
    lines->stream.size = lines->used = lines->newlines = 0;
    lines->stream.ended = false;
    return check_unchanged(lines, err);
}

void dsv4_lines_close(dsv4_lines *lines)
{
    if (!lines)
        return;
    if (lines->source >= 0)
        close(lines->source);
    if (lines->spool >= 0)
        close(lines->spool);
    dsv4_buffer_free(&lines->line);
    free(lines);
}
