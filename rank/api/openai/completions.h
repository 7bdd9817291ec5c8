/* OpenAI's text completions. */
#ifndef DSV4_RANK_API_OPENAI_COMPLETIONS_H
#define DSV4_RANK_API_OPENAI_COMPLETIONS_H

#include "rank/api/translator.h"

extern const dsv4_api dsv4_completions_api;

#endif
