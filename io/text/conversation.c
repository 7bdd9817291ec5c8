#include "io/text/conversation.h"

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "io/json_build.h"
#include "io/text/api_messages.h"
#include "io/text/call_arguments.h"
#include "io/text/conversation_options.h"
#include "io/text/json_fields.h"
#include "io/text/namespaces.h"
#include "io/text/tool_schema.h"

static const char *const ROLES[] = {
    [DSV4_ROLE_SYSTEM] = "system",
    [DSV4_ROLE_USER] = "user",
    [DSV4_ROLE_ASSISTANT] = "assistant",
    [DSV4_ROLE_TOOL] = "tool",
    [DSV4_ROLE_REMINDER] = "latest_reminder",
    [DSV4_ROLE_DEVELOPER] = "developer",
};
static const char *const TASKS[] = {
    [DSV4_TASK_ACTION] = "action", [DSV4_TASK_QUERY] = "query", [DSV4_TASK_AUTHORITY] = "authority",
    [DSV4_TASK_DOMAIN] = "domain", [DSV4_TASK_TITLE] = "title", [DSV4_TASK_READ_URL] = "read_url",
};
static const char TEXT_ONLY[] = "dsv4 runs text only, not images, audio or files";

typedef struct {
    dsv4_conversation *out;
    bool allows_images;
    dsv4_error *err;
} reader;

/* Passes `status` on, and says in which item of an array a failure lies. */
static dsv4_status in_item(dsv4_status status, const char *array, size_t index, dsv4_error *err)
{
    if (status != DSV4_OK)
        dsv4_error_prefix(err, "%s[%zu]", array, index);
    return status;
}

/* Gives `value` to the conversation. NULL stands for a lack of memory. */
static dsv4_status keep(const reader *r, json_t *value)
{
    return json_array_append_new(r->out->owned, value) == 0 ? DSV4_OK : DSV4_NO_MEMORY(r->err);
}

bool dsv4_is_image(const dsv4_dialect *dialect, const json_t *part)
{
    const json_t *type = json_object_get(part, "type");
    return dialect->image_token &&
           (dsv4_json_equals(type, "image") || dsv4_json_equals(type, "image_url"));
}

/* The encoder does not let this control token stay text. `text` may be NULL. */
static dsv4_status refuse_image_token(const dsv4_conversation *conversation, const json_t *text,
                                      dsv4_error *err)
{
    const char *token = conversation->dialect->image_token;
    if (!conversation->is_api && token && text &&
        memmem(json_string_value(text), json_string_length(text), token, strlen(token)))
        return DSV4_REFUSE(err, "its text holds the image token %s; %s", token, TEXT_ONLY);
    return DSV4_OK;
}

/* What a user has just sent can be sent again otherwise. To refuse anything earlier, or what
 * comes with a tool's result, would end the conversation for good. */
static bool is_new_question(const dsv4_conversation *conversation, const dsv4_message *message)
{
    return message->role == DSV4_ROLE_USER &&
           message == &conversation->messages[conversation->count - 1] &&
           (conversation->count == 1 || message[-1].role != DSV4_ROLE_TOOL);
}

static dsv4_status check_part(const reader *r, const dsv4_message *message, size_t index)
{
    const json_t *part = json_array_get(message->content, index);
    const json_t *type = json_object_get(part, "type"), *text = json_object_get(part, "text");
    if (!dsv4_json_is_text(type))
        return DSV4_REFUSE(r->err, "content[%zu] needs a \"type\"", index);
    if (dsv4_json_equals(type, "text")) {
        if (!dsv4_json_is_text(text))
            return DSV4_REFUSE(r->err, "content[%zu] needs a string \"text\"", index);
        return refuse_image_token(r->out, text, r->err);
    }
    if (r->out->is_api ? is_new_question(r->out, message)
                       : !r->allows_images && dsv4_is_image(r->out->dialect, part))
        return DSV4_REFUSE(r->err, "content[%zu] has the type '%.80s'; %s", index,
                           dsv4_json_shown(type), TEXT_ONLY);
    return DSV4_OK;
}

