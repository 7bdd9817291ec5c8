#include "io/text/detokenizer.h"

#include <string.h>

#include "io/text/unicode.h"

static const char REPLACEMENT[] = "\ufffd";

static void push_byte(dsv4_detokenizer *stream, char byte, dsv4_buffer *out)
{
    stream->held[stream->held_size++] = (unsigned char)byte;
    /* A byte that spoils the character before it may itself start another. */
    while (stream->held_size > 0) {
        const dsv4_char c = dsv4_utf8_decode((const char *)stream->held, stream->held_size);
        if (c.code == DSV4_UTF8_UNFINISHED)
            return;
        if (c.code == DSV4_UTF8_INVALID)
            dsv4_buffer_append_text(out, REPLACEMENT);
        else
            dsv4_buffer_append(out, stream->held, c.size);
        stream->held_size -= c.size;
        memmove(stream->held, stream->held + c.size, stream->held_size);
    }
}

void dsv4_detokenizer_push(dsv4_detokenizer *stream, int32_t token, dsv4_buffer *out)
{
    size_t size;
    const char *bytes = dsv4_tokenizer_bytes(stream->tokenizer, token, &size);
    for (size_t i = 0; i < size; i++)
        push_byte(stream, bytes[i], out);
}

void dsv4_detokenizer_finish(dsv4_detokenizer *stream, dsv4_buffer *out)
{
    if (stream->held_size > 0)
        dsv4_buffer_append_text(out, REPLACEMENT);
    stream->held_size = 0;
}
