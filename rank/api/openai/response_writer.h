/* Writes the body of OpenAI's answer a piece at a time, since as JSON its log-probabilities can be
 * far larger than in memory. It follows from the request and its tokens alone. */
#ifndef DSV4_RANK_API_OPENAI_RESPONSE_WRITER_H
#define DSV4_RANK_API_OPENAI_RESPONSE_WRITER_H

#include <time.h>

#include "rank/api/openai/response.h"

/* Set the first five, which are borrowed, and zero the rest. The caller frees it. */
typedef struct {
    const dsv4_completion *completions; /* of one request; their choices are numbered through */
    size_t count;
    const char *id;
    time_t created;
    json_t *more_usage; /* keys to add, or NULL */

    bool is_finished;
    size_t reasoning_tokens;

    /* Where it is: in a choice, in one of the arrays of its "logprobs", and at a token. */
    size_t choice, array, token, text_offset;
    bool is_in_choice, has_item;
    dsv4_parsed_reply reply;
} dsv4_response_writer;

/* Appends text until `out` has some hundred kilobytes, or the body is finished. */
dsv4_status dsv4_response_write(dsv4_response_writer *writer, dsv4_buffer *out, dsv4_error *err);
void dsv4_response_writer_free(dsv4_response_writer *writer);

/* The whole body of one completion. The caller releases *out, which is NULL on failure. */
dsv4_status dsv4_response_body(const dsv4_completion *completion, const char *id, json_t **out,
                               dsv4_error *err);

/* Appends the value, less its `first` and `last` bytes, with nothing in it that could end a line.
 * It takes the value over, and NULL fails the buffer. */
void dsv4_print_trimmed(json_t *value, size_t first, size_t last, dsv4_buffer *out);

#endif