static dsv4_status read_content(const reader *r, const json_t *source, dsv4_message *message)
{
    const json_t *content = message->content = dsv4_json_member(source, "content");
    const dsv4_role role = message->role;
    if (!content) {
        if (role == DSV4_ROLE_SYSTEM || role == DSV4_ROLE_ASSISTANT ||
            (r->out->is_api && role == DSV4_ROLE_TOOL))
            return DSV4_OK;
        return DSV4_REFUSE(r->err, "a %s message needs \"content\"", ROLES[role]);
    }
    if (role == DSV4_ROLE_DEVELOPER && dsv4_json_equals(content, ""))
        return DSV4_REFUSE(r->err, "a developer message must not be empty");
    if (dsv4_json_is_text(content))
        return refuse_image_token(r->out, content, r->err);
    if (!r->out->is_api && role != DSV4_ROLE_TOOL && !r->out->dialect->has_parts_in_any_role)
        return DSV4_REFUSE(r->err, "\"content\" must be a string");
    if (!json_is_array(content))
        return DSV4_REFUSE(r->err, "\"content\" must be a string or an array of parts");
    for (size_t i = 0; i < json_array_size(content); i++)
        DSV4_TRY(check_part(r, message, i));
    return DSV4_OK;
}

static dsv4_status read_tools(const reader *r, const json_t *source, dsv4_message *message)
{
    const json_t *given;
    DSV4_TRY(dsv4_field_array(source, "tools", &given, r->err));
    if (!given)
        return DSV4_OK;
    json_t *functions = json_array();
    DSV4_TRY(keep(r, functions));
    message->tools = functions;
    if (!r->out->offered)
        DSV4_TRY(keep(r, r->out->offered = json_array()));

    for (size_t i = 0; i < json_array_size(given); i++) {
        const json_t *tool = json_array_get(given, i);
        json_t *function = json_object_get(tool, "function");
        if (!json_is_object(function))
            return DSV4_REFUSE(r->err, "tools[%zu] needs a \"function\" object", i);
        if (r->out->dialect->markup->has_namespaces)
            DSV4_TRY(in_item(dsv4_qualify_tool(tool, &function, r->err), "tools", i, r->err));
        else
            json_incref(function);
        json_t *shown = r->out->is_api ? dsv4_tool_schema(function) : json_incref(function);
        /* Beside the function, "strict" only constrains it. */
        if (json_is_true(json_object_get(tool, "strict"))) {
            json_t *copy = dsv4_with_key(json_copy(function), "strict", json_true());
            json_decref(function);
            function = copy;
        }
        const bool is_offered = json_array_append_new(r->out->offered, function) == 0;
        if (json_array_append_new(functions, shown) != 0 || !is_offered)
            return DSV4_NO_MEMORY(r->err);
    }
    return DSV4_OK;
}

/* Reads "tools" and "response_format" from a message or from the request. */
static dsv4_status read_extras(const reader *r, const json_t *source, dsv4_message *message)
{
    DSV4_TRY(read_tools(r, source, message));
    const json_t *format = dsv4_json_member(source, "response_format");
    if (format && !json_is_object(format))
        return DSV4_REFUSE(r->err, "\"response_format\" must be an object");
    const bool plain = r->out->is_api && dsv4_json_equals(json_object_get(format, "type"), "text");
    message->response_format = json_object_size(format) > 0 && !plain ? format : NULL;
    return DSV4_OK;
}

/* The conversation owns *out. A request may repeat any name that the model wrote. */
static dsv4_status read_call_name(const reader *r, const json_t *call, json_t **out)
{
    const json_t *function = json_object_get(call, "function");
    const bool has_namespace =
        dsv4_json_member(call, "namespace") || dsv4_json_member(function, "namespace");
    if (!r->out->dialect->markup->has_namespaces || (r->out->is_api && !has_namespace))
        return DSV4_OK;
    DSV4_TRY(dsv4_qualify_call(call, out, r->err));
    return keep(r, *out);
}

