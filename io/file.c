#include "io/file.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "io/text_forms.h"
#include "io/text_stream.h"

/* Far above any prompt or tokenizer; it stops `-f /dev/zero` from taking all memory. */
static const size_t MAX_TEXT_BYTES = (size_t)1 << 30;

bool dsv4_name_matches(const char *pattern, const char *name)
{
    return fnmatch(pattern, name, FNM_CASEFOLD) == 0;
}

static bool starts_with(const void *bytes, size_t size, const char *prefix)
{
    return size >= strlen(prefix) && memcmp(bytes, prefix, strlen(prefix)) == 0;
}

dsv4_status dsv4_path_join(const char *folder, const char *name, dsv4_path *out, dsv4_error *err)
{
    size_t length = strlen(folder);
    while (length > 0 && folder[length - 1] == '/')
        length--;
    if (snprintf(out->text, sizeof out->text, "%.*s/%s", (int)length, folder, name) >= PATH_MAX)
        return DSV4_REFUSE(err, "the path is too long: %s/%s", folder, name);
    return DSV4_OK;
}

dsv4_status dsv4_refuse_broken_link(const char *path, dsv4_error *err)
{
    dsv4_path target = {0};
    if (access(path, F_OK) == 0 || errno != ENOENT ||
        readlink(path, target.text, sizeof target.text - 1) < 0)
        return DSV4_OK;
    return DSV4_REFUSE(err, "%s is a link to %s, which is missing", path, target.text);
}

void dsv4_explain_unopened(const char *path, const char *if_missing, dsv4_error *err)
{
    const int cause = errno;
    if (dsv4_refuse_broken_link(path, err) != DSV4_OK)
        return;
    if (cause == ENOENT && if_missing)
        dsv4_error_set(err, "%s is missing; %s", path, if_missing);
    else
        dsv4_error_set(err, "cannot open %s: %s", path, strerror(cause));
}

dsv4_status dsv4_refuse_lfs_pointer(const char *path, const void *start, size_t size,
                                    dsv4_error *err)
{
    if (!starts_with(start, size, "version https://git-lfs"))
        return DSV4_OK;
    return DSV4_REFUSE(
        err, "%s is a Git LFS pointer, not the file itself; run `git lfs pull` in its folder",
        path);
}

typedef struct {
    dsv4_stream stream;
    dsv4_buffer *text;
} reading;

static dsv4_status append(void *context, const char *text, size_t size, dsv4_error *err)
{
    const reading *r = context;
    dsv4_buffer_append(r->text, text, size);
    if (r->text->size > MAX_TEXT_BYTES)
        return DSV4_REFUSE(err, "%s is larger than 1 GiB, the limit for text", r->stream.name);
    return r->text->failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

static dsv4_status read_all(reading *r, dsv4_error *err)
{
    dsv4_stream *stream = &r->stream;
    DSV4_TRY(append(r, "", 0, err));
    DSV4_TRY(dsv4_stream_fill(stream, err));
    if (memchr(stream->bytes, '\0', stream->size))
        DSV4_TRY(dsv4_refuse_other_forms(stream->name, stream->bytes, stream->size, err));
    return dsv4_stream_decode(stream, append, r, err);
}

dsv4_status dsv4_read_text(const char *path, dsv4_buffer *out, dsv4_error *err)
{
    const bool is_stdin = strcmp(path, "-") == 0;
    reading r = {{is_stdin ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC), path}, out};
    if (r.stream.descriptor < 0)
        return DSV4_REFUSE_UNOPENED(path, NULL, err);
    const dsv4_status status = read_all(&r, err);
    if (!is_stdin)
        close(r.stream.descriptor);
    if (status != DSV4_OK)
        dsv4_buffer_free(out);
    return status;
}

dsv4_status dsv4_read_json(const char *path, json_t **out, dsv4_error *err)
{
    *out = NULL;
    dsv4_buffer text = {0};
    DSV4_TRY(dsv4_read_text(path, &text, err));
    dsv4_status status = dsv4_refuse_lfs_pointer(path, text.data, text.size, err);
    if (status == DSV4_OK) {
        json_error_t fault;
        *out = json_loadb(text.data, text.size, JSON_ALLOW_NUL, &fault);
        if (!*out)
            status = DSV4_REFUSE(err, "%s is not valid JSON: line %d, column %d: %s", path,
                                 fault.line, fault.column, fault.text);
    }
    dsv4_buffer_free(&text);
    return status;
}

dsv4_status dsv4_flush_results(dsv4_error *err)
{
    if (fflush(stdout) != 0 || ferror(stdout))
        return DSV4_FAIL(err, "cannot write to standard output: %s", strerror(errno));
    return DSV4_OK;
}
