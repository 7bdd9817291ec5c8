#include "base/buffer.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"

bool dsv4_buffer_reserve(dsv4_buffer *buffer, size_t extra)
{
    if (buffer->failed || extra > SIZE_MAX / 4 - buffer->size) {
        buffer->failed = true;
        return false;
    }
    const size_t needed = buffer->size + extra + 1;
    if (buffer->data && needed <= buffer->capacity)
        return true;
    const size_t capacity = dsv4_max(needed, 2 * buffer->capacity);
    char *data = realloc(buffer->data, capacity);
    if (!data) {
        buffer->failed = true;
        return false;
    }
    data[buffer->size] = '\0';
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

void dsv4_buffer_append(dsv4_buffer *buffer, const void *bytes, size_t size)
{
    if (!dsv4_buffer_reserve(buffer, size) || size == 0)
        return;
    memcpy(buffer->data + buffer->size, bytes, size);
    buffer->size += size;
    buffer->data[buffer->size] = '\0';
}

void dsv4_buffer_append_text(dsv4_buffer *buffer, const char *text)
{
    dsv4_buffer_append(buffer, text, strlen(text));
}

void dsv4_buffer_print(dsv4_buffer *buffer, const char *format, ...)
{
    for (size_t size = 64; dsv4_buffer_reserve(buffer, size);) {
        va_list args;
        va_start(args, format);
        const size_t needed =
            (size_t)vsnprintf(buffer->data + buffer->size, size + 1, format, args);
        va_end(args);
        if (needed <= size) {
            buffer->size += needed;
            return;
        }
        size = needed;
    }
}

void dsv4_buffer_free(dsv4_buffer *buffer)
{
    free(buffer->data);
    *buffer = (dsv4_buffer){0};
}
