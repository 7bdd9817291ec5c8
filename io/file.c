#include "io/file.h"

#include <errno.h>
#include <fnmatch.h>
#include <iconv.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "io/text_forms.h"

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

static dsv4_status read_all(FILE *file, const char *path, dsv4_buffer *out, dsv4_error *err)
{
    char block[1 << 16];
    size_t size;
    do {
        size = fread(block, 1, sizeof block, file);
        if (ferror(file))
            return DSV4_REFUSE(err, "cannot read %s: %s", path, strerror(errno));
        dsv4_buffer_append(out, block, size);
        if (out->size > MAX_TEXT_BYTES)
            return DSV4_REFUSE(err, "%s is larger than 1 GiB, the limit for text", path);
    } while (size > 0 && !out->failed);
    return out->failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

static dsv4_status convert_utf16(const char *path, dsv4_buffer *text, dsv4_error *err)
{
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1)
        return DSV4_REFUSE(err, "%s is UTF-16; save it as UTF-8", path);

    dsv4_status status = DSV4_OK;
    dsv4_buffer utf8 = {0};
    size_t unread = text->size, room = 2 * text->size;
    if (dsv4_buffer_reserve(&utf8, room)) {
        char *from = text->data, *to = utf8.data;
        if (iconv(converter, &from, &unread, &to, &room) == SIZE_MAX)
            status = DSV4_REFUSE(err, "%s is damaged UTF-16; save it as UTF-8", path);
        *to = '\0';
        utf8.size = (size_t)(to - utf8.data);
    } else {
        status = DSV4_NO_MEMORY(err);
    }
    iconv_close(converter);
    dsv4_buffer_free(text);
    *text = utf8;
    return status;
}

static dsv4_status drop_byte_order_mark(const char *path, dsv4_buffer *text, dsv4_error *err)
{
    if (starts_with(text->data, text->size, "\xff\xfe") ||
        starts_with(text->data, text->size, "\xfe\xff"))
        return convert_utf16(path, text, err);
    if (starts_with(text->data, text->size, "\xef\xbb\xbf")) {
        text->size -= 3;
        memmove(text->data, text->data + 3, text->size + 1);
    }
    return DSV4_OK;
}

dsv4_status dsv4_read_text(const char *path, dsv4_buffer *out, dsv4_error *err)
{
    const bool is_stdin = strcmp(path, "-") == 0;
    FILE *file = is_stdin ? stdin : fopen(path, "rbe");
    if (!file)
        return DSV4_REFUSE_UNOPENED(path, NULL, err);
    dsv4_status status = read_all(file, path, out, err);
    if (!is_stdin)
        fclose(file);
    if (status == DSV4_OK && memchr(out->data, '\0', out->size))
        status = dsv4_refuse_other_forms(path, out->data, out->size, err);
    if (status == DSV4_OK)
        status = drop_byte_order_mark(path, out, err);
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
