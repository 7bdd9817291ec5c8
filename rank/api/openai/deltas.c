#include "rank/api/openai/deltas.h"

#include "io/json_build.h"
#include "rank/api/openai/logprobs_json.h"
#include "rank/api/openai/message_json.h"

/* Takes over its arguments. `said` is a chat's delta, or else the text. */
static json_t *element(const dsv4_deltas *d, json_t *said, json_t *logprobs)
{
    return json_pack("{sI, so, so, sn}", "index", (json_int_t)d->index,
                     d->choice->completion->is_chat ? "delta" : "text", said, "logprobs", logprobs,
                     "finish_reason");
}

static dsv4_status append(json_t *out, json_t *item, dsv4_error *err)
{
    return json_array_append_new(out, item) == 0 ? DSV4_OK : DSV4_NO_MEMORY(err);
}

static json_t *text_logprobs(dsv4_deltas *d, const dsv4_reply_record *record)
{
    const dsv4_completion *c = d->choice->completion;
    return c->shows_logprobs ? dsv4_text_logprobs(record, c->service->tokenizer, &d->text_offset)
                             : json_null();
}

/* It waits for the first token, by when an echoed prompt has been rated. */
static dsv4_status begin(dsv4_deltas *d, json_t *out, dsv4_error *err)
{
    const dsv4_completion *c = d->choice->completion;
    if (d->has_begun)
        return DSV4_OK;
    d->has_begun = true;
    d->reply = dsv4_response_parser(c);
    if (c->echoes)
        return append(
            out,
            element(d, dsv4_response_echo(c, NULL, 0), text_logprobs(d, &d->choice->prompt_record)),
            err);
    if (!c->is_chat)
        return DSV4_OK;
    json_t *delta = json_pack("{ss, ss*}", "role", "assistant", "reasoning_content",
                              c->prompt.in_reasoning ? "" : NULL);
    return append(out, element(d, delta, json_null()), err);
}

static json_t *take_text(dsv4_span text, size_t *sent)
{
    const size_t first = *sent;
    *sent = text.size;
    return dsv4_json_of_text(text.size > first ? text.at + first : NULL, text.size - first);
}

static dsv4_span span_of(const dsv4_buffer *text)
{
    return (dsv4_span){text->data, text->size};
}

static dsv4_span arguments_of(const dsv4_deltas *d, size_t index)
{
    return span_of(&dsv4_tool_calls_at(&d->reply.parser.calls, index)->arguments);
}

static bool has_new_arguments(const dsv4_deltas *d)
{
    return d->sent_calls > 0 && d->sent_arguments < arguments_of(d, d->sent_calls - 1).size;
}

static bool has_new_calls(const dsv4_deltas *d)
{
    return has_new_arguments(d) || d->sent_calls < dsv4_parsed_reply_call_count(&d->reply);
}

static bool has_new_text(const dsv4_deltas *d)
{
    return d->sent_reasoning < d->reply.parser.reasoning.size ||
           d->sent_content < dsv4_parsed_reply_content(&d->reply).size;
}

/* A call's first delta has its id and name, and the later ones only more of its arguments. */
static json_t *take_call(dsv4_deltas *d)
{
    if (has_new_arguments(d))
        return json_pack("{sI, s{so}}", "index", (json_int_t)d->sent_calls - 1, "function",
                         "arguments",
                         take_text(arguments_of(d, d->sent_calls - 1), &d->sent_arguments));
    const size_t index = d->sent_calls++;
    d->sent_arguments = arguments_of(d, index).size;
    return dsv4_with_keys(json_pack("{sI}", "index", (json_int_t)index),
                          dsv4_call_json(&d->reply, d->id, d->index, index));
}

static json_t *take_new_text(dsv4_deltas *d, bool names_content)
{
    const dsv4_span reasoning = span_of(&d->reply.parser.reasoning);
    const dsv4_span content = dsv4_parsed_reply_content(&d->reply);
    if (!d->choice->completion->is_chat)
        return take_text(content, &d->sent_content);
    json_t *delta = json_object();
    if (d->sent_reasoning < reasoning.size)
        delta = dsv4_with_key(delta, "reasoning_content", take_text(reasoning, &d->sent_reasoning));
    if (names_content || d->sent_content < content.size)
        delta = dsv4_with_key(delta, "content", take_text(content, &d->sent_content));
    return delta;
}

