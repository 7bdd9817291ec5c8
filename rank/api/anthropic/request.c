#include "rank/api/anthropic/request.h"

#include <strings.h>

#include "base/util.h"
#include "io/json_build.h"
#include "io/text/json_fields.h"
#include "rank/api/translation.h"

typedef struct {
    dsv4_chat_body body;
    bool has_late_system; /* the dialect has, and so can declare a tool where it is loaded */
    json_t *tools;        /* that the reply may call, by name */
} reader;

/* ---- tools ---- */

static dsv4_status read_tool(reader *r, const json_t *tool, const json_t *only)
{
    dsv4_chat_body *b = &r->body;
    const json_t *type = dsv4_json_member(tool, "type");
    if (type && strncmp(dsv4_json_shown(type), "web_search", strlen("web_search")) == 0)
        return DSV4_OK;
    if (type && !dsv4_json_equals(type, "custom"))
        return DSV4_REFUSE(
            b->err, "its type is '%.80s', but only tools with an \"input_schema\" are supported",
            dsv4_json_shown(type));
    json_t *name;
    DSV4_TRY(dsv4_need_text(tool, "name", &name, b->err));
    if (only && !json_equal(only, name))
        return DSV4_OK;
    json_t *declared = json_pack("{s{sO, sO*, sO*}, sO*}", "function", "name", name, "description",
                                 dsv4_json_member(tool, "description"), "parameters",
                                 dsv4_json_member(tool, "input_schema"), "strict",
                                 dsv4_json_member(tool, "strict"));
    if (!r->has_late_system || only || !json_is_true(json_object_get(tool, "defer_loading")))
        dsv4_body_append(b, dsv4_array_at(b, b->chat, "tools"), json_incref(declared));
    dsv4_body_set(b, r->tools, json_string_value(name), declared);
    return DSV4_OK;
}

static dsv4_status read_tools(reader *r, const json_t *body)
{
    enum { AUTO, ANY, TOOL, NONE };
    static const char *const CHOICES[] = {"auto", "any", "tool", "none"};
    dsv4_chat_body *b = &r->body;
    const json_t *tools, *choice = dsv4_json_member(body, "tool_choice");
    DSV4_TRY(dsv4_field_array(body, "tools", &tools, b->err));
    int kind = AUTO;
    json_t *name = NULL;
    if ((choice && dsv4_field_choice(choice, "type", CHOICES, DSV4_COUNT(CHOICES), &kind, b->err) !=
                       DSV4_OK) ||
        (kind == TOOL && dsv4_need_text(choice, "name", &name, b->err) != DSV4_OK)) {
        dsv4_error_prefix(b->err, "tool_choice");
        return DSV4_BAD_INPUT;
    }
    /* A search that only Anthropic's servers could make is left out, and cannot be forced. */
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i), *type = dsv4_json_member(tool, "type");
        if (type && !dsv4_json_equals(type, "custom") &&
            json_equal(json_object_get(tool, "name"), name))
            name = NULL;
    }
    for (size_t i = 0; kind != NONE && i < json_array_size(tools); i++)
        DSV4_TRY(dsv4_at_index(read_tool(r, json_array_get(tools, i), name), "tools", i, b->err));

    const bool has_tools = json_object_size(r->tools) > 0;
    if (name && !has_tools)
        return DSV4_REFUSE(b->err, "\"tool_choice\" names '%.80s', which is none of the tools",
                           json_string_value(name));
    if (name && has_tools)
        dsv4_body_set(b, b->chat, "tool_choice", json_pack("{s{sO}}", "function", "name", name));
    else if (kind == NONE || (kind == ANY && has_tools))
        dsv4_body_set(b, b->chat, "tool_choice", json_string(CHOICES[kind]));
    if (json_is_true(json_object_get(choice, "disable_parallel_tool_use")))
        dsv4_body_set(b, b->chat, "parallel_tool_calls", json_false());
    return DSV4_OK;
}

/* Adds the tool of that name to those that a message declares. */
static void load_tool(reader *r, const json_t *name, json_t *loaded)
{
    json_t *tool = json_object_get(r->tools, dsv4_json_shown(name));
    if (tool && r->has_late_system)
        dsv4_body_append(&r->body, loaded, json_incref(tool));
}

/* ---- content ---- */

