#include "io/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "io/store/durable.h"

typedef struct {
    const char *folder;
    int descriptor;
    size_t size, limit;
} spool;

dsv4_status dsv4_stream_fill(dsv4_stream *stream, dsv4_error *err)
{
    while (!stream->ended && stream->size < sizeof stream->bytes) {
        const ssize_t got = read(stream->descriptor, stream->bytes + stream->size,
                                 sizeof stream->bytes - stream->size);
        if (got < 0 && errno == EINTR)
            continue;
        if (got < 0)
            return DSV4_REFUSE(err, "cannot read %s: %s", stream->name, strerror(errno));
        stream->size += (size_t)got;
        stream->ended = got == 0;
    }
    return DSV4_OK;
}

bool dsv4_stream_is_utf16(const dsv4_stream *stream)
{
    return stream->size >= 2 &&
           (memcmp(stream->bytes, "\xff\xfe", 2) == 0 || memcmp(stream->bytes, "\xfe\xff", 2) == 0);
}

static dsv4_status write_failure(const spool *copy, const char *name, dsv4_error *err)
{
    return DSV4_FAIL(err,
                     "cannot copy %s to a temporary file in %s: %s; set TMPDIR to a folder with "
                     "room, or give a UTF-8 file by its path",
                     name, copy->folder, strerror(errno));
}

static dsv4_status add(spool *copy, const char *name, const char *bytes, size_t size,
                       dsv4_error *err)
{
    char limit[DSV4_AMOUNT_BYTES];
    if (size > copy->limit - copy->size)
        return DSV4_REFUSE(err, "%s has not ended after %s; save it to a file and give its path",
                           name, dsv4_bytes_text((double)copy->limit, limit));
    copy->size += size;
    return dsv4_write_all(copy->descriptor, bytes, size) ? DSV4_OK : write_failure(copy, name, err);
}

static dsv4_status copy_bytes(dsv4_stream *stream, spool *copy, dsv4_error *err)
{
    while (stream->size > 0) {
        DSV4_TRY(add(copy, stream->name, stream->bytes, stream->size, err));
        stream->size = 0;
        DSV4_TRY(dsv4_stream_fill(stream, err));
    }
    return DSV4_OK;
}

static dsv4_status copy_converted(dsv4_stream *stream, iconv_t converter, spool *copy,
                                  dsv4_error *err)
{
    char utf8[sizeof stream->bytes / 2 * 3];
    while (stream->size > 0) {
        char *from = stream->bytes, *to = utf8;
        size_t room = sizeof utf8;
        const bool stopped = iconv(converter, &from, &stream->size, &to, &room) == SIZE_MAX;
        /* EINVAL: the block ends inside a character, whose start is kept for the next. */
        if (stopped && (errno != EINVAL || stream->ended))
            return DSV4_REFUSE(err, "%s is damaged UTF-16; save it as UTF-8", stream->name);
        DSV4_TRY(add(copy, stream->name, utf8, sizeof utf8 - room, err));
        memmove(stream->bytes, from, stream->size);
        DSV4_TRY(dsv4_stream_fill(stream, err));
    }
    return DSV4_OK;
}

static dsv4_status copy_utf16(dsv4_stream *stream, spool *copy, dsv4_error *err)
{
    iconv_t converter = iconv_open("UTF-8", stream->bytes[0] == '\xff' ? "UTF-16LE" : "UTF-16BE");
    if ((intptr_t)converter == -1)
        return DSV4_REFUSE(err, "%s is UTF-16; save it as UTF-8", stream->name);
    stream->size -= 2;
    memmove(stream->bytes, stream->bytes + 2, stream->size);
    const dsv4_status status = copy_converted(stream, converter, copy, err);
    iconv_close(converter);
    return status;
}

dsv4_status dsv4_spool(dsv4_stream *stream, size_t limit, int *out, dsv4_error *err)
{
    *out = -1;
    const char *folder = getenv("TMPDIR");
    spool copy = {.folder = folder && folder[0] ? folder : "/tmp", .limit = limit};
    dsv4_path path;
    DSV4_TRY(dsv4_path_join(copy.folder, "dsv4-input-XXXXXX", &path, err));
    copy.descriptor = mkostemp(path.text, O_CLOEXEC);
    if (copy.descriptor < 0)
        return write_failure(&copy, stream->name, err);
    unlink(path.text);

    const dsv4_status status = dsv4_stream_is_utf16(stream) ? copy_utf16(stream, &copy, err)
                                                            : copy_bytes(stream, &copy, err);
    if (status == DSV4_OK)
        *out = copy.descriptor;
    else
        close(copy.descriptor);
    return status;
}
