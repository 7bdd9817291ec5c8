#include "rank/api/responses/request.h"

#include "base/util.h"
#include "io/json_build.h"
#include "io/text/json_fields.h"
#include "rank/api/responses/input.h"
#include "rank/api/responses/store.h"

/* ---- earlier responses ---- */

/* A response's id is resp_ID, and those of its items are like msg_ID_0. */
static dsv4_status recall(dsv4_translation context, const json_t *id, dsv4_stored_part part,
                          json_t **out, dsv4_error *err)
{
    const char *given = dsv4_json_shown(id), *start = strchr(given, '_');
    char own[64];
    snprintf(own, sizeof own, "%.*s", start ? (int)strcspn(start + 1, "_") : 0,
             start ? start + 1 : "");
    *out = NULL;
    if (!context.store)
        return DSV4_REFUSE(
            err, "only a server keeps responses such as '%.80s'; send the whole conversation",
            given);
    DSV4_TRY(dsv4_response_store_get(context.store, context.caller, own, part, out, err));
    return *out
               ? DSV4_OK
               : DSV4_REFUSE_AS(err, DSV4_UNKNOWN_RESPONSE,
                                "'%.80s' is not found: the server keeps only its latest responses, "
                                "each for the key that asked; send the whole conversation",
                                given);
}

static dsv4_status add_referred(dsv4_chat_body *b, dsv4_translation context, const json_t *id,
                                json_t *items)
{
    json_t *known;
    DSV4_TRY(recall(context, id, DSV4_STORED_OUTPUT, &known, b->err));
    size_t left = json_array_size(known);
    while (left > 0 && !json_equal(json_object_get(json_array_get(known, left - 1), "id"), id))
        left--;
    if (left > 0)
        dsv4_body_append(b, items, json_incref(json_array_get(known, left - 1)));
    json_decref(known);
    return left > 0 ? DSV4_OK
                    : DSV4_REFUSE(b->err, "there is no item '%.80s'", dsv4_json_shown(id));
}

/* Sets *earlier to how many of them are the previous response's. */
static dsv4_status gather_items(dsv4_chat_body *b, dsv4_translation context, const json_t *body,
                                json_t *items, size_t *earlier)
{
    enum { MOST_REFERENCES = 1024 }; /* each costs the reading of a reply */
    json_t *previous = dsv4_json_member(body, "previous_response_id"),
           *input = dsv4_json_member(body, "input");
    for (dsv4_stored_part part = 0; previous && part <= DSV4_STORED_OUTPUT; part++) {
        json_t *known;
        DSV4_TRY(recall(context, previous, part, &known, b->err));
        b->failed |= json_array_extend(items, known) != 0;
        json_decref(known);
    }
    *earlier = json_array_size(items);
    if (dsv4_json_is_text(input))
        dsv4_body_append(b, items, json_pack("{ss, sO}", "role", "user", "content", input));
    else if (input && !json_is_array(input))
        return DSV4_REFUSE(b->err, "\"input\" must be a string or an array of items");
    for (size_t i = 0, references = 0; i < json_array_size(input); i++) {
        json_t *item = json_array_get(input, i);
        const bool is_lone_id = json_object_size(item) == 1 && json_object_get(item, "id");
        if (!dsv4_has_type(item, "item_reference") && !is_lone_id)
            dsv4_body_append(b, items, json_incref(item));
        else if (++references > MOST_REFERENCES)
            return DSV4_REFUSE(b->err, "a request refers to at most %d items", MOST_REFERENCES);
        else
            DSV4_TRY(dsv4_at_index(add_referred(b, context, json_object_get(item, "id"), items),
                                   "input", i, b->err));
    }
    return DSV4_OK;
}

/* ---- the choice of a tool ---- */

static json_t *chosen_name(dsv4_tool_names *t, const json_t *choice)
{
    json_t *name = json_object_get(choice, "name");
    return dsv4_json_is_text(name)
               ? dsv4_function_name(t, json_object_get(choice, "namespace"), name)
               : NULL;
}

/* Of the tools of the request and of its messages, keeps those whose names are keys of `allowed`.
 */
