/* A parsed reply as OpenAI's message. NULL means that memory ran out. */
#ifndef DSV4_RANK_API_OPENAI_MESSAGE_JSON_H
#define DSV4_RANK_API_OPENAI_MESSAGE_JSON_H

#include "rank/api/parsed_reply.h"

/* The calls' ids are made from `id` and the index of the `choice`. */
json_t *dsv4_message_json(const dsv4_parsed_reply *reply, const char *id, size_t choice);

json_t *dsv4_call_json(dsv4_parsed_call call, const char *id, size_t choice);

/* `id` is the answer's. */
json_t *dsv4_call_id(const char *id, size_t choice, size_t index);

#endif
