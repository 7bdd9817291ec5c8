/* A conversation, read from JSON and checked, for chat.h to render. */
#ifndef DSV4_IO_TEXT_CONVERSATION_H
#define DSV4_IO_TEXT_CONVERSATION_H

#include <jansson.h>
#include <stdbool.h>

#include "io/text/dialect.h"
#include "io/text/python_json.h"

typedef enum {
    DSV4_ROLE_SYSTEM,
    DSV4_ROLE_USER,
    DSV4_ROLE_ASSISTANT,
    DSV4_ROLE_TOOL,
    DSV4_ROLE_REMINDER,
    DSV4_ROLE_DEVELOPER, /* of DeepSeek's search agent; OpenAI's developer is DSV4_ROLE_SYSTEM */
} dsv4_role;

/* The conversation owns the JSON values. Each may be NULL. */
typedef struct {
    dsv4_role role;
    dsv4_task task;
    const json_t *content;         /* a string, or an array of {"type", "text"} */
    const json_t *tools;           /* system, developer: their functions, at least one */
    const json_t *response_format; /* system, developer */
    const json_t *reasoning;       /* assistant: a string */
    const json_t *calls;           /* assistant: [{"id", "name", "arguments": {...}}], not empty */
    const json_t *call_id;         /* tool */
    bool unfinished;               /* assistant: the model is to continue it */
    bool stays_if_empty;           /* a system message, which only the chat API would drop */
} dsv4_message;

typedef struct {
    const dsv4_dialect *dialect;
    dsv4_message *messages;
    size_t count;
    bool is_api;             /* it is OpenAI's layout, not the encoder's */
    bool omits_reply_header; /* the prompt ends with the last message */
    bool thinking;
    bool thinking_said; /* or else it is the default */
    dsv4_effort effort;
    bool keep_reasoning; /* of earlier turns, even without tools */
    json_t *offered;     /* the functions that the reply may call, as they were given; or NULL */
    bool must_call, makes_one_call;
    bool leaves_block_closed; /* the prompt does not show that it must call */
    json_t *owned;
} dsv4_conversation;

/* Reads the input of DeepSeek's encoder (an object with "thinking_mode"), an OpenAI request body,
 * or an array of OpenAI messages. Fields that do not shape the prompt are left to the caller.
 * out->dialect is `dialect`, or its first release if the source asks for that. Images are refused
 * in a user's new message, and in the encoder's input unless `allows_images` is set.
 * Takes a reference to `source`, and does not change it. On failure `out` is left empty. */
dsv4_status dsv4_conversation_read(json_t *source, const dsv4_dialect *dialect, bool allows_images,
                                   dsv4_conversation *out, dsv4_error *err);
void dsv4_conversation_free(dsv4_conversation *conversation);

/* Makes the string `content` that of the opening system message, adding one if need be.
 * Takes a reference. */
dsv4_status dsv4_conversation_set_system(dsv4_conversation *conversation, json_t *content,
                                         dsv4_error *err);

static inline bool dsv4_message_has_content(const dsv4_message *message)
{
    const json_t *content = message->content, *first = json_array_get(content, 0);
    if (json_array_size(content) == 1 && dsv4_json_equals(json_object_get(first, "type"), "text"))
        content = json_object_get(first, "text");
    return json_string_length(content) > 0 || json_array_size(content) > 0;
}

/* Whether an item of a message's content is one that the dialect has a token for. */
bool dsv4_is_image(const dsv4_dialect *dialect, const json_t *part);

#endif
