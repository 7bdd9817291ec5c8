#include "io/text_stream.h"

#include <errno.h>
#include <iconv.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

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

size_t dsv4_bom_size(const char *text, size_t size)
{
    return size >= DSV4_BOM_BYTES && memcmp(text, "\ufeff", DSV4_BOM_BYTES) == 0 ? DSV4_BOM_BYTES
                                                                                 : 0;
}

static dsv4_status convert(dsv4_stream *stream, iconv_t converter, dsv4_text_sink *sink,
                           void *context, dsv4_error *err)
{
    char utf8[sizeof stream->bytes / 2 * 3];
    while (stream->size > 0) {
        char *from = stream->bytes, *to = utf8;
        size_t room = sizeof utf8;
        const bool stopped = iconv(converter, &from, &stream->size, &to, &room) == SIZE_MAX;
        /* EINVAL: the block ends inside a character, whose start is kept for the next. */
        if (stopped && (errno != EINVAL || stream->ended))
            return DSV4_REFUSE(err, "%s is damaged UTF-16; save it as UTF-8", stream->name);
        DSV4_TRY(sink(context, utf8, sizeof utf8 - room, err));
        memmove(stream->bytes, from, stream->size);
        DSV4_TRY(dsv4_stream_fill(stream, err));
    }
    return DSV4_OK;
}

dsv4_status dsv4_stream_decode(dsv4_stream *stream, dsv4_text_sink *sink, void *context,
                               dsv4_error *err)
{
    if (dsv4_stream_is_utf16(stream)) {
        iconv_t converter = iconv_open("UTF-8", "UTF-16");
        if ((intptr_t)converter == -1)
            return DSV4_REFUSE(err, "%s is UTF-16; save it as UTF-8", stream->name);
        const dsv4_status status = convert(stream, converter, sink, context, err);
        iconv_close(converter);
        return status;
    }
    for (size_t mark = dsv4_bom_size(stream->bytes, stream->size); stream->size > 0; mark = 0) {
        DSV4_TRY(sink(context, stream->bytes + mark, stream->size - mark, err));
        stream->size = 0;
        DSV4_TRY(dsv4_stream_fill(stream, err));
    }
    return DSV4_OK;
}
