/* The body of OpenAI's answer. It follows from the request and its tokens alone. */
#ifndef DSV4_RANK_REQUEST_RESPONSE_H
#define DSV4_RANK_REQUEST_RESPONSE_H

#include <time.h>

#include "rank/request/completion.h"
#include "rank/request/parsed_reply.h"

/* For the `count` completions of one request, whose choices are finished and are numbered through.
 * Its ids are made from `id`. The caller releases *out, which is NULL on failure. */
dsv4_status dsv4_response_body(const dsv4_completion *completions, size_t count, const char *id,
                               json_t **out, dsv4_error *err);

/* Writes that body a choice at a time. Set the first five, and zero the rest. */
typedef struct {
    const dsv4_completion *completions;
    size_t count;
    const char *id;
    time_t created;
    json_t *more_usage; /* borrowed keys, or NULL */

    size_t written, reasoning_tokens;
    bool is_finished;
} dsv4_response_writer;

dsv4_status dsv4_response_write(dsv4_response_writer *writer, dsv4_buffer *out, dsv4_error *err);

/* Appends it with nothing that could end a line, and takes it over. NULL fails the buffer. */
void dsv4_response_print(json_t *value, dsv4_buffer *out);

/* ---- its parts, for streams. NULL means that memory ran out. ---- */

/* Takes over `choices`. */
json_t *dsv4_response_frame(const dsv4_completion *completion, const char *id, bool is_chunk,
                            json_t *choices);
json_t *dsv4_response_usage(const dsv4_completion *completions, size_t count,
                            size_t reasoning_tokens);

/* A reply to parse a choice's tokens with, which the caller frees. */
dsv4_parsed_reply dsv4_response_parser(const dsv4_completion *completion);

/* A chat's "logprobs" for the tokens of `record`, which are the reply's from `first` on, and have
 * been assigned to their parts. */
json_t *dsv4_response_logprobs(const dsv4_parsed_reply *reply, size_t first,
                               const dsv4_reply_record *record);

/* finish_reason, seed and any token ids. */
json_t *dsv4_response_ending(const dsv4_choice *choice, const dsv4_parsed_reply *reply);

/* The prompt if it is echoed, and then `size` bytes of `text`. */
json_t *dsv4_response_echo(const dsv4_completion *completion, const char *text, size_t size);

/* A string of the message, in which bytes that are not UTF-8 have become '?'; NULL without memory.
 */
json_t *dsv4_json_of_error(const dsv4_error *error);

#endif
