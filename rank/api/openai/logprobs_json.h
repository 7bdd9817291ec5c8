/* A token's log-probabilities, laid out as OpenAI's are. NULL means that memory ran out. */
#ifndef DSV4_RANK_API_OPENAI_LOGPROBS_JSON_H
#define DSV4_RANK_API_OPENAI_LOGPROBS_JSON_H

#include <jansson.h>

#include "io/text/tokenizer.h"
#include "rank/sample/logprobs.h"

/* Without a tokenizer, tokens have only ids. */
json_t *dsv4_chat_logprob(const dsv4_logprobs *row, const dsv4_tokenizer *tokenizer);

/* An item of vLLM's prompt_logprobs: the token and its alternatives by id, or null for a NAN. */
json_t *dsv4_prompt_logprob(const dsv4_logprobs *row, const dsv4_tokenizer *tokenizer);

/* A text completion has four arrays, and their keys end with NULL. *offset is where the token's
 * text starts; the last array moves it on. A NAN is null. Without a tokenizer, a token is spelt
 * "token_id:5". */
extern const char *const dsv4_text_logprob_keys[];
json_t *dsv4_text_logprob(const dsv4_logprobs *row, size_t array, const dsv4_tokenizer *tokenizer,
                          size_t *offset);

#endif
