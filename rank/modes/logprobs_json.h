/* A reply's log-probabilities, laid out as OpenAI's are. */
#ifndef DSV4_RANK_MODES_LOGPROBS_JSON_H
#define DSV4_RANK_MODES_LOGPROBS_JSON_H

#include <jansson.h>

#include "io/text/tokenizer.h"
#include "rank/decode/reply.h"

/* Adds "logprobs" to `object` if the reply has them, and returns it. If memory runs out, or has
 * (NULL), it releases the object and returns NULL. Without a tokenizer, tokens have only ids. */
json_t *dsv4_with_logprobs(json_t *object, const dsv4_reply *reply,
                           const dsv4_tokenizer *tokenizer);

#endif
