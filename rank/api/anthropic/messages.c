#include "rank/api/anthropic/messages.h"

#include "io/json_build.h"
#include "rank/api/anthropic/request.h"
#include "rank/api/openai/answer.h"
#include "rank/api/openai/message_json.h"
#include "rank/api/translation.h"

/* Anthropic's words, by which Claude Code knows to compact a conversation. */
static dsv4_status read_body(json_t *chat, dsv4_request *request, dsv4_sampling_flags *flags,
                             dsv4_error *err)
{
    DSV4_TRY(dsv4_read_translated(chat, request, flags, err));
    const size_t count = request->prompts->tokens.count, most = request->config->context - 1;
    return count <= most
               ? DSV4_OK
               : DSV4_REFUSE_AS(err, DSV4_CONTEXT_OVERFLOW,
                                "prompt is too long: %zu tokens > %zu maximum", count, most);
}

static void emit(dsv4_response *r, json_t *event)
{
    if (r->request->streams)
        dsv4_print_named_event(event, &r->piece);
    else
        json_decref(event);
}

/* ---- blocks ---- */

/* Takes over `content`. Clients send back only thinking that has a signature, which is not read. */
static json_t *describe_block(const dsv4_response *r, const dsv4_item *item, json_t *content,
                              const char *signature)
{
    if (item->kind == DSV4_REASONING_ITEM)
        return json_pack("{ss, so, ss}", "type", "thinking", "thinking", content, "signature",
                         signature);
    if (item->kind == DSV4_TEXT_ITEM)
        return json_pack("{ss, so}", "type", "text", "text", content);
    return json_pack("{ss, so, sO, so}", "type", "tool_use", "id",
                     dsv4_call_id(r->id, 0, item->call), "name", item->name, "input", content);
}

static void begin_block(void *context, const dsv4_item *item)
{
    json_t *empty = item->kind == DSV4_CALL_ITEM ? json_object() : json_string("");
    emit(context,
         json_pack("{ss, sI, so}", "type", "content_block_start", "index", (json_int_t)item->index,
                   "content_block", describe_block(context, item, empty, "")));
}

static void emit_delta(dsv4_response *r, const dsv4_item *item, const char *type, const char *key,
                       dsv4_span text)
{
    if (r->request->streams)
        emit(r, json_pack("{ss, sI, s{ss, ss%}}", "type", "content_block_delta", "index",
                          (json_int_t)item->index, "delta", "type", type, key, text.at, text.size));
}

static void extend_block(void *context, const dsv4_item *item, dsv4_span more)
{
    static const char *const DELTAS[][2] = {
        [DSV4_REASONING_ITEM] = {"thinking_delta", "thinking"},
        [DSV4_TEXT_ITEM] = {"text_delta", "text"},
        [DSV4_CALL_ITEM] = {"input_json_delta", "partial_json"}};
    emit_delta(context, item, DELTAS[item->kind][0], DELTAS[item->kind][1], more);
}

/* A call whose arguments are not whole has no object to stand for them, and is left out. */
static void keep_block(dsv4_response *r, const dsv4_item *item)
{
    json_t *content = NULL;
    if (item->kind != DSV4_CALL_ITEM)
        content = json_stringn(item->text.data, item->text.size);
    else if (dsv4_json_parse(item->text.data, item->text.size, &content, &(bool){false},
                             &(dsv4_error){0}) == DSV4_BAD_INPUT)
        return;
    r->piece.failed |=
        json_array_append_new(r->items, describe_block(r, item, content, r->id)) != 0;
}

static void end_block(void *context, const dsv4_item *item, bool is_cut)
{
    (void)is_cut;
    dsv4_response *r = context;
    if (item->kind == DSV4_REASONING_ITEM)
        emit_delta(r, item, "signature_delta", "signature", (dsv4_span){r->id, strlen(r->id)});
    emit(r, json_pack("{ss, sI}", "type", "content_block_stop", "index", (json_int_t)item->index));
    if (!r->request->streams)
        keep_block(r, item);
}

/* ---- the message ---- */

/* What a batch writes must not depend on what happened to be cached. */
static json_t *describe_usage(const dsv4_request *request, dsv4_usage usage)
{
    const size_t cached = request->config->serves ? usage.cached : 0;
    return json_pack("{sI, si, sI, sI}", "input_tokens",
                     (json_int_t)(request->prompts->tokens.count - cached),
                     "cache_creation_input_tokens", 0, "cache_read_input_tokens",
                     (json_int_t)cached, "output_tokens", (json_int_t)usage.generated);
}