/* Appends the text of a block, or a placeholder. What the user `asks` now can be sent otherwise. */
static dsv4_status add_text(dsv4_chat_body *b, const json_t *block, bool asks, json_t *texts)
{
    json_t *type, *text;
    DSV4_TRY(dsv4_need_text(block, "type", &type, b->err));
    if (dsv4_has_type(block, "text") || dsv4_has_type(block, "tool_reference")) {
        DSV4_TRY(dsv4_need_text(block, dsv4_has_type(block, "text") ? "text" : "tool_name", &text,
                                b->err));
        dsv4_body_append(b, texts, json_incref(text));
        return DSV4_OK;
    }
    if (asks)
        return DSV4_REFUSE(b->err,
                           "its type is '%.80s'; dsv4 runs text only, not images, audio or files",
                           json_string_value(type));
    const json_t *media = json_object_get(json_object_get(block, "source"), "media_type");
    dsv4_body_append(
        b, texts,
        dsv4_has_type(block, "image") ? json_string("[Unsupported Image]")
        : dsv4_has_type(block, "document")
            ? json_sprintf("[Unsupported document type: %s]",
                           dsv4_json_is_text(media) ? json_string_value(media) : "unknown")
            : json_sprintf("[Unsupported %s]", json_string_value(type)));
    return DSV4_OK;
}

/* One message's, while it is read. */
typedef struct {
    json_t *texts, *loaded; /* arrays */
    json_t *reply;          /* an assistant's message */
    bool asks;
} parts;

typedef dsv4_status block_reader(reader *r, const json_t *block, parts *p);

static dsv4_status read_blocks(reader *r, json_t *content, const char *name, block_reader *read,
                               parts *p)
{
    if (dsv4_json_is_text(content)) {
        json_t *block = dsv4_text_part(content);
        const dsv4_status status = block ? read(r, block, p) : DSV4_NO_MEMORY(r->body.err);
        json_decref(block);
        return status;
    }
    if (!json_is_array(content))
        return DSV4_REFUSE(r->body.err, "\"%s\" must be a string or an array of blocks", name);
    for (size_t i = 0; i < json_array_size(content); i++)
        DSV4_TRY(dsv4_at_index(read(r, json_array_get(content, i), p), name, i, r->body.err));
    return DSV4_OK;
}

static json_t *take_texts(parts *p)
{
    json_t *joined = dsv4_join(p->texts, "\n\n");
    json_array_clear(p->texts);
    return joined;
}

static dsv4_status read_plain_block(reader *r, const json_t *block, parts *p)
{
    if (dsv4_has_type(block, "tool_addition")) {
        load_tool(r, json_object_get(json_object_get(block, "tool"), "name"), p->loaded);
        return DSV4_OK;
    }
    if (dsv4_has_type(block, "tool_reference"))
        load_tool(r, json_object_get(block, "tool_name"), p->loaded);
    return add_text(&r->body, block, false, p->texts);
}

static dsv4_status read_user_block(reader *r, const json_t *block, parts *p)
{
    dsv4_chat_body *b = &r->body;
    if (!dsv4_has_type(block, "tool_result")) {
        DSV4_TRY(add_text(b, block, p->asks, p->texts));
        dsv4_add_message(b, "user", take_texts(p));
        return DSV4_OK;
    }
    json_t *id, *content = dsv4_json_member(block, "content");
    DSV4_TRY(dsv4_need_text(block, "tool_use_id", &id, b->err));
    if (content)
        DSV4_TRY(read_blocks(r, content, "content", read_plain_block, p));
    dsv4_body_set(b, dsv4_add_message(b, "tool", take_texts(p)), "tool_call_id", json_incref(id));
    p->asks = false;
    return DSV4_OK;
}

static dsv4_status read_reply_block(reader *r, const json_t *block, parts *p)
{
    dsv4_chat_body *b = &r->body;
    json_t *text;
    if (dsv4_has_type(block, "thinking")) {
        DSV4_TRY(dsv4_need_text(block, "thinking", &text, b->err));
        dsv4_add_reasoning(b, p->reply, text);
    } else if (dsv4_has_type(block, "tool_use")) {
        DSV4_TRY(dsv4_need_text(block, "name", &text, b->err));
        json_t *input = dsv4_json_member(block, "input");
        dsv4_add_call(b, p->reply, dsv4_json_member(block, "id"), json_incref(text),
                      input ? json_incref(input) : json_object());
    } else if (!dsv4_has_type(block, "redacted_thinking") &&
               !dsv4_has_type(block, "server_tool_use") &&
               !dsv4_has_type(block, "web_search_tool_result")) {
        DSV4_TRY(add_text(b, block, false, p->texts));
        if (json_array_size(p->texts) == 1 && dsv4_json_equals(json_array_get(p->texts, 0), ""))
            json_array_clear(p->texts);
    }
    return DSV4_OK;
}

/* ---- messages ---- */

static void add_late_system(reader *r, parts *p, bool is_given)
{
    dsv4_chat_body *b = &r->body;
    json_t *text = take_texts(p);
    if (r->has_late_system && (is_given || json_array_size(p->loaded) > 0))
        dsv4_body_set(b, dsv4_add_message(b, "system", json_incref(text)), "tools",
                      json_copy(p->loaded));
    else if (json_string_length(text) > 0)
        dsv4_add_message(b, "user",
                         json_pack("s+%+", "<system-reminder>\n", json_string_value(text),
                                   json_string_length(text), "\n</system-reminder>"));
    b->failed |= !text;
    json_decref(text);
    json_array_clear(p->loaded);
}

