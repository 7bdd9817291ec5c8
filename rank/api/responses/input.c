#include "rank/api/responses/input.h"

#include <string.h>

#include "base/options.h"
#include "base/util.h"
#include "io/json_build.h"
#include "io/text/api_messages.h"
#include "io/text/json_fields.h"

typedef struct {
    dsv4_tool_names *tools;
    dsv4_chat_body *body;
    json_t *caller; /* the assistant's message whose calls have not all been answered; or NULL */
    size_t answers; /* that it has had */
    json_t *loaded; /* an array: the system messages that are to follow the last of them */
} reader;

/* ---- content ---- */

/* What the user `asks` now can be sent otherwise. Anything else gets a placeholder, and is
 * cut down to its type, so that no image is stored with each later turn. */
static dsv4_status add_part(dsv4_chat_body *b, json_t *part, bool asks, json_t *texts)
{
    json_t *type, *text;
    DSV4_TRY(dsv4_need_text(part, "type", &type, b->err));
    if (dsv4_has_type(part, "input_text") || dsv4_has_type(part, "output_text") ||
        dsv4_has_type(part, "text") || dsv4_has_type(part, "refusal")) {
        DSV4_TRY(dsv4_need_text(part, dsv4_has_type(part, "refusal") ? "refusal" : "text", &text,
                                b->err));
        dsv4_body_append(b, texts, json_incref(text));
        return DSV4_OK;
    }
    if (asks)
        return DSV4_REFUSE(b->err,
                           "its type is '%.80s'; dsv4 runs text only, not images, audio or files",
                           json_string_value(type));
    dsv4_body_append(b, texts,
                     json_sprintf("[Unsupported %s]", dsv4_has_type(part, "input_image") ? "Image"
                                                      : dsv4_has_type(part, "input_file")
                                                          ? "Document"
                                                          : json_string_value(type)));
    json_incref(type);
    json_object_clear(part);
    dsv4_body_set(b, part, "type", type);
    return DSV4_OK;
}

/* The caller releases *out, which is NULL on failure. */
static dsv4_status read_text(dsv4_chat_body *b, const json_t *item, const char *key, bool asks,
                             json_t **out)
{
    json_t *content = dsv4_json_member(item, key);
    *out = dsv4_json_is_text(content) ? json_incref(content) : NULL;
    if (*out)
        return DSV4_OK;
    if (content && !json_is_array(content))
        return DSV4_REFUSE(b->err, "\"%s\" must be a string or an array of parts", key);
    json_t *texts = json_array();
    dsv4_status status = DSV4_OK;
    for (size_t i = 0; status == DSV4_OK && i < json_array_size(content); i++)
        status =
            dsv4_at_index(add_part(b, json_array_get(content, i), asks, texts), key, i, b->err);
    *out = status == DSV4_OK ? dsv4_join(texts, "\n\n") : NULL;
    json_decref(texts);
    return status;
}

/* ---- an assistant's items, which join into one message ---- */

static json_t *last_message(const reader *r)
{
    return json_array_get(r->body->messages, json_array_size(r->body->messages) - 1);
}

static bool has_role(const json_t *message, const char *role)
{
    return dsv4_json_equals(json_object_get(message, "role"), role);
}

/* The last message if that is an assistant's, and otherwise a new one. */
static json_t *reply(const reader *r, bool must_be_empty)
{
    json_t *last = last_message(r);
    if (has_role(last, "assistant") &&
        !(must_be_empty && json_array_size(json_object_get(last, "content")) > 0))
        return last;
    return dsv4_add_message(r->body, "assistant", json_array());
}

static dsv4_status read_reasoning(const reader *r, const json_t *item)
{
    const json_t *parts = json_object_get(item, "content");
    for (size_t i = 0; i < json_array_size(parts); i++) {
        json_t *text;
        DSV4_TRY(
            dsv4_at_index(dsv4_need_text(json_array_get(parts, i), "text", &text, r->body->err),
                          "content", i, r->body->err));
        if (json_array_size(parts) > 1 || json_string_length(text) > 0)
            dsv4_add_reasoning(r->body, reply(r, true), text);
    }
    return DSV4_OK;
}

static dsv4_status read_call(reader *r, const json_t *item)
{
    dsv4_chat_body *b = r->body;
    json_t *id, *name, *arguments = dsv4_json_member(item, "arguments");
    DSV4_TRY(dsv4_need_text(item, "call_id", &id, b->err));
    if (dsv4_has_type(item, "tool_search_call")) {
        name = json_string("tool_search");
    } else {
        DSV4_TRY(dsv4_need_text(item, "name", &name, b->err));
        name = dsv4_function_name(r->tools, json_object_get(item, "namespace"), name);
    }
    if (dsv4_has_type(item, "custom_tool_call"))
        arguments = json_pack("{sO?}", "input", json_object_get(item, "input"));
    else
        arguments = arguments ? json_incref(arguments) : json_object();
    if (!r->caller) {
        r->caller = reply(r, false);
        r->answers = 0;
    }
    dsv4_add_call(b, r->caller, id, name, arguments);
    return DSV4_OK;
}

/* ---- the other items ---- */

