#include "rank/request/response.h"

#include <string.h>

#include "io/json_build.h"
#include "io/text/python_json.h"
#include "io/text/unicode.h"
#include "rank/request/logprobs_json.h"
#include "rank/request/message_json.h"

dsv4_parsed_reply dsv4_response_parser(const dsv4_completion *c)
{
    return dsv4_parsed_reply_start(dsv4_completion_transcript(c, 1),
                                   c->is_chat ? c->service->chat->dialect : NULL,
                                   c->makes_one_call);
}

static dsv4_status parse(const dsv4_choice *choice, dsv4_parsed_reply *out, dsv4_error *err)
{
    const dsv4_reply_record *record = &choice->record;
    *out = dsv4_response_parser(choice->completion);
    for (size_t i = 0; i < record->count; i++) {
        const bool ends = i + 1 == record->count && choice->finish == DSV4_FINISH_END_TOKEN;
        DSV4_TRY(dsv4_parsed_reply_add(out, record->tokens[i], ends, err));
    }
    return dsv4_parsed_reply_finish(out, choice->finish, err);
}

json_t *dsv4_response_echo(const dsv4_completion *c, const char *text, size_t size)
{
    dsv4_detokenizer stream = {.tokenizer = c->service->tokenizer};
    dsv4_buffer all = {0};
    for (size_t i = 0; c->echoes && stream.tokenizer && i < c->prompt.tokens.count; i++)
        dsv4_detokenizer_push(&stream, c->prompt.tokens.ids[i], &all);
    dsv4_detokenizer_finish(&stream, &all);
    if (size > 0)
        dsv4_buffer_append(&all, text, size);
    json_t *string = all.failed ? NULL : dsv4_json_of_text(all.data, all.size);
    dsv4_buffer_free(&all);
    return string;
}

json_t *dsv4_response_logprobs(const dsv4_parsed_reply *reply, size_t first,
                               const dsv4_reply_record *record)
{
    const dsv4_tokenizer *tokenizer = reply->transcript.stream.tokenizer;
    const uint8_t *parts =
        record->count > 0 ? (const uint8_t *)reply->token_parts.data + first : NULL;
    json_t *out = json_pack("{so}", "content",
                            dsv4_part_logprobs(record, parts, DSV4_PART_CONTENT, tokenizer));
    if (!reply->has_reasoning)
        return out;
    return dsv4_with_key(out, "reasoning_content",
                         dsv4_part_logprobs(record, parts, DSV4_PART_REASONING, tokenizer));
}

static json_t *describe_logprobs(const dsv4_choice *choice, const dsv4_parsed_reply *reply)
{
    const dsv4_completion *c = choice->completion;
    const dsv4_reply_record records[] = {choice->prompt_record, choice->record};
    if (!c->shows_logprobs)
        return json_null();
    if (!c->is_chat)
        return dsv4_text_logprobs(records, 2, c->service->tokenizer, &(size_t){0});
    return dsv4_response_logprobs(reply, 0, &choice->record);
}

json_t *dsv4_response_ending(const dsv4_choice *choice, const dsv4_parsed_reply *reply)
{
    json_t *object = json_pack("{ss, sI}", "finish_reason", dsv4_parsed_reply_reason(reply), "seed",
                               (json_int_t)choice->seed);
    if (!choice->completion->shows_token_ids)
        return object;
    return dsv4_with_key(object, "token_ids",
                         dsv4_json_of_ids(choice->record.tokens, choice->record.count));
}

static json_t *describe_choice(const dsv4_choice *choice, const dsv4_parsed_reply *reply,
                               const char *id, size_t index)
{
    const dsv4_completion *c = choice->completion;
    const dsv4_span content = dsv4_parsed_reply_content(reply);
    json_t *said = c->is_chat ? dsv4_message_json(reply, id, index)
                              : dsv4_response_echo(c, content.at, content.size);
    return dsv4_with_keys(json_pack("{sI, so, so}", "index", (json_int_t)index,
                                    c->is_chat ? "message" : "text", said, "logprobs",
                                    describe_logprobs(choice, reply)),
                          dsv4_response_ending(choice, reply));
}