static dsv4_status read_calls(const reader *r, const json_t *source, dsv4_message *message)
{
    const json_t *given;
    DSV4_TRY(dsv4_field_array(source, "tool_calls", &given, r->err));
    if (!given)
        return DSV4_OK;
    json_t *calls = json_array();
    DSV4_TRY(keep(r, calls));
    message->calls = calls;

    for (size_t i = 0; i < json_array_size(given); i++) {
        const json_t *call = json_array_get(given, i);
        const json_t *function = json_object_get(call, "function");
        json_t *name = json_object_get(function, "name"), *arguments = NULL;
        if (!dsv4_json_is_text(name))
            return DSV4_REFUSE(r->err, "tool_calls[%zu] needs a \"function\" with a \"name\"", i);
        DSV4_TRY(in_item(read_call_name(r, call, &name), "tool_calls", i, r->err));
        const dsv4_status status =
            dsv4_read_call_arguments(json_object_get(function, "arguments"), r->out->dialect,
                                     r->out->is_api, &arguments, r->err);
        if (status != DSV4_OK) {
            dsv4_error_prefix(r->err, "tool_calls[%zu].function.arguments", i);
            return status;
        }
        json_t *checked = json_pack("{sO*sOso}", "id", dsv4_json_member(call, "id"), "name", name,
                                    "arguments", arguments);
        if (json_array_append_new(calls, checked) != 0)
            return DSV4_NO_MEMORY(r->err);
    }
    if (r->out->is_api && r->out->dialect->api->sorts_calls && !dsv4_sort_calls(calls))
        return DSV4_NO_MEMORY(r->err);
    return DSV4_OK;
}

static dsv4_status read_reply(const reader *r, const json_t *source, dsv4_message *message)
{
    if (r->out->is_api) { /* vLLM's name for the one, and that of DeepSeek's API for the other */
        DSV4_TRY(dsv4_field_text(source, "reasoning", &message->reasoning, r->err));
        DSV4_TRY(dsv4_field_bool(source, "prefix", &message->unfinished, r->err));
    }
    DSV4_TRY(dsv4_field_text(source, "reasoning_content", &message->reasoning, r->err));
    DSV4_TRY(refuse_image_token(r->out, message->reasoning, r->err));
    DSV4_TRY(dsv4_field_bool(source, "wo_eos", &message->unfinished, r->err));
    return read_calls(r, source, message);
}

/* Refuses fields that the format has no place for in this role. */
static dsv4_status check_placement(const dsv4_message *message, dsv4_error *err)
{
    const dsv4_role role = message->role;
    const bool instructs = role == DSV4_ROLE_SYSTEM || role == DSV4_ROLE_DEVELOPER;
    const char *stray = NULL;
    if (!instructs && (message->tools || message->response_format))
        stray = message->tools ? "tools" : "response_format";
    else if (role != DSV4_ROLE_ASSISTANT && message->calls)
        stray = "tool_calls";
    else if (role == DSV4_ROLE_TOOL && message->task != DSV4_TASK_NONE)
        stray = "task";
    if (stray)
        return DSV4_REFUSE(err, "the role %s cannot have \"%s\"", ROLES[role], stray);
    return DSV4_OK;
}

static dsv4_status read_message(const reader *r, const json_t *source, dsv4_message *message)
{
    if (!json_is_object(source))
        return DSV4_REFUSE(r->err, "a message must be an object with \"role\" and \"content\"");
    int role = 0, task = DSV4_TASK_NONE;
    DSV4_TRY(dsv4_field_choice(source, "role", ROLES, DSV4_COUNT(ROLES), &role, r->err));
    if (dsv4_json_member(source, "task"))
        DSV4_TRY(dsv4_field_choice(source, "task", TASKS, DSV4_COUNT(TASKS), &task, r->err));
    message->role =
        r->out->is_api && role == DSV4_ROLE_DEVELOPER ? DSV4_ROLE_SYSTEM : (dsv4_role)role;
    if (message->role == DSV4_ROLE_DEVELOPER && !r->out->dialect->has_developer_role)
        return DSV4_REFUSE(r->err, "the %s chat format has no role developer; use system or user",
                           r->out->dialect->name);
    message->task = (dsv4_task)task;
    message->stays_if_empty =
        r->out->dialect->system_token && json_is_true(json_object_get(source, "stays_if_empty"));
    message->call_id = dsv4_json_member(source, "tool_call_id");
    DSV4_TRY(read_content(r, source, message));
    DSV4_TRY(read_extras(r, source, message));
    DSV4_TRY(read_reply(r, source, message));
    return check_placement(message, r->err);
}

