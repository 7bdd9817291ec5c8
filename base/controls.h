/* Keeps text from commanding a terminal. The controls are C0 but for newline and tab, DEL and C1.
 * Bytes that are not UTF-8 are unsafe too, since some terminals read 0x80 to 0x9F as C1. */
#ifndef DSV4_BASE_CONTROLS_H
#define DSV4_BASE_CONTROLS_H

#include "base/buffer.h"

/* For a stream, which may be cut anywhere. Zero-initialise it to start. */
typedef struct {
    unsigned char held[4]; /* the start of an unfinished character */
    size_t held_size;
    size_t removed; /* controls and invalid bytes so far */
} dsv4_control_filter;

/* Appends the characters that `bytes` complete, but no controls, and U+FFFD for an invalid byte. */
void dsv4_filter_controls(dsv4_control_filter *filter, const char *bytes, size_t size,
                          dsv4_buffer *out);

/* Makes `text` one line, with "\n" for a newline and "\x1b" and the like for other unsafe bytes.
 * What does not fit in `capacity` is cut off. Returns `out`. A signal handler may call it. */
char *dsv4_escape_controls(const char *text, char *out, size_t capacity);

#endif
