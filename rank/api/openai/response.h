/* The parts of OpenAI's answer, whole or streamed. NULL means that memory ran out. */
#ifndef DSV4_RANK_API_OPENAI_RESPONSE_H
#define DSV4_RANK_API_OPENAI_RESPONSE_H

#include "rank/api/completion.h"
#include "rank/api/parsed_reply.h"

/* Takes over `choices`. */
json_t *dsv4_response_frame(const dsv4_completion *completion, const char *id, bool is_chunk,
                            json_t *choices);
json_t *dsv4_response_usage(const dsv4_completion *completions, size_t count,
                            size_t reasoning_tokens);

/* A reply to parse a choice's tokens with, which the caller frees. */
dsv4_parsed_reply dsv4_response_parser(const dsv4_completion *completion);

/* Of a finished choice. The caller frees `out` whether or not this succeeds. */
dsv4_status dsv4_response_parse(const dsv4_choice *choice, dsv4_parsed_reply *out, dsv4_error *err);

/* A chat's message, or else the text. */
json_t *dsv4_response_said(const dsv4_choice *choice, const dsv4_parsed_reply *reply,
                           const char *id, size_t index);

/* A chat's "logprobs" for the tokens of `record`, which are the reply's from `first` on, and have
 * been assigned to their parts. */
json_t *dsv4_response_logprobs(const dsv4_parsed_reply *reply, size_t first,
                               const dsv4_reply_record *record);

/* finish_reason, seed, and any reasoning_truncated and token ids. */
json_t *dsv4_response_ending(const dsv4_choice *choice, const dsv4_parsed_reply *reply);

/* The prompt if it is echoed, and then `size` bytes of `text`. */
json_t *dsv4_response_echo(const dsv4_completion *completion, const char *text, size_t size);

/* A string of the message, in which bytes that are not UTF-8 have become '?'; NULL without memory.
 */
json_t *dsv4_json_of_error(const dsv4_error *error);

#endif