static size_t keep_tools(dsv4_chat_body *b, const json_t *allowed)
{
    size_t kept = 0;
    for (size_t m = 0; m <= json_array_size(b->messages); m++) {
        json_t *holder = m > 0 ? json_array_get(b->messages, m - 1) : b->chat;
        json_t *tools = json_object_get(holder, "tools"), *left = tools ? json_array() : NULL;
        for (size_t i = 0; i < json_array_size(tools); i++) {
            json_t *tool = json_array_get(tools, i);
            if (json_object_get(allowed, dsv4_json_shown(json_object_get(
                                             json_object_get(tool, "function"), "name"))))
                dsv4_body_append(b, left, json_incref(tool));
        }
        kept += json_array_size(left);
        if (tools)
            dsv4_body_set(b, holder, "tools", left);
    }
    return kept;
}

static dsv4_status keep_allowed_tools(dsv4_tool_names *t, const json_t *listed, size_t *kept)
{
    dsv4_chat_body *b = t->body;
    if (!json_is_array(listed))
        return DSV4_REFUSE(b->err, "a \"tool_choice\" of allowed_tools needs an array \"tools\"");
    dsv4_status status = DSV4_OK;
    json_t *allowed = json_object();
    for (size_t i = 0; i < json_array_size(listed) && status == DSV4_OK; i++) {
        const json_t *tool = json_array_get(listed, i);
        json_t *name = chosen_name(t, tool);
        if (name && json_object_get(t->calls, json_string_value(name)))
            dsv4_body_set(b, allowed, json_string_value(name), json_true());
        else if (dsv4_has_type(tool, "function") || dsv4_has_type(tool, "custom"))
            status = DSV4_REFUSE(b->err, "tool_choice.tools[%zu] names none of the tools", i);
        json_decref(name);
    }
    *kept = keep_tools(b, allowed);
    json_decref(allowed);
    return status;
}

/* The choice of a tool that is left out counts as none. */
static dsv4_status read_tool_choice(dsv4_tool_names *t, json_t *choice)
{
    dsv4_chat_body *b = t->body;
    const bool is_listed = dsv4_has_type(choice, "allowed_tools");
    size_t count;
    if (is_listed)
        DSV4_TRY(keep_allowed_tools(t, json_object_get(choice, "tools"), &count));
    else
        count = keep_tools(b, dsv4_json_equals(choice, "none") ? NULL : t->calls);
    json_t *mode = is_listed ? dsv4_json_member(choice, "mode") : choice;
    if (dsv4_has_type(choice, "function") || dsv4_has_type(choice, "custom")) {
        json_t *name = chosen_name(t, choice);
        if (!name)
            return DSV4_REFUSE(b->err, "\"tool_choice\" needs a string \"name\"");
        dsv4_body_set(b, b->chat, "tool_choice", json_pack("{s{so}}", "function", "name", name));
    } else if (mode && !json_is_object(mode) &&
               (count > 0 || !dsv4_json_equals(mode, "required"))) {
        dsv4_body_set(b, b->chat, "tool_choice", json_incref(mode));
    }
    return DSV4_OK;
}

/* ---- the rest ---- */

static dsv4_status read_options(dsv4_chat_body *b, const json_t *body)
{
    static const char *const UNSUPPORTED[] = {"background", "conversation", "prompt"};
    for (size_t i = 0; i < DSV4_COUNT(UNSUPPORTED); i++)
        if (dsv4_json_member(body, UNSUPPORTED[i]) &&
            !json_is_false(json_object_get(body, UNSUPPORTED[i])))
            return DSV4_REFUSE(b->err, "\"%s\" is not supported", UNSUPPORTED[i]);
    const json_t *included = json_object_get(body, "include");
    for (size_t i = 0; i < json_array_size(included); i++)
        if (dsv4_json_equals(json_array_get(included, i), "message.output_text.logprobs"))
            dsv4_body_set(b, b->chat, "logprobs", json_true());
    const json_t *reasoning = dsv4_json_member(body, "reasoning"),
                 *text = dsv4_json_member(body, "text");
    if ((reasoning && !json_is_object(reasoning)) || (text && !json_is_object(text)))
        return DSV4_REFUSE(b->err, "\"%s\" must be an object",
                           text && !json_is_object(text) ? "text" : "reasoning");
    dsv4_body_copy(b, reasoning, "effort", "reasoning_effort");
    dsv4_body_copy(b, reasoning, "max_tokens", "reasoning_budget");
    json_t *format = dsv4_json_member(text, "format");
    if (dsv4_has_type(format, "json_schema"))
        dsv4_body_set(b, b->chat, "response_format",
                      json_pack("{ss, sO}", "type", "json_schema", "json_schema", format));
    else
        dsv4_body_copy(b, text, "format", "response_format");
    return DSV4_OK;
}

