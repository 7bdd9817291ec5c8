/* Copies text that cannot be read twice as it is into a nameless file in $TMPDIR or /tmp. */
#ifndef DSV4_IO_SPOOL_H
#define DSV4_IO_SPOOL_H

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

/* Copies a filled stream to its end, and converts it to UTF-8 if it is UTF-16. One that gives more
 * than `limit` bytes is refused as endless. The caller closes *out, which is -1 on failure. */
dsv4_status dsv4_spool(dsv4_stream *stream, size_t limit, int *out, dsv4_error *err);

#endif
