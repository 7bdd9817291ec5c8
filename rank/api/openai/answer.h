/* What the answers of OpenAI's chat and text completions have in common. For a json_t, NULL means
 * that memory ran out. */
#ifndef DSV4_RANK_API_OPENAI_ANSWER_H
#define DSV4_RANK_API_OPENAI_ANSWER_H

#include "rank/api/translator.h"

/* Where they differ. */
typedef struct {
    const char *id_prefix, *object, *chunk_object;
    const char *said_key, *delta_key;
    json_t *(*said)(const dsv4_response *, const dsv4_choice *, const dsv4_parsed_reply *);
    /* The key of each array in a whole choice's "logprobs", and NULL after the last. */
    const char *(*logprob_key)(const dsv4_parsed_reply *, size_t array);
    /* Its item for the token at response->at; false if it has none. */
    bool (*logprob_item)(dsv4_response *, const dsv4_logprobs *, json_t **out);
    bool rates_each_choice; /* "prompt_logprobs" is in the choices, and not beside them */
} dsv4_openai_form;

/* A translator's `write_whole`. */
dsv4_status dsv4_openai_write_whole(const dsv4_openai_form *form, dsv4_response *response,
                                    dsv4_error *err);

/* Writes the chunk of an event. It takes over the choice's delta and log-probabilities. */
void dsv4_openai_write_chunk(const dsv4_openai_form *form, dsv4_response *response,
                             const dsv4_event *event, json_t *delta, json_t *logprobs);

/* A translator's functions of these names. */
void dsv4_openai_write_ping(dsv4_response *response);
json_t *dsv4_openai_describe_error(int status, const char *code, const dsv4_error *error);
void dsv4_openai_write_error(int status, const char *code, const dsv4_error *error,
                             dsv4_buffer *out);

const char *dsv4_openai_reason(dsv4_reason reason);

/* What every API adds to a choice: its seed, whether its reasoning was cut, and perhaps its ids. */
json_t *dsv4_describe_sample(const dsv4_choice *choice, dsv4_ending ending);

/* Appends the value, less its `first` and `last` bytes, with nothing in it that could end a line.
 * It takes the value over, and NULL fails the buffer. */
void dsv4_print_trimmed(json_t *value, size_t first, size_t last, dsv4_buffer *out);
/* Likewise, as a server-sent event. The second names that after the value's "type". */
void dsv4_print_event(json_t *value, dsv4_buffer *out);
void dsv4_print_named_event(json_t *value, dsv4_buffer *out);

/* A string of the message, in which bytes that are not UTF-8 have become '?'. */
json_t *dsv4_json_of_error(const dsv4_error *error);

#endif
