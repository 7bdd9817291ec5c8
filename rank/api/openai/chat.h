/* OpenAI's chat completions. */
#ifndef DSV4_RANK_API_OPENAI_CHAT_H
#define DSV4_RANK_API_OPENAI_CHAT_H

#include "rank/api/translator.h"

extern const dsv4_api dsv4_chat_api;

#endif
