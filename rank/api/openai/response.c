#include "rank/api/openai/response.h"

#include <string.h>

#include "io/json_build.h"
#include "io/text/unicode.h"
#include "rank/api/openai/logprobs_json.h"
#include "rank/api/openai/message_json.h"

dsv4_parsed_reply dsv4_response_parser(const dsv4_completion *c)
{
    return dsv4_parsed_reply_start(dsv4_completion_transcript(c, 1),
                                   c->is_chat ? c->service->chat->dialect : NULL,
                                   c->makes_one_call);
}

dsv4_status dsv4_response_parse(const dsv4_choice *choice, dsv4_parsed_reply *out, dsv4_error *err)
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

json_t *dsv4_response_ending(const dsv4_choice *choice, const dsv4_parsed_reply *reply)
{
    json_t *object = json_pack("{ss, sI}", "finish_reason", dsv4_parsed_reply_reason(reply), "seed",
                               (json_int_t)choice->seed);
    const bool ran_out = choice->finish == DSV4_FINISH_LENGTH && choice->record.count > 0 &&
                         reply->parser.in_reasoning;
    if (choice->reasoning_was_cut || ran_out)
        object = dsv4_with_key(object, "reasoning_truncated", json_true());
    if (!choice->completion->shows_token_ids)
        return object;
    return dsv4_with_key(object, "token_ids",
                         dsv4_json_of_ids(choice->record.tokens, choice->record.count));
}

json_t *dsv4_response_said(const dsv4_choice *choice, const dsv4_parsed_reply *reply,
                           const char *id, size_t index)
{
    const dsv4_span content = dsv4_parsed_reply_content(reply);
    return choice->completion->is_chat
               ? dsv4_message_json(reply, id, index)
               : dsv4_response_echo(choice->completion, content.at, content.size);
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
