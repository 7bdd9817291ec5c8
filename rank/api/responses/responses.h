/* OpenAI's Responses API. */
#ifndef DSV4_RANK_API_RESPONSES_RESPONSES_H
#define DSV4_RANK_API_RESPONSES_RESPONSES_H

#include "rank/api/translator.h"

extern const dsv4_api dsv4_responses_api;

#endif
