/* A conversation, read from JSON and checked, for chat.h to render. */
#ifndef DSV4_IO_TEXT_CONVERSATION_H
#define DSV4_IO_TEXT_CONVERSATION_H

#include <jansson.h>
#include <stdbool.h>

#include "base/error.h"

typedef enum {
    DSV4_ROLE_SYSTEM,
    DSV4_ROLE_USER,
    DSV4_ROLE_ASSISTANT,
    DSV4_ROLE_TOOL,
    DSV4_ROLE_REMINDER,
    DSV4_ROLE_DEVELOPER, /* of DeepSeek's search agent; OpenAI's developer is DSV4_ROLE_SYSTEM */
} dsv4_role;

/* Side jobs that the models were trained to do in place of a reply. */
typedef enum {
    DSV4_TASK_NONE,
    DSV4_TASK_ACTION,
    DSV4_TASK_QUERY,
    DSV4_TASK_AUTHORITY,
    DSV4_TASK_DOMAIN,
    DSV4_TASK_TITLE,
    DSV4_TASK_READ_URL,
    DSV4_TASK_COUNT,
} dsv4_task;

typedef enum {
    DSV4_EFFORT_DEFAULT,
    DSV4_EFFORT_LOW,
    DSV4_EFFORT_HIGH,
    DSV4_EFFORT_MAX,
    DSV4_EFFORT_NONE, /* the API's way to turn thinking off; never that of a conversation */
} dsv4_effort;

extern const char *const dsv4_effort_names[DSV4_EFFORT_MAX + 1]; /* NULL for the default */

/* The conversation owns the JSON values. Each may be NULL. */
typedef struct {
    dsv4_role role;
    dsv4_task task;
    const json_t *content;         /* a string, or an array of {"type", "text"} */
    const json_t *tools;           /* system, developer: [{"function": {...}}], not empty */
    const json_t *response_format; /* system, developer */
    const json_t *reasoning;       /* assistant: a string */
    const json_t *calls;           /* assistant: [{"id", "name", "arguments": {...}}], not empty */
    const json_t *call_id;         /* tool */
    bool unfinished;               /* assistant: the model is to continue it */
} dsv4_message;

typedef struct {
    dsv4_message *messages;
    size_t count;
    bool thinking;
    bool thinking_said; /* or else it is the default */
    dsv4_effort effort;
    bool keep_reasoning; /* of earlier turns, even without tools */
    bool first_release;  /* it asks for the v4-preview dialect */
    json_t *owned;
} dsv4_conversation;

/* Reads the input of DeepSeek's encoder (an object with "thinking_mode"), an OpenAI request body,
 * or an array of OpenAI messages. Fields that do not shape the prompt are left to the caller.
 * Takes a reference to `source`, and does not change it. On failure `out` is left empty. */
dsv4_status dsv4_conversation_read(json_t *source, dsv4_conversation *out, dsv4_error *err);
void dsv4_conversation_free(dsv4_conversation *conversation);

/* Makes the string `content` that of the opening system message, adding one if need be.
 * Takes a reference. */
dsv4_status dsv4_conversation_set_system(dsv4_conversation *conversation, json_t *content,
                                         dsv4_error *err);

/* Reads an effort by any of the API's names. */
dsv4_status dsv4_effort_parse(const char *name, dsv4_effort *out, dsv4_error *err);

#endif
