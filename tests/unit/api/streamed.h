/* The elements of `choices` in a stream's chunks, as a client would read them. */
#ifndef DSV4_TESTS_UNIT_API_STREAMED_H
#define DSV4_TESTS_UNIT_API_STREAMED_H

#include <stdlib.h>
#include <string.h>

#include "rank/api/api.h"

/* Streams the output, and appends what it gave to the array `elements`. False on any failure. */
static inline bool stream_output(dsv4_response *response, dsv4_output output, json_t *elements)
{
    size_t taken = 0;
    bool is_good = dsv4_response_stream(response, &output, 1, &taken, &(dsv4_error){0}) == DSV4_OK;
    const dsv4_buffer *text = &response->piece;
    for (size_t at = 0, size; is_good && at < text->size; at += size + strlen("\n\n")) {
        size = strcspn(text->data + at, "\n");
        const size_t head = strlen("data: ");
        json_t *chunk = json_loadb(text->data + at + head, size - head, JSON_ALLOW_NUL, NULL);
        is_good = json_array_extend(elements, json_object_get(chunk, "choices")) == 0;
        json_decref(chunk);
    }
    response->piece.size = 0;
    return is_good;
}

#endif