json_t *dsv4_response_usage(const dsv4_completion *completions, size_t count,
                            size_t reasoning_tokens)
{
    json_int_t prompt = 0, generated = 0;
    for (const dsv4_completion *c = completions; c < completions + count; c++) {
        prompt += (json_int_t)c->prompt.tokens.count;
        for (size_t i = 0; i < c->choice_count; i++)
            generated += (json_int_t)c->choices[i].record.count;
    }
    json_t *usage = json_pack("{sI, sI, sI}", "prompt_tokens", prompt, "completion_tokens",
                              generated, "total_tokens", prompt + generated);
    if (!completions->is_chat)
        return usage;
    return dsv4_with_key(usage, "completion_tokens_details",
                         json_pack("{sI}", "reasoning_tokens", (json_int_t)reasoning_tokens));
}

json_t *dsv4_response_frame(const dsv4_completion *c, const char *id, bool is_chunk,
                            json_t *choices)
{
    const char *kind = !c->is_chat ? "text_completion"
                       : is_chunk  ? "chat.completion.chunk"
                                   : "chat.completion";
    return json_pack("{ss+, ss, si, sO, so}", "id", c->is_chat ? "chatcmpl-" : "cmpl-", id,
                     "object", kind, "created", 0, "model", c->model, "choices", choices);
}

dsv4_status dsv4_response_body(const dsv4_completion *completions, size_t count, const char *id,
                               json_t **out, dsv4_error *err)
{
    *out = NULL;
    json_t *choices = json_array();
    const size_t each = completions->choice_count;
    size_t reasoning_tokens = 0;
    for (size_t i = 0; i < count * each; i++) {
        const dsv4_choice *choice = &completions[i / each].choices[i % each];
        dsv4_parsed_reply reply;
        const dsv4_status status = parse(choice, &reply, err);
        if (status == DSV4_OK)
            choices = dsv4_with_item(choices, describe_choice(choice, &reply, id, i));
        reasoning_tokens += reply.reasoning_tokens;
        dsv4_parsed_reply_free(&reply);
        if (status != DSV4_OK) {
            json_decref(choices);
            return status;
        }
    }
    *out = dsv4_with_key(dsv4_response_frame(completions, id, false, choices), "usage",
                         dsv4_response_usage(completions, count, reasoning_tokens));
    return *out ? DSV4_OK : DSV4_NO_MEMORY(err);
}

void dsv4_response_print(json_t *value, dsv4_buffer *out)
{
    dsv4_buffer line = {.failed = !value};
    if (value)
        dsv4_json_print_line(value, &line);
    json_decref(value);
    out->failed |= line.failed;
    if (!line.failed)
        dsv4_buffer_append(out, line.data, line.size - 1);
    dsv4_buffer_free(&line);
}

dsv4_status dsv4_response_write(dsv4_response_writer *w, dsv4_buffer *out, dsv4_error *err)
{
    json_t *body;
    DSV4_TRY(dsv4_response_body(w->completions, w->count, w->id, &body, err));
    json_object_update(json_object_get(body, "usage"), w->more_usage);
    dsv4_response_print(dsv4_with_key(body, "created", json_integer(w->created)), out);
    w->is_finished = true;
    return DSV4_OK;
}

json_t *dsv4_json_of_error(const dsv4_error *error)
{
    dsv4_error valid = *error;
    const size_t size = strlen(valid.message);
    for (size_t at = 0; at < size;) {
        const dsv4_char next = dsv4_utf8_decode(valid.message + at, size - at);
        if (next.code < 0)
            memset(valid.message + at, '?', next.size);
        at += next.size;
    }
    return json_string(valid.message);
}
