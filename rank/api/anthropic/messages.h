/* Anthropic's Messages API, and its count of a request's tokens. */
#ifndef DSV4_RANK_API_ANTHROPIC_MESSAGES_H
#define DSV4_RANK_API_ANTHROPIC_MESSAGES_H

#include "rank/api/translator.h"

extern const dsv4_api dsv4_messages_api, dsv4_count_tokens_api;

#endif