static void end_calls(reader *r)
{
    json_t *calls = json_object_get(r->caller, "tool_calls");
    r->body->failed |= calls && !dsv4_sort_calls(calls);
    r->body->failed |= json_array_extend(r->body->messages, r->loaded) != 0;
    json_array_clear(r->loaded);
    r->caller = NULL;
}

static dsv4_status read_output(reader *r, const json_t *item)
{
    dsv4_chat_body *b = r->body;
    json_t *text, *id = dsv4_json_member(item, "call_id");
    if (dsv4_has_type(item, "tool_search_output")) {
        const json_t *found = json_object_get(item, "tools");
        json_t *tools = json_array();
        dsv4_body_append(b, r->loaded, json_pack("{ss, sO}", "role", "system", "tools", tools));
        const dsv4_status status = dsv4_declare_tools(r->tools, found, tools);
        json_decref(tools);
        DSV4_TRY(status);
        text = dsv4_describe_found_tools(found);
    } else {
        DSV4_TRY(read_text(b, item, "output", false, &text));
    }
    dsv4_body_set(b, dsv4_add_message(b, "tool", text), "tool_call_id",
                  id ? json_incref(id) : json_null());
    if (++r->answers >= json_array_size(json_object_get(r->caller, "tool_calls")))
        end_calls(r);
    return DSV4_OK;
}

static dsv4_status read_message(reader *r, const json_t *item, bool is_last)
{
    enum { USER, ASSISTANT, SYSTEM, DEVELOPER };
    static const char *const ROLES[] = {"user", "assistant", "system", "developer"};
    dsv4_chat_body *b = r->body;
    int role = USER;
    json_t *text;
    DSV4_TRY(dsv4_field_choice(item, "role", ROLES, DSV4_COUNT(ROLES), &role, b->err));
    if (json_array_size(json_object_get(item, "tool_calls")) > 0)
        return DSV4_REFUSE(
            b->err,
            "\"tool_calls\" belongs to chat completions; send items of the type function_call");
    const bool asks = is_last && role == USER && !has_role(last_message(r), "tool");
    DSV4_TRY(read_text(b, item, "content", asks, &text));
    if (role == DEVELOPER) /* V4 would move a system message to the start */
        role = r->tools->dialect->system_token ? SYSTEM : USER;
    if (role != ASSISTANT) {
        end_calls(r);
        dsv4_add_message(b, ROLES[role], text);
        return DSV4_OK;
    }
    json_t *parts = json_object_get(reply(r, false), "content");
    if (!text || json_string_length(text) > 0)
        dsv4_body_append(b, parts, dsv4_text_part(text));
    json_decref(text);
    return DSV4_OK;
}

/* Items of other types are about tools that OpenAI runs, or are opaque. */
static dsv4_status read_item(reader *r, const json_t *item, bool is_last)
{
    const bool searches = dsv4_loads_tools(r->tools->dialect);
    if (!json_is_object(item))
        return DSV4_REFUSE(r->body->err, "it must be an object");
    if (dsv4_has_type(item, "message") || !dsv4_json_member(item, "type"))
        return read_message(r, item, is_last);
    if (dsv4_has_type(item, "reasoning"))
        return read_reasoning(r, item);
    if (dsv4_has_type(item, "function_call") || dsv4_has_type(item, "custom_tool_call") ||
        (searches && dsv4_has_type(item, "tool_search_call")))
        return read_call(r, item);
    if (dsv4_has_type(item, "function_call_output") ||
        dsv4_has_type(item, "custom_tool_call_output") ||
        (searches && dsv4_has_type(item, "tool_search_output")))
        return read_output(r, item);
    const char *type = dsv4_json_shown(json_object_get(item, "type"));
    if (strncmp(type, "input_", strlen("input_")) == 0 || dsv4_has_type(item, "text") ||
        dsv4_has_type(item, "output_text") || dsv4_has_type(item, "image_url"))
        return DSV4_REFUSE(r->body->err,
                           "'%.80s' is a type of content; put it in the \"content\" of a message",
                           type);
    if (dsv4_resembles(type, "message") || dsv4_resembles(type, "function_call") ||
        dsv4_resembles(type, "function_call_output"))
        return DSV4_REFUSE(r->body->err, "its type '%.80s' seems to be misspelt", type);
    return DSV4_OK;
}

dsv4_status dsv4_read_input_items(dsv4_tool_names *tools, const json_t *items, size_t earlier)
{
    reader r = {tools, tools->body, .loaded = json_array()};
    const size_t count = json_array_size(items);
    for (size_t i = 0; i < count && dsv4_loads_tools(tools->dialect); i++)
        if (dsv4_has_type(json_array_get(items, i), "tool_search_output"))
            dsv4_reserve_tool_names(tools, json_object_get(json_array_get(items, i), "tools"));
    dsv4_status status = DSV4_OK;
    for (size_t i = 0; status == DSV4_OK && i < count; i++)
        status = dsv4_at_index(read_item(&r, json_array_get(items, i), i + 1 == count), "input",
                               i - dsv4_min(i, earlier), r.body->err);
    end_calls(&r);
    json_decref(r.loaded);
    dsv4_join_reasoning(r.body, "\n");
    return status;
}
