/* What the bodies of OpenAI's chat and text completions have in common. */
#ifndef DSV4_RANK_API_OPENAI_BODY_H
#define DSV4_RANK_API_OPENAI_BODY_H

#include "rank/api/request.h"

/* As a translator's `read`, but for the prompts. */
dsv4_status dsv4_openai_read(const json_t *body, dsv4_request *request, dsv4_sampling_flags *flags,
                             dsv4_error *err);

#endif
