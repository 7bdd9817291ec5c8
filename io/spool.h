/* Copies text that cannot be read twice as it is into a nameless file in $TMPDIR or /tmp. */
#ifndef DSV4_IO_SPOOL_H
#define DSV4_IO_SPOOL_H

#include "io/text_stream.h"

/* Copies a filled stream to its end, and converts it to UTF-8 if it is UTF-16. One that gives more
 * than `limit` bytes is refused as endless. The caller closes *out, which is -1 on failure. */
dsv4_status dsv4_spool(dsv4_stream *stream, size_t limit, int *out, dsv4_error *err);

#endif