static dsv4_status read_messages(const reader *r, const json_t *messages)
{
    const size_t count = json_array_size(messages);
    if (count == 0)
        return DSV4_REFUSE(r->err, "no messages; expected an array of them, alone or as "
                                   "\"messages\" in an object");
    r->out->messages = calloc(count + 1, sizeof *r->out->messages); /* see opening_system */
    if (!r->out->messages)
        return DSV4_NO_MEMORY(r->err);
    r->out->count = count;
    for (size_t i = 0; i < count; i++)
        DSV4_TRY(in_item(read_message(r, json_array_get(messages, i), &r->out->messages[i]),
                         "messages", i, r->err));
    const dsv4_message *last = &r->out->messages[count - 1];
    r->out->omits_reply_header =
        r->out->is_api && last->role == DSV4_ROLE_ASSISTANT && last->unfinished;
    return DSV4_OK;
}

/* Adds one if there is none, in the array's spare place. */
static dsv4_message *opening_system(dsv4_conversation *conversation)
{
    dsv4_message *first = conversation->messages;
    if (first->role != DSV4_ROLE_SYSTEM) {
        memmove(first + 1, first, conversation->count++ * sizeof *first);
        *first = (dsv4_message){.role = DSV4_ROLE_SYSTEM};
    }
    return first;
}

/* `name` may lack the tool's namespace. */
static json_t *find_tool(const dsv4_conversation *conversation, const json_t *name)
{
    json_t *found = NULL;
    for (size_t m = 0; m < conversation->count; m++)
        for (size_t i = 0; i < json_array_size(conversation->messages[m].tools); i++) {
            json_t *tool = json_array_get(conversation->messages[m].tools, i);
            const json_t *full = json_object_get(tool, "name");
            const char *bare = dsv4_json_is_text(full) ? strstr(dsv4_json_shown(full), "::") : NULL;
            if (json_equal(full, name))
                return tool;
            if (!found && bare && dsv4_json_equals(name, bare + 2))
                found = tool;
        }
    return found;
}

/* The API shows the model no other tool. */
static dsv4_status choose_tool(const reader *r, const json_t *name)
{
    dsv4_conversation *c = r->out;
    json_t *tool = find_tool(c, name);
    if (!tool)
        return DSV4_REFUSE(r->err, "\"tool_choice\" names '%.80s', which is none of the tools",
                           dsv4_json_shown(name));
    c->makes_one_call = true;
    for (size_t i = json_array_size(c->offered); i-- > 0;)
        if (!json_equal(json_object_get(json_array_get(c->offered, i), "name"),
                        json_object_get(tool, "name")))
            json_array_remove(c->offered, i);
    if (!r->out->is_api)
        return DSV4_OK;
    json_t *alone = json_pack("[O]", tool);
    DSV4_TRY(keep(r, alone));
    for (size_t m = 0; m < c->count; m++)
        if (c->messages[m].tools && (alone || !c->messages[m].stays_if_empty)) {
            c->messages[m].tools = alone;
            alone = NULL;
        }
    return DSV4_OK;
}

static bool ends_with_new_reply(const dsv4_conversation *c)
{
    const dsv4_message *last = &c->messages[c->count - 1];
    if (last->task != DSV4_TASK_NONE || c->omits_reply_header)
        return false;
    return c->is_api || last->role == DSV4_ROLE_USER || last->role == DSV4_ROLE_TOOL;
}

