#include "rank/api/responses/responses.h"

#include "io/json_build.h"
#include "rank/api/openai/answer.h"
#include "rank/api/openai/message_json.h"
#include "rank/api/responses/request.h"
#include "rank/api/responses/store.h"
#include "rank/api/translation.h"

/* Takes over `fields`. The type is "response." and the two parts. */
static void emit(dsv4_response *r, const char *subject, const char *phase, json_t *fields)
{
    if (r->request->streams)
        dsv4_print_named_event(
            dsv4_with_keys(json_pack("{ss++, sI}", "type", "response.", subject, phase,
                                     "sequence_number", (json_int_t)r->sent++),
                           fields),
            &r->piece);
    else
        json_decref(fields);
}

/* ---- items ---- */

typedef struct {
    const char *type, *id_prefix;
    const char *subject; /* of its events, and the type of its part if it has parts */
    const char *key;     /* of its text */
} form;

enum { REASONING, MESSAGE, FUNCTION, CUSTOM, SEARCH, FORM_COUNT };
static const form FORMS[FORM_COUNT] = {
    [REASONING] = {"reasoning", "rs", "reasoning_text", "text"},
    [MESSAGE] = {"message", "msg", "output_text", "text"},
    [FUNCTION] = {"function_call", "fc", "function_call_arguments", "arguments"},
    [CUSTOM] = {"custom_tool_call", "ctc", "custom_tool_call_input", "input"},
    [SEARCH] = {"tool_search_call", "tsc", NULL, "arguments"},
};

/* The type, name and namespace of a call, or NULL if its tool was not offered. */
static json_t *declared_call(const dsv4_response *r, const dsv4_item *item)
{
    return dsv4_json_member(json_object_get(r->request->notes, "calls"),
                            json_string_value(item->name));
}

static size_t form_of(const dsv4_response *r, const dsv4_item *item)
{
    if (item->kind != DSV4_CALL_ITEM)
        return item->kind == DSV4_REASONING_ITEM ? REASONING : MESSAGE;
    const json_t *type = json_object_get(declared_call(r, item), "type");
    for (size_t i = CUSTOM; i < FORM_COUNT; i++)
        if (dsv4_json_equals(type, FORMS[i].type))
            return i;
    return FUNCTION;
}

static json_t *id_of(const dsv4_response *r, const dsv4_item *item)
{
    return json_sprintf("%s_%s_%zu", FORMS[form_of(r, item)].id_prefix, r->id, item->index);
}

static json_t *describe_part(size_t kind, json_t *text)
{
    json_t *part = json_pack("{ss, sO}", "type", FORMS[kind].subject, "text", text);
    return kind == MESSAGE
               ? dsv4_with_keys(part, json_pack("{s[], s[]}", "annotations", "logprobs"))
               : part;
}

static json_t *describe_item(const dsv4_response *r, const dsv4_item *item, json_t *text,
                             const char *status)
{
    const size_t kind = form_of(r, item);
    json_t *out =
        json_pack("{so, ss, ss}", "id", id_of(r, item), "type", FORMS[kind].type, "status", status);
    if (kind < FUNCTION) {
        json_t *parts = strcmp(status, "in_progress") == 0
                            ? json_array()
                            : json_pack("[o]", describe_part(kind, text));
        return dsv4_with_keys(
            out, kind == MESSAGE ? json_pack("{ss, so}", "role", "assistant", "content", parts)
                                 : json_pack("{s[], so}", "summary", "content", parts));
    }
    json_t *declared = declared_call(r, item);
    out = dsv4_with_keys(out, kind == SEARCH ? json_pack("{ss}", "execution", "client")
                              : declared     ? json_incref(declared)
                                             : json_pack("{sO}", "name", item->name));
    return dsv4_with_keys(out, json_pack("{so, sO}", "call_id", dsv4_call_id(r->id, 0, item->call),
                                         FORMS[kind].key, text));
}

/* Takes over `value`. */
static void emit_within(dsv4_response *r, const dsv4_item *item, const char *subject,
                        const char *phase, const char *key, json_t *value)
{
    const size_t kind = form_of(r, item);
    json_t *fields = json_pack("{so, sI, so}", "item_id", id_of(r, item), "output_index",
                               (json_int_t)item->index, key, value);
    if (kind < FUNCTION)
        fields = dsv4_with_key(fields, "content_index", json_integer(0));
    if (subject == FORMS[MESSAGE].subject)
        fields = dsv4_with_key(fields, "logprobs", json_array());
    if (kind == FUNCTION && strcmp(phase, ".done") == 0)
        fields = dsv4_with_key(fields, "name",
                               json_incref(declared_call(r, item)
                                               ? json_object_get(declared_call(r, item), "name")
                                               : item->name));
    emit(r, subject, phase, fields);
}

static void begin_item(void *context, const dsv4_item *item)
{
    dsv4_response *r = context;
    const size_t kind = form_of(r, item);
    json_t *empty = kind == SEARCH ? json_object() : json_string("");
    emit(r, "output_item", ".added",
         json_pack("{sI, so}", "output_index", (json_int_t)item->index, "item",
                   describe_item(r, item, empty, "in_progress")));
    if (kind < FUNCTION)
        emit_within(r, item, "content_part", ".added", "part", describe_part(kind, empty));
    json_decref(empty);
}

static void extend_item(void *context, const dsv4_item *item, dsv4_span more)
{
    dsv4_response *r = context;
    const size_t kind = form_of(r, item);
    if (kind <= FUNCTION && r->request->streams)
        emit_within(r, item, FORMS[kind].subject, ".delta", "delta",
                    json_stringn(more.at, more.size));
}

