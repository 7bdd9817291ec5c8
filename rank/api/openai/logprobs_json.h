/* A reply's log-probabilities, laid out as OpenAI's are. The record must have them, and NULL means
 * that memory ran out. */
#ifndef DSV4_RANK_API_OPENAI_LOGPROBS_JSON_H
#define DSV4_RANK_API_OPENAI_LOGPROBS_JSON_H

#include <jansson.h>

#include "io/text/reply_parser.h"
#include "io/text/tokenizer.h"
#include "rank/api/record.h"

/* An array for all of the tokens. Without a tokenizer, tokens have only ids. */
json_t *dsv4_chat_logprobs(const dsv4_reply_record *record, const dsv4_tokenizer *tokenizer);

/* Likewise for the tokens of one part. `parts` has a dsv4_reply_part for each of the record's. */
json_t *dsv4_part_logprobs(const dsv4_reply_record *record, const uint8_t *parts,
                           dsv4_reply_part part, const dsv4_tokenizer *tokenizer);

/* A text completion's object. *offset is where the record's text starts, and is moved past it. A
 * NAN is null. Without a tokenizer, a token is spelt "token_id:5". */
json_t *dsv4_text_logprobs(const dsv4_reply_record *record, const dsv4_tokenizer *tokenizer,
                           size_t *offset);

/* One of its arrays. Only the last moves *offset. */
enum { DSV4_TEXT_LOGPROB_ARRAYS = 4 };
extern const char *const dsv4_text_logprob_keys[DSV4_TEXT_LOGPROB_ARRAYS];
json_t *dsv4_text_logprob_array(const dsv4_reply_record *record, size_t array,
                                const dsv4_tokenizer *tokenizer, size_t *offset);

#endif