static dsv4_status read_tool_choice(const reader *r, const json_t *request)
{
    dsv4_conversation *c = r->out;
    const json_t *choice = dsv4_json_member(request, "tool_choice");
    const json_t *name = json_object_get(json_object_get(choice, "function"), "name");
    c->makes_one_call = json_is_false(json_object_get(request, "parallel_tool_calls"));
    if (dsv4_json_equals(choice, "none"))
        c->offered = NULL;
    if (!choice || dsv4_json_equals(choice, "auto") || dsv4_json_equals(choice, "none"))
        return DSV4_OK;
    c->leaves_block_closed = dsv4_json_equals(choice, "any");
    if (!dsv4_json_equals(choice, "required") && !c->leaves_block_closed &&
        !dsv4_json_is_text(name))
        return DSV4_REFUSE(r->err, "\"tool_choice\" takes auto|none|required, or a \"function\" "
                                   "with a \"name\"");
    for (size_t m = 0; m < c->count; m++)
        c->must_call |= c->messages[m].tools != NULL;
    if (!c->must_call)
        return DSV4_REFUSE(r->err, "\"tool_choice\" asks for a call, but there are no \"tools\"");
    if (!ends_with_new_reply(c))
        return DSV4_REFUSE(r->err, "\"tool_choice\" can force a call only where a new reply "
                                   "begins, as after a user's message or a tool's result");
    return name ? choose_tool(r, name) : DSV4_OK;
}

static dsv4_status attach_request_extras(const reader *r, const json_t *request)
{
    dsv4_message extras = {0};
    DSV4_TRY(read_extras(r, request, &extras));
    if (dsv4_json_equals(json_object_get(request, "tool_choice"), "none"))
        extras.tools = NULL;
    if (!extras.tools && !extras.response_format)
        return DSV4_OK;

    dsv4_message *system = opening_system(r->out);
    /* The API drops empty system messages first. */
    for (const dsv4_message *last = &r->out->messages[r->out->count - 1];
         r->out->is_api && system < last && system[1].role == DSV4_ROLE_SYSTEM &&
         !dsv4_message_has_content(system) && !system->stays_if_empty;)
        system++;
    if ((extras.tools && system->tools) || (extras.response_format && system->response_format))
        return DSV4_REFUSE(r->err, "both the request and its system message have \"%s\"",
                           extras.tools && system->tools ? "tools" : "response_format");
    if (extras.tools)
        system->tools = extras.tools;
    if (extras.response_format)
        system->response_format = extras.response_format;
    return DSV4_OK;
}

static dsv4_status read_source(const reader *r, json_t *source)
{
    DSV4_TRY(keep(r, json_incref(source)));
    if (json_is_array(source))
        return read_messages(r, source);
    DSV4_TRY(read_messages(r, json_object_get(source, "messages")));
    DSV4_TRY(dsv4_conversation_read_options(source, r->out, r->err));
    DSV4_TRY(attach_request_extras(r, source));
    return read_tool_choice(r, source);
}

dsv4_status dsv4_conversation_read(json_t *source, const dsv4_dialect *dialect, bool allows_images,
                                   dsv4_conversation *out, dsv4_error *err)
{
    *out = (dsv4_conversation){.dialect = dialect,
                               .is_api = !json_object_get(source, "thinking_mode"),
                               .thinking = true,
                               .owned = json_array()};
    reader r = {.out = out, .allows_images = allows_images, .err = err};
    const dsv4_status status = read_source(&r, source);
    if (status != DSV4_OK)
        dsv4_conversation_free(out);
    return status;
}

void dsv4_conversation_free(dsv4_conversation *conversation)
{
    free(conversation->messages);
    json_decref(conversation->owned);
    *conversation = (dsv4_conversation){0};
}

dsv4_status dsv4_conversation_set_system(dsv4_conversation *conversation, json_t *content,
                                         dsv4_error *err)
{
    const dsv4_status status = refuse_image_token(conversation, content, err);
    if (status != DSV4_OK) {
        dsv4_error_prefix(err, "the system prompt");
        return status;
    }
    if (json_array_append(conversation->owned, content) != 0)
        return DSV4_NO_MEMORY(err);
    opening_system(conversation)->content = content;
    return DSV4_OK;
}
