/* From the body of OpenAI's Responses API to the chat completion that DeepSeek's API makes of it.
 */
#ifndef DSV4_RANK_API_RESPONSES_REQUEST_H
#define DSV4_RANK_API_RESPONSES_REQUEST_H

#include "rank/api/translator.h"

/* A translator's `translate`. Its notes are "echo", the fields that a response repeats; "calls", as
 * in dsv4_tool_names; and if the response is to be stored, "items", the conversation so far. */
dsv4_status dsv4_responses_translate(json_t *body, dsv4_translation context, json_t **chat,
                                     json_t **notes, dsv4_error *err);

#endif
