#include "rank/api/openai/chat.h"

#include "io/json_build.h"
#include "rank/api/openai/answer.h"
#include "rank/api/openai/body.h"
#include "rank/api/openai/logprobs_json.h"
#include "rank/api/openai/message_json.h"

static dsv4_status read_body(json_t *body, dsv4_request *request, dsv4_sampling_flags *flags,
                             dsv4_error *err)
{
    DSV4_TRY(dsv4_openai_read(body, request, flags, err));
    request->has_tools = json_array_size(json_object_get(body, "tools")) > 0;
    DSV4_TRY(dsv4_request_make_prompts(request, 1, err));
    return dsv4_prompt_of_messages(body, request->config->chat, request->config->tokenizer,
                                   request->prompts, err);
}

static json_t *said(const dsv4_response *r, const dsv4_choice *choice,
                    const dsv4_parsed_reply *reply)
{
    return dsv4_message_json(reply, r->id, choice->index);
}

static const char *logprob_key(const dsv4_parsed_reply *reply, size_t array)
{
    return array == 0 ? "content" : array == 1 && reply->has_reasoning ? "reasoning_content" : NULL;
}

static bool logprob_item(dsv4_response *r, const dsv4_logprobs *row, json_t **out)
{
    const dsv4_reply_part part = r->at.array == 0 ? DSV4_PART_CONTENT : DSV4_PART_REASONING;
    if ((dsv4_reply_part)r->at.reply.token_parts.data[r->at.token] != part)
        return false;
    *out = dsv4_chat_logprob(row, r->request->config->tokenizer);
    return true;
}

static const dsv4_openai_form FORM = {.id_prefix = "chatcmpl-",
                                      .object = "chat.completion",
                                      .chunk_object = "chat.completion.chunk",
                                      .said_key = "message",
                                      .delta_key = "delta",
                                      .said = said,
                                      .logprob_key = logprob_key,
                                      .logprob_item = logprob_item};

static dsv4_status write_whole(dsv4_response *r, dsv4_error *err)
{
    return dsv4_openai_write_whole(&FORM, r, err);
}

static const char *key_of(const dsv4_event *event)
{
    return event->kind == DSV4_EVENT_TEXT ? "content" : "reasoning_content";
}

static json_t *describe_delta(const dsv4_response *r, const dsv4_event *event)
{
    const dsv4_parsed_call call = event->call;
    switch (event->kind) {
    case DSV4_EVENT_START:
        return json_pack("{ss, ss*}", "role", "assistant", "reasoning_content",
                         event->choice->prompt->in_reasoning ? "" : NULL);
    case DSV4_EVENT_REASONING:
    case DSV4_EVENT_TEXT:
        if (event->logprobs && event->text.size == 0)
            return json_object();
        return json_pack("{so}", key_of(event),
                         dsv4_json_of_text(event->text.at, event->text.size));
    case DSV4_EVENT_CALL:
        return json_pack("{s[o]}", "tool_calls",
                         dsv4_with_keys(json_pack("{sI}", "index", (json_int_t)call.index),
                                        dsv4_call_json(call, r->id, event->choice->index)));
    case DSV4_EVENT_ARGUMENTS:
        return json_pack("{s[{sI, s{ss%}}]}", "tool_calls", "index", (json_int_t)call.index,
                         "function", "arguments", call.arguments.at, call.arguments.size);
    default:
        return json_object();
    }
}

static json_t *describe_logprobs(const dsv4_response *r, const dsv4_event *event)
{
    if (!event->logprobs)
        return json_null();
    json_t *arrays = event->choice->prompt->in_reasoning
                         ? json_pack("{s[], s[]}", "content", "reasoning_content")
                         : json_pack("{s[]}", "content");
    json_t *item = dsv4_chat_logprob(event->logprobs, r->request->config->tokenizer);
    return dsv4_with_key(arrays, key_of(event), json_pack("[o]", item));
}

static void write_event(dsv4_response *r, const dsv4_event *event)
{
    dsv4_openai_write_chunk(&FORM, r, event, describe_delta(r, event), describe_logprobs(r, event));
}

const dsv4_api dsv4_chat_api = {
    .route = "/chat/completions",
    .read = read_body,
    .write_event = write_event,
    .write_ping = dsv4_openai_write_ping,
    .write_whole = write_whole,
    .describe_error = dsv4_openai_describe_error,
    .write_error = dsv4_openai_write_error,
};
