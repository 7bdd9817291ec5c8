/* From the body of Anthropic's Messages API to the chat completion that DeepSeek's API makes of it.
 */
#ifndef DSV4_RANK_API_ANTHROPIC_REQUEST_H
#define DSV4_RANK_API_ANTHROPIC_REQUEST_H

#include "rank/api/translator.h"

/* A translator's `translate`. It has no notes. */
dsv4_status dsv4_messages_translate(json_t *body, dsv4_translation context, json_t **chat,
                                    json_t **notes, dsv4_error *err);

#endif
