/* What the translators to a chat completion have in common. For a json_t, NULL means that memory
 * ran out, and a function that is given one to add takes it over. */
#ifndef DSV4_RANK_API_TRANSLATION_H
#define DSV4_RANK_API_TRANSLATION_H

#include "rank/api/translator.h"

/* Set `err`, and zero the rest. */
typedef struct {
    dsv4_error *err;
    json_t *chat, *messages; /* the second is within the first */
    bool failed;             /* memory has run out */
} dsv4_chat_body;

/* Starts with the body's fields, but for the API's `own`, which end with NULL. The others mean what
 * they do in a chat completion. */
dsv4_status dsv4_chat_body_start(dsv4_chat_body *b, const json_t *body, const char *const *own);

/* Hands the body over, and returns `status` unless memory has run out. */
dsv4_status dsv4_chat_body_finish(dsv4_chat_body *b, dsv4_status status, json_t **out);

void dsv4_body_set(dsv4_chat_body *b, json_t *object, const char *key, json_t *value);
void dsv4_body_append(dsv4_chat_body *b, json_t *array, json_t *value);

/* Copies a member of `from`, if it has it, to a field of the chat. */
void dsv4_body_copy(dsv4_chat_body *b, const json_t *from, const char *key, const char *field);

/* These two give what they have added, which is borrowed. */
json_t *dsv4_add_message(dsv4_chat_body *b, const char *role, json_t *content);
json_t *dsv4_array_at(dsv4_chat_body *b, json_t *object, const char *key);

/* A part of a message's content. */
json_t *dsv4_text_part(const json_t *text);

/* Adds to the assistant's message a piece of its reasoning, or a call. */
void dsv4_add_reasoning(dsv4_chat_body *b, json_t *message, const json_t *text);
void dsv4_add_call(dsv4_chat_body *b, json_t *message, json_t *id, json_t *name, json_t *arguments);

/* Joins each message's pieces of reasoning. */
void dsv4_join_reasoning(dsv4_chat_body *b, const char *separator);

/* Of an array of strings. */
json_t *dsv4_join(const json_t *strings, const char *separator);

bool dsv4_has_type(const json_t *object, const char *type);

/* The member must be a string. */
dsv4_status dsv4_need_text(const json_t *object, const char *key, json_t **out, dsv4_error *err);

/* Passes `status` on, and says in which item of an array a failure lies. */
dsv4_status dsv4_at_index(dsv4_status status, const char *array, size_t index, dsv4_error *err);

/* A translator's `read`, for an API whose answer has one choice and no log-probabilities. Its
 * length is lowered to what fits, since agents ask for the same in every turn. */
dsv4_status dsv4_read_translated(json_t *chat, dsv4_request *request, dsv4_sampling_flags *flags,
                                 dsv4_error *err);

/* A translator's `write_whole`, if its `write_event` also serves a request that does not stream. */
dsv4_status dsv4_write_by_events(dsv4_response *response, dsv4_error *err);

#endif