/* Those of the held tokens whose part is now known; JSON's null if none of them is in a part. */
static json_t *take_chat_logprobs(dsv4_deltas *d)
{
    const dsv4_buffer *parts = &d->reply.token_parts;
    dsv4_buffer *held = &d->held_logprobs;
    const size_t first = d->sent_logprobs, count = parts->size - first;
    if (held->size == 0 || count == 0)
        return json_null();
    dsv4_reply_record record;
    json_t *out = NULL;
    if (dsv4_record_init(count, 1 + DSV4_MAX_ALTERNATIVES, &record, &(dsv4_error){0}) == DSV4_OK) {
        bool any = false;
        for (size_t i = 0; i < count; i++) {
            dsv4_record_put(&record, i, (const dsv4_logprobs *)(void *)held->data + i);
            any |= parts->data[first + i] != DSV4_PART_NONE;
        }
        out = any ? dsv4_response_logprobs(&d->reply, first, &record) : json_null();
    }
    dsv4_record_free(&record);
    d->sent_logprobs += count;
    held->size -= count * sizeof(dsv4_logprobs);
    memmove(held->data, held->data + count * sizeof(dsv4_logprobs), held->size);
    return out;
}

/* Appends all that is new, if anything is. Each call gets an element of its own. */
static dsv4_status flush(dsv4_deltas *d, bool names_content, json_t *out, dsv4_error *err)
{
    json_t *logprobs = take_chat_logprobs(d);
    if (names_content || has_new_text(d) || !json_is_null(logprobs))
        DSV4_TRY(append(out, element(d, take_new_text(d, names_content), logprobs), err));
    while (has_new_calls(d))
        DSV4_TRY(append(
            out, element(d, json_pack("{s[o]}", "tool_calls", take_call(d)), json_null()), err));
    return DSV4_OK;
}

dsv4_status dsv4_deltas_add(dsv4_deltas *deltas, int32_t token, bool is_end_token,
                            const dsv4_logprobs *logprobs, json_t *out, dsv4_error *err)
{
    const dsv4_completion *c = deltas->choice->completion;
    DSV4_TRY(begin(deltas, out, err));
    DSV4_TRY(dsv4_parsed_reply_add(&deltas->reply, token, is_end_token, err));
    if (c->is_chat && c->shows_logprobs)
        dsv4_buffer_append(&deltas->held_logprobs, logprobs, sizeof *logprobs);
    if (deltas->held_logprobs.failed)
        return DSV4_NO_MEMORY(err);
    /* Without a tokenizer there is no text, but a benchmark still wants to see each token come. */
    if (c->is_chat || (!c->shows_logprobs && c->service->tokenizer))
        return flush(deltas, false, out, err);
    dsv4_logprob row[1 + DSV4_MAX_ALTERNATIVES];
    dsv4_reply_record one = {1, &token, .columns = DSV4_COUNT(row), .logprobs = row};
    dsv4_record_put(&one, 0, logprobs);
    return append(out, element(deltas, take_new_text(deltas, false), text_logprobs(deltas, &one)),
                  err);
}

dsv4_status dsv4_deltas_finish(dsv4_deltas *deltas, json_t *out, dsv4_error *err)
{
    const dsv4_parsed_reply *reply = &deltas->reply;
    DSV4_TRY(begin(deltas, out, err));
    DSV4_TRY(dsv4_parsed_reply_finish(&deltas->reply, deltas->choice->finish, err));
    /* Content is null only beside calls. */
    const bool is_empty = deltas->choice->completion->is_chat &&
                          dsv4_parsed_reply_content(reply).size == 0 &&
                          dsv4_parsed_reply_call_count(reply) == 0;
    DSV4_TRY(flush(deltas, is_empty, out, err));
    return append(out,
                  dsv4_with_keys(element(deltas, take_new_text(deltas, false), json_null()),
                                 dsv4_response_ending(deltas->choice, reply)),
                  err);
}

void dsv4_deltas_free(dsv4_deltas *deltas)
{
    dsv4_parsed_reply_free(&deltas->reply);
    dsv4_buffer_free(&deltas->held_logprobs);
}