/* A custom tool's input and a search's arguments are taken out of the JSON, once that is whole. */
static json_t *final_text(const dsv4_item *item, size_t kind, bool *is_whole)
{
    json_t *arguments = NULL;
    if (kind >= FUNCTION)
        *is_whole = dsv4_json_parse(item->text.data, item->text.size, &arguments, &(bool){false},
                                    &(dsv4_error){0}) == DSV4_OK;
    json_t *input = json_object_get(arguments, "input");
    json_t *text = kind <= FUNCTION           ? json_stringn(item->text.data, item->text.size)
                   : kind == SEARCH           ? (arguments ? json_incref(arguments) : json_object())
                   : dsv4_json_is_text(input) ? json_incref(input)
                                              : json_string("");
    json_decref(arguments);
    return text;
}

static void end_item(void *context, const dsv4_item *item, bool is_cut)
{
    dsv4_response *r = context;
    const size_t kind = form_of(r, item);
    bool is_whole = !is_cut;
    json_t *text = final_text(item, kind, &is_whole);
    if (kind == CUSTOM)
        emit_within(r, item, FORMS[kind].subject, ".delta", "delta", json_incref(text));
    if (FORMS[kind].subject)
        emit_within(r, item, FORMS[kind].subject, ".done", FORMS[kind].key, json_incref(text));
    if (kind < FUNCTION)
        emit_within(r, item, "content_part", ".done", "part", describe_part(kind, text));
    json_t *done = describe_item(r, item, text, is_whole ? "completed" : "incomplete");
    emit(r, "output_item", ".done",
         json_pack("{sI, sO}", "output_index", (json_int_t)item->index, "item", done));
    r->piece.failed |= json_array_append_new(r->items, done) != 0;
    json_decref(text);
}

/* ---- the response ---- */

static json_t *describe_response(const dsv4_response *r, const char *status)
{
    json_t *out =
        json_pack("{ss+, ss, sI, ss, sn, sn, sO, sO, sn}", "id", "resp_", r->id, "object",
                  "response", "created_at", (json_int_t)r->created, "status", status, "error",
                  "incomplete_details", "model", r->request->model, "output", r->items, "usage");
    return dsv4_with_keys(out, json_incref(json_object_get(r->request->notes, "echo")));
}

/* What a batch writes must not depend on what happened to be cached. */
static json_t *describe_usage(const dsv4_request *request, dsv4_usage usage)
{
    const json_int_t input = (json_int_t)usage.prompt, output = (json_int_t)usage.generated;
    return json_pack("{sI, s{sI, si}, sI, s{sI}, sI}", "input_tokens", input,
                     "input_tokens_details", "cached_tokens",
                     (json_int_t)(request->config->serves ? usage.cached : 0), "cache_write_tokens",
                     0, "output_tokens", output, "output_tokens_details", "reasoning_tokens",
                     (json_int_t)usage.reasoning, "total_tokens", input + output);
}

static void start(dsv4_response *r)
{
    if (r->items)
        return;
    r->items = json_array();
    emit(r, "created", "", json_pack("{so}", "response", describe_response(r, "in_progress")));
    emit(r, "in_progress", "", json_pack("{so}", "response", describe_response(r, "in_progress")));
}

static void store(const dsv4_response *r)
{
    const json_t *input = json_object_get(r->request->notes, "items");
    if (input && r->items)
        dsv4_response_store_put(r->request->config->responses, r->request->caller, r->id, input,
                                r->items);
}

static void finish(dsv4_response *r, dsv4_usage usage)
{
    const dsv4_ending ending = r->item_stream.ending;
    const bool is_cut = ending.reason == DSV4_REASON_LENGTH;
    const char *status = is_cut ? "incomplete" : "completed";
    json_t *response =
        dsv4_with_key(describe_response(r, status), "usage", describe_usage(r->request, usage));
    if (is_cut)
        response = dsv4_with_key(response, "incomplete_details",
                                 json_pack("{ss}", "reason", "max_output_tokens"));
    response = dsv4_with_keys(response, dsv4_describe_sample(r->request->choices, ending));
    store(r);
    if (r->request->streams)
        emit(r, status, "", json_pack("{so}", "response", response));
    else
        dsv4_print_trimmed(response, 0, 0, &r->piece);
}

static void write_event(dsv4_response *r, const dsv4_event *event)
{
    static const dsv4_item_handler ITEMS = {begin_item, extend_item, end_item};
    start(r);
    dsv4_items_add(&r->item_stream, event, &ITEMS, r);
    r->piece.failed |= r->item_stream.failed;
    if (event->kind == DSV4_EVENT_USAGE)
        finish(r, event->usage);
}

/* Codex gives up on a stream without events, whatever comments it has. */
static void write_ping(dsv4_response *r)
{
    if (r->items)
        emit(r, "in_progress", "",
             json_pack("{so}", "response", describe_response(r, "in_progress")));
    start(r);
}

/* OpenAI's clients raise an error for an event that has one. */
static void write_error(int status, const char *code, const dsv4_error *error, dsv4_buffer *out)
{
    dsv4_print_named_event(
        dsv4_with_keys(json_pack("{ss, ss?, so, sn}", "type", "error", "code", code, "message",
                                 dsv4_json_of_error(error), "param"),
                       dsv4_openai_describe_error(status, code, error)),
        out);
}

const dsv4_api dsv4_responses_api = {
    .route = "/responses",
    .translate = dsv4_responses_translate,
    .read = dsv4_read_translated,
    .write_event = write_event,
    .write_ping = write_ping,
    .write_whole = dsv4_write_by_events,
    .describe_error = dsv4_openai_describe_error,
    .write_error = write_error,
};
