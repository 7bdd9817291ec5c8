/* Reads JSONL a line at a time, in flat memory and as often as needed. Every error names the path.
 * Blank lines, white space around a line, CRLF, a UTF-8 byte order mark before any line and a
 * missing final newline change nothing. A line's bytes are not validated. */
#ifndef DSV4_IO_LINES_H
#define DSV4_IO_LINES_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

enum { DSV4_MAX_LINE_BYTES = 16 << 20 };
enum { DSV4_LONG_LINE_START_BYTES = 4096 };

typedef struct dsv4_lines dsv4_lines;

typedef struct {
    const char *text; /* NUL-terminated, and valid until the next call; NULL at the end */
    size_t size;
    size_t number; /* from 1, counting blank lines too */
    bool too_long; /* over the limit: `text` is only its start, and may end inside a character */
} dsv4_line;

/* "-" is standard input. That, pipes and UTF-16 with a byte order mark are first copied as in
 * io/spool.h. What is plainly not lines of text is refused. The caller closes *out, which is NULL
 * on failure. */
dsv4_status dsv4_lines_open(const char *path, dsv4_lines **out, dsv4_error *err);

/* These two fail once the file's size or modification time is not what it was at the open. */
dsv4_status dsv4_lines_next(dsv4_lines *lines, dsv4_line *out, dsv4_error *err);
dsv4_status dsv4_lines_rewind(dsv4_lines *lines, dsv4_error *err);

void dsv4_lines_close(dsv4_lines *lines); /* NULL is allowed */

#endif