/* Clients' types require most of these, so those that the request lacks have their defaults. */
static json_t *describe_echo(const json_t *body, bool stores)
{
    json_t *echo = json_pack("{sn, sn, s{}, sb, sn, s{sn, sn}, sn, s{s{ss}}, ss, s[], sn, ss}",
                             "instructions", "max_output_tokens", "metadata", "parallel_tool_calls",
                             true, "previous_response_id", "reasoning", "effort", "summary",
                             "temperature", "text", "format", "type", "text", "tool_choice", "auto",
                             "tools", "top_p", "truncation", "disabled");
    for (void *at = json_object_iter(echo); at; at = json_object_iter_next(echo, at))
        if (dsv4_json_member(body, json_object_iter_key(at)))
            json_object_iter_set_new(
                echo, at, dsv4_json_without_nan(json_object_get(body, json_object_iter_key(at))));
    return dsv4_with_key(echo, "store", json_boolean(stores));
}

static dsv4_status translate(dsv4_tool_names *t, const json_t *body, dsv4_translation context,
                             json_t *items)
{
    static const char *const OWN[] = {"input",
                                      "instructions",
                                      "previous_response_id",
                                      "tools",
                                      "tool_choice",
                                      "text",
                                      "reasoning",
                                      "include",
                                      "truncation",
                                      "stream_options",
                                      "background",
                                      "conversation",
                                      "prompt",
                                      "max_tool_calls",
                                      "client_metadata",
                                      NULL};
    dsv4_chat_body *b = t->body;
    DSV4_TRY(dsv4_chat_body_start(b, body, OWN));
    DSV4_TRY(read_options(b, body));
    const json_t *tools, *instructions = NULL;
    size_t earlier;
    DSV4_TRY(dsv4_field_bool(body, "store", &(bool){true}, b->err));
    DSV4_TRY(dsv4_field_array(body, "tools", &tools, b->err));
    DSV4_TRY(dsv4_field_text(body, "instructions", &instructions, b->err));
    DSV4_TRY(gather_items(b, context, body, items, &earlier));
    dsv4_reserve_tool_names(t, tools);
    DSV4_TRY(dsv4_declare_tools(t, tools, dsv4_array_at(b, b->chat, "tools")));
    if (json_string_length(instructions) > 0)
        dsv4_add_message(b, "system", json_incref((json_t *)instructions));
    DSV4_TRY(dsv4_read_input_items(t, items, earlier));
    if (json_array_size(b->messages) == 0)
        return DSV4_REFUSE(b->err, "the request needs \"input\" or \"instructions\"");
    return read_tool_choice(t, dsv4_json_member(body, "tool_choice"));
}

dsv4_status dsv4_responses_translate(json_t *body, dsv4_translation context, json_t **chat,
                                     json_t **notes, dsv4_error *err)
{
    dsv4_chat_body b = {err};
    dsv4_tool_names tools = {&b, context.dialect, json_object()};
    json_t *items = json_array();
    const dsv4_status status = translate(&tools, body, context, items);
    const bool stores = context.store && !json_is_false(json_object_get(body, "store"));
    *notes = json_pack("{so, so, sO*}", "echo", describe_echo(body, stores), "calls", tools.calls,
                       "items", stores ? items : NULL);
    b.failed |= !*notes;
    json_decref(items);
    json_decref(tools.names);
    return dsv4_chat_body_finish(&b, status, chat);
}
