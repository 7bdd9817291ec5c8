/* Messages for people. All go to stderr, a whole line in one write, so ranks never interleave.
 * Controls and newlines are escaped, so a message may quote any text. */
#ifndef DSV4_BASE_LOG_H
#define DSV4_BASE_LOG_H

#include "base/clock.h"
#include "base/error.h"

void dsv4_log(const char *format, ...) DSV4_PRINTF(1);

/* "4.1 MB", "166.9 GB". Returns `text`. */
enum { DSV4_AMOUNT_BYTES = 24 };
const char *dsv4_bytes_text(double bytes, char text[DSV4_AMOUNT_BYTES]);
/* The same, in text that lasts until the end of the enclosing block. */
#define DSV4_AMOUNT(bytes) dsv4_bytes_text((double)(bytes), (char[DSV4_AMOUNT_BYTES]){0})

#endif