static dsv4_status read_message(reader *r, const json_t *message, parts *p)
{
    enum { USER, ASSISTANT, SYSTEM };
    static const char *const ROLES[] = {"user", "assistant", "system"};
    static block_reader *const READERS[] = {read_user_block, read_reply_block, read_plain_block};
    dsv4_chat_body *b = &r->body;
    int role = USER;
    DSV4_TRY(dsv4_field_choice(message, "role", ROLES, DSV4_COUNT(ROLES), &role, b->err));
    if (role == ASSISTANT)
        p->reply = dsv4_add_message(b, "assistant", json_null());
    DSV4_TRY(read_blocks(r, json_object_get(message, "content"), "content", READERS[role], p));
    if (role == ASSISTANT)
        dsv4_body_set(b, p->reply, "content", take_texts(p));
    else
        add_late_system(r, p, role == SYSTEM);
    return DSV4_OK;
}

static dsv4_status read_conversation(reader *r, const json_t *body, parts *p)
{
    /* Claude Code's first block changes with every request, and would defeat the prefix cache. */
    static const char BILLING[] = "x-anthropic-billing-header";
    dsv4_chat_body *b = &r->body;
    json_t *system = dsv4_json_member(body, "system");
    if (system) {
        DSV4_TRY(read_blocks(r, system, "system", read_plain_block, p));
        const char *first = json_string_value(json_array_get(p->texts, 0));
        if (json_is_array(system) && first && strncasecmp(first, BILLING, strlen(BILLING)) == 0)
            json_array_remove(p->texts, 0);
        dsv4_add_message(b, "system", take_texts(p));
    }
    const json_t *messages = json_object_get(body, "messages");
    const size_t count = json_array_size(messages);
    if (count == 0)
        return DSV4_REFUSE(b->err, "\"messages\" must be an array that is not empty");
    for (size_t i = 0; i < count; i++) {
        p->asks = i + 1 == count;
        DSV4_TRY(
            dsv4_at_index(read_message(r, json_array_get(messages, i), p), "messages", i, b->err));
    }
    if (json_array_size(b->messages) == 0) /* all were empty system messages */
        dsv4_add_message(b, "system", json_string(""));
    dsv4_join_reasoning(b, "\n\n");
    return DSV4_OK;
}

/* ---- the rest ---- */

static dsv4_status read_options(dsv4_chat_body *b, const json_t *body)
{
    const json_t *config = dsv4_json_member(body, "output_config");
    const json_t *format = dsv4_json_member(config, "format");
    format = format ? format : dsv4_json_member(body, "output_format");
    if (config && !json_is_object(config))
        return DSV4_REFUSE(b->err, "\"output_config\" must be an object");
    if (format && (!dsv4_has_type(format, "json_schema") ||
                   !json_is_object(json_object_get(format, "schema"))))
        return DSV4_REFUSE(
            b->err, "an output format must be like {\"type\": \"json_schema\", \"schema\": {...}}");
    if (json_array_size(json_object_get(body, "mcp_servers")) > 0)
        return DSV4_REFUSE(b->err, "\"mcp_servers\" is not supported; let the client call them");
    dsv4_body_copy(b, format, "schema", "json_schema");
    dsv4_body_copy(b, config, "effort", "reasoning_effort");
    dsv4_body_copy(b, json_object_get(body, "thinking"), "budget_tokens", "reasoning_budget");
    dsv4_body_copy(b, body, "stop_sequences", "stop");
    return DSV4_OK;
}

dsv4_status dsv4_messages_translate(json_t *body, dsv4_translation context, json_t **chat,
                                    json_t **notes, dsv4_error *err)
{
    static const char *const OWN[] = {"messages",
                                      "system",
                                      "tools",
                                      "tool_choice",
                                      "stop_sequences",
                                      "output_config",
                                      "output_format",
                                      "mcp_servers",
                                      "context_management",
                                      "cache_control",
                                      NULL};
    (void)notes;
    reader r = {{err}, context.dialect->api->more_tools != NULL, json_object()};
    parts p = {json_array(), json_array()};
    dsv4_status status = dsv4_chat_body_start(&r.body, body, OWN);
    if (status == DSV4_OK)
        status = read_options(&r.body, body);
    if (status == DSV4_OK)
        status = read_tools(&r, body);
    if (status == DSV4_OK)
        status = read_conversation(&r, body, &p);
    json_decref(r.tools);
    json_decref(p.texts);
    json_decref(p.loaded);
    return dsv4_chat_body_finish(&r.body, status, chat);
}
