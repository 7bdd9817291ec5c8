/* Turns bytes into text, for every file that people write. */
#ifndef DSV4_IO_TEXT_STREAM_H
#define DSV4_IO_TEXT_STREAM_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

/* A stream, with the bytes that were read from it and are not yet used. */
typedef struct {
    int descriptor;
    const char *name; /* for messages */
    bool ended;
    size_t size;
    char bytes[1 << 16];
} dsv4_stream;

/* Reads until `bytes` is full or the stream ends. */
dsv4_status dsv4_stream_fill(dsv4_stream *stream, dsv4_error *err);

/* Whether its bytes start with a UTF-16 byte order mark. */
bool dsv4_stream_is_utf16(const dsv4_stream *stream);

typedef dsv4_status dsv4_text_sink(void *context, const char *text, size_t size, dsv4_error *err);

/* Hands on a filled stream to its end, as UTF-8 without a byte order mark. */
dsv4_status dsv4_stream_decode(dsv4_stream *stream, dsv4_text_sink *sink, void *context,
                               dsv4_error *err);

enum { DSV4_BOM_BYTES = 3 };

/* The length of the byte order mark that UTF-8 text starts with, or 0. */
size_t dsv4_bom_size(const char *text, size_t size);

#endif
