#include "rank/api/translation.h"

#include "io/json_build.h"
#include "io/text/python_json.h"
#include "rank/api/openai/chat.h"

void dsv4_body_set(dsv4_chat_body *b, json_t *object, const char *key, json_t *value)
{
    b->failed |= json_object_set_new(object, key, value) != 0;
}

void dsv4_body_append(dsv4_chat_body *b, json_t *array, json_t *value)
{
    b->failed |= json_array_append_new(array, value) != 0;
}

void dsv4_body_copy(dsv4_chat_body *b, const json_t *from, const char *key, const char *field)
{
    if (dsv4_json_member(from, key))
        dsv4_body_set(b, b->chat, field, json_incref(json_object_get(from, key)));
}

json_t *dsv4_array_at(dsv4_chat_body *b, json_t *object, const char *key)
{
    if (!json_is_array(json_object_get(object, key)))
        dsv4_body_set(b, object, key, json_array());
    return json_object_get(object, key);
}

dsv4_status dsv4_chat_body_start(dsv4_chat_body *b, const json_t *body, const char *const *own)
{
    if (!json_is_object(body))
        return DSV4_REFUSE(b->err, "the body must be a JSON object");
    b->chat = json_copy((json_t *)body);
    for (; *own; own++)
        json_object_del(b->chat, *own);
    if (json_object_get(b->chat, "messages") || json_object_get(b->chat, "thinking_mode"))
        return DSV4_REFUSE(b->err, "\"%s\" is for /v1/chat/completions",
                           json_object_get(b->chat, "messages") ? "messages" : "thinking_mode");
    b->messages = dsv4_array_at(b, b->chat, "messages");
    return b->failed ? DSV4_NO_MEMORY(b->err) : DSV4_OK;
}

dsv4_status dsv4_chat_body_finish(dsv4_chat_body *b, dsv4_status status, json_t **out)
{
    *out = b->chat;
    return b->failed ? DSV4_NO_MEMORY(b->err) : status;
}

/* ---- messages ---- */

json_t *dsv4_add_message(dsv4_chat_body *b, const char *role, json_t *content)
{
    json_t *message = json_pack("{ss, so}", "role", role, "content", content);
    if (strcmp(role, "system") == 0)
        message = dsv4_with_key(message, "stays_if_empty", json_true());
    dsv4_body_append(b, b->messages, message);
    return b->failed ? NULL : message;
}

json_t *dsv4_text_part(const json_t *text)
{
    return json_pack("{ss, sO}", "type", "text", "text", text);
}

void dsv4_add_reasoning(dsv4_chat_body *b, json_t *message, const json_t *text)
{
    dsv4_body_append(b, dsv4_array_at(b, message, "reasoning_content"),
                     json_incref((json_t *)text));
}

void dsv4_add_call(dsv4_chat_body *b, json_t *message, json_t *id, json_t *name, json_t *arguments)
{
    dsv4_body_append(
        b, dsv4_array_at(b, message, "tool_calls"),
        json_pack("{sO*, s{so, so}}", "id", id, "function", "name", name, "arguments", arguments));
}

json_t *dsv4_join(const json_t *strings, const char *separator)
{
    dsv4_buffer text = {0};
    for (size_t i = 0; i < json_array_size(strings); i++) {
        const json_t *string = json_array_get(strings, i);
        dsv4_buffer_append_text(&text, i > 0 ? separator : "");
        dsv4_buffer_append(&text, json_string_value(string), json_string_length(string));
    }
    json_t *joined = text.failed ? NULL : dsv4_json_of_text(text.data, text.size);
    dsv4_buffer_free(&text);
    return joined;
}

void dsv4_join_reasoning(dsv4_chat_body *b, const char *separator)
{
    for (size_t i = 0; i < json_array_size(b->messages); i++) {
        json_t *message = json_array_get(b->messages, i);
        const json_t *pieces = json_object_get(message, "reasoning_content");
        if (pieces)
            dsv4_body_set(b, message, "reasoning_content", dsv4_join(pieces, separator));
    }
}

bool dsv4_has_type(const json_t *object, const char *type)
{
    return dsv4_json_equals(json_object_get(object, "type"), type);
}

dsv4_status dsv4_need_text(const json_t *object, const char *key, json_t **out, dsv4_error *err)
{
    *out = json_object_get(object, key);
    return dsv4_json_is_text(*out) ? DSV4_OK : DSV4_REFUSE(err, "it needs a string \"%s\"", key);
}

dsv4_status dsv4_at_index(dsv4_status status, const char *array, size_t index, dsv4_error *err)
{
    if (status != DSV4_OK)
        dsv4_error_prefix(err, "%s[%zu]", array, index);
    return status;
}

/* ---- a translator's functions ---- */

dsv4_status dsv4_read_translated(json_t *chat, dsv4_request *request, dsv4_sampling_flags *flags,
                                 dsv4_error *err)
{
    DSV4_TRY(dsv4_chat_api.read(chat, request, flags, err));
    const bool rates = request->shows_prompt_logprobs ||
                       json_is_true(json_object_get(chat, "logprobs")) ||
                       json_number_value(json_object_get(chat, "top_logprobs")) > 0;
    if (request->samples > 1 || rates)
        return DSV4_REFUSE(err, "only /v1/chat/completions gives %s",
                           rates ? "log-probabilities" : "several choices");
    flags->alternatives = DSV4_UNSET;
    request->lowers_limit = true;
    return DSV4_OK;
}

static void write_event(void *context, const dsv4_event *event)
{
    dsv4_response *response = context;
    response->api->write_event(response, event);
}

dsv4_status dsv4_write_by_events(dsv4_response *response, dsv4_error *err)
{
    response->events = (dsv4_event_stream){response->request, write_event, response};
    response->is_finished = true;
    return dsv4_events_replay(&response->events, err);
}
