/* vLLM's routes to the tokenizer, by which lm-evaluation-harness needs none of its own. */
#ifndef DSV4_RANK_API_VLLM_TOKENIZER_H
#define DSV4_RANK_API_VLLM_TOKENIZER_H

#include "rank/api/translator.h"

extern const dsv4_api dsv4_tokenize_api, dsv4_detokenize_api;

/* The answer of /tokenizer_info. NULL without memory. */
json_t *dsv4_tokenizer_info(const dsv4_api_config *config);

#endif
