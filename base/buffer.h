/* A growing run of bytes. Zero-initialise it to start. */
#ifndef DSV4_BASE_BUFFER_H
#define DSV4_BASE_BUFFER_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

/* When memory runs out, `failed` is set and later appends do nothing, so a writer checks once. */
typedef struct {
    char *data; /* NULL until something is reserved or appended; then NUL-terminated */
    size_t size, capacity;
    bool failed;
} dsv4_buffer;

/* Makes room for `extra` more bytes. Returns false if the buffer has failed. */
bool dsv4_buffer_reserve(dsv4_buffer *buffer, size_t extra);
void dsv4_buffer_append(dsv4_buffer *buffer, const void *bytes, size_t size);
void dsv4_buffer_append_text(dsv4_buffer *buffer, const char *text);
void dsv4_buffer_print(dsv4_buffer *buffer, const char *format, ...) DSV4_PRINTF(2);
void dsv4_buffer_free(dsv4_buffer *buffer); /* leaves it empty and usable */

#endif