static json_t *describe_message(const dsv4_response *r, dsv4_usage usage)
{
    return json_pack("{ss+, ss, ss, sO, sO, sn, sn, so}", "id", "msg_", r->id, "type", "message",
                     "role", "assistant", "model", r->request->model, "content", r->items,
                     "stop_reason", "stop_sequence", "usage", describe_usage(r->request, usage));
}

static json_t *describe_stop(const dsv4_response *r)
{
    const dsv4_choice *choice = r->request->choices;
    const dsv4_ending ending = r->item_stream.ending;
    const json_t *stop = ending.reason == DSV4_REASON_STOP ? ending.stop_string : NULL;
    const char *reason = ending.reason == DSV4_REASON_CALLS    ? "tool_use"
                         : ending.reason == DSV4_REASON_LENGTH ? "max_tokens"
                         : stop                                ? "stop_sequence"
                                                               : "end_turn";
    return dsv4_with_keys(json_pack("{ss, sO?}", "stop_reason", reason, "stop_sequence", stop),
                          dsv4_describe_sample(choice, ending));
}

static void start(dsv4_response *r, dsv4_usage usage)
{
    if (r->items)
        return;
    r->items = json_array();
    emit(r, json_pack("{ss, so}", "type", "message_start", "message", describe_message(r, usage)));
}

static void write_event(dsv4_response *r, const dsv4_event *event)
{
    static const dsv4_item_handler BLOCKS = {begin_block, extend_block, end_block};
    start(r, event->usage);
    dsv4_items_add(&r->item_stream, event, &BLOCKS, r);
    r->piece.failed |= r->item_stream.failed;
    if (event->kind != DSV4_EVENT_USAGE)
        return;
    emit(r, json_pack("{ss, so, so}", "type", "message_delta", "delta", describe_stop(r), "usage",
                      describe_usage(r->request, event->usage)));
    emit(r, json_pack("{ss}", "type", "message_stop"));
    if (!r->request->streams)
        dsv4_print_trimmed(dsv4_with_keys(describe_message(r, event->usage), describe_stop(r)), 0,
                           0, &r->piece);
}

static void write_ping(dsv4_response *r)
{
    start(r, (dsv4_usage){0});
    emit(r, json_pack("{ss}", "type", "ping"));
}

static json_t *describe_error(int status, const char *code, const dsv4_error *error)
{
    (void)code;
    const char *type = status == 401   ? "authentication_error"
                       : status == 403 ? "permission_error"
                       : status == 429 ? "rate_limit_error"
                       : status == 503 ? "overloaded_error"
                       : status >= 500 ? "api_error"
                                       : "invalid_request_error";
    return json_pack("{ss, s{ss, so}}", "type", "error", "error", "type", type, "message",
                     dsv4_json_of_error(error));
}

static void write_error(int status, const char *code, const dsv4_error *error, dsv4_buffer *out)
{
    dsv4_print_named_event(describe_error(status, code, error), out);
}

const dsv4_api dsv4_messages_api = {
    .route = "/messages",
    .translate = dsv4_messages_translate,
    .read = read_body,
    .write_event = write_event,
    .write_ping = write_ping,
    .write_whole = dsv4_write_by_events,
    .describe_error = describe_error,
    .write_error = write_error,
};

/* ---- counting ---- */

static dsv4_status read_to_count(json_t *chat, dsv4_request *request, dsv4_sampling_flags *flags,
                                 dsv4_error *err)
{
    json_object_del(chat, "stream");
    return dsv4_read_translated(chat, request, flags, err);
}

static dsv4_status write_count(dsv4_response *r, dsv4_error *err)
{
    (void)err;
    dsv4_buffer_print(&r->piece, "{\"input_tokens\": %zu}", r->request->prompts->tokens.count);
    r->is_finished = true;
    return DSV4_OK;
}

const dsv4_api dsv4_count_tokens_api = {
    .route = "/messages/count_tokens",
    .translate = dsv4_messages_translate,
    .read = read_to_count,
    .is_query = true,
    .write_whole = write_count,
    .describe_error = describe_error,
};
