#include "rank/api/openai/response_writer.h"

#include "io/json_build.h"
#include "io/text/python_json.h"
#include "rank/api/openai/logprobs_json.h"

enum { PIECE_BYTES = 256 << 10, SLICE_TOKENS = 32 };

void dsv4_print_trimmed(json_t *value, size_t first, size_t last, dsv4_buffer *out)
{
    dsv4_buffer line = {.failed = !value};
    if (value)
        dsv4_json_print_line(value, &line);
    json_decref(value);
    out->failed |= line.failed;
    if (!line.failed)
        dsv4_buffer_append(out, line.data + first, line.size - first - last - strlen("\n"));
    dsv4_buffer_free(&line);
}

static const dsv4_choice *current(const dsv4_response_writer *w)
{
    const size_t each = w->completions->choice_count;
    return &w->completions[w->choice / each].choices[w->choice % each];
}

/* ---- log-probabilities ---- */

static size_t array_count(const dsv4_response_writer *w)
{
    if (!w->completions->shows_logprobs)
        return 0;
    return w->completions->is_chat ? 1u + w->reply.has_reasoning : DSV4_TEXT_LOGPROB_ARRAYS;
}

/* An echoed prompt's tokens come before the reply's. */
static dsv4_reply_record next_slice(const dsv4_response_writer *w)
{
    const dsv4_choice *choice = current(w);
    const bool in_prompt = w->token < choice->prompt_record.count;
    dsv4_reply_record slice = in_prompt ? choice->prompt_record : choice->record;
    const size_t first = in_prompt ? w->token : w->token - choice->prompt_record.count;
    slice.count = dsv4_min(SLICE_TOKENS, slice.count - first);
    slice.tokens += first;
    slice.logprobs += first * slice.columns;
    return slice;
}

static json_t *describe_slice(dsv4_response_writer *w, const dsv4_reply_record *slice)
{
    const dsv4_tokenizer *tokenizer = w->completions->service->tokenizer;
    if (!w->completions->is_chat)
        return dsv4_text_logprob_array(slice, w->array, tokenizer, &w->text_offset);
    return dsv4_part_logprobs(slice, (const uint8_t *)w->reply.token_parts.data + w->token,
                              w->array == 0 ? DSV4_PART_CONTENT : DSV4_PART_REASONING, tokenizer);
}

static void write_slice(dsv4_response_writer *w, dsv4_buffer *out)
{
    if (w->token == 0)
        dsv4_buffer_print(out, "%s\"%s\": [", w->array == 0 ? "{" : ", ",
                          !w->completions->is_chat ? dsv4_text_logprob_keys[w->array]
                          : w->array == 0          ? "content"
                                                   : "reasoning_content");
    const dsv4_reply_record slice = next_slice(w);
    if (slice.count == 0) {
        dsv4_buffer_append_text(out, ++w->array < array_count(w) ? "]" : "]}");
        w->token = w->text_offset = 0;
        w->has_item = false;
        return;
    }
    json_t *items = describe_slice(w, &slice);
    const bool has_items = json_array_size(items) > 0;
    dsv4_buffer_append_text(out, w->has_item && has_items ? ", " : "");
    dsv4_print_trimmed(items, strlen("["), strlen("]"), out);
    w->has_item |= has_items;
    w->token += slice.count;
}

/* ---- what is around them ---- */

static dsv4_status begin_choice(dsv4_response_writer *w, dsv4_buffer *out, dsv4_error *err)
{
    const dsv4_completion *c = w->completions;
    if (w->choice == 0) {
        json_t *frame = dsv4_response_frame(c, w->id, false, json_array());
        dsv4_print_trimmed(dsv4_with_key(frame, "created", json_integer(w->created)), 0,
                           strlen("]}"), out);
    }
    DSV4_TRY(dsv4_response_parse(current(w), &w->reply, err));
    dsv4_buffer_print(out, "%s{\"index\": %zu, \"%s\": ", w->choice > 0 ? ", " : "", w->choice,
                      c->is_chat ? "message" : "text");
    dsv4_print_trimmed(dsv4_response_said(current(w), &w->reply, w->id, w->choice), 0, 0, out);
    dsv4_buffer_print(out, ", \"logprobs\": %s", c->shows_logprobs ? "" : "null");
    w->is_in_choice = true;
    w->array = 0;
    return DSV4_OK;
}

static void end_choice(dsv4_response_writer *w, dsv4_buffer *out)
{
    dsv4_buffer_append_text(out, ", ");
    dsv4_print_trimmed(dsv4_response_ending(current(w), &w->reply), strlen("{"), 0, out);
    w->reasoning_tokens += w->reply.reasoning_tokens;
    dsv4_parsed_reply_free(&w->reply);
    w->is_in_choice = false;
    w->is_finished = ++w->choice == w->count * w->completions->choice_count;
    if (!w->is_finished)
        return;
    json_t *usage = dsv4_response_usage(w->completions, w->count, w->reasoning_tokens);
    dsv4_buffer_append_text(out, "], \"usage\": ");
    dsv4_print_trimmed(w->more_usage ? dsv4_with_keys(usage, json_incref(w->more_usage)) : usage, 0,
                       0, out);
    dsv4_buffer_append_text(out, "}");
}

dsv4_status dsv4_response_write(dsv4_response_writer *w, dsv4_buffer *out, dsv4_error *err)
{
    for (const size_t end = out->size + PIECE_BYTES; !w->is_finished && out->size < end;) {
        if (!w->is_in_choice)
            DSV4_TRY(begin_choice(w, out, err));
        else if (w->array < array_count(w))
            write_slice(w, out);
        else
            end_choice(w, out);
        if (out->failed)
            return DSV4_NO_MEMORY(err);
    }
    return DSV4_OK;
}

void dsv4_response_writer_free(dsv4_response_writer *writer)
{
    dsv4_parsed_reply_free(&writer->reply);
}

dsv4_status dsv4_response_body(const dsv4_completion *completion, const char *id, json_t **out,
                               dsv4_error *err)
{
    *out = NULL;
    dsv4_response_writer writer = {completion, 1, id};
    dsv4_buffer text = {0};
    dsv4_status status = DSV4_OK;
    while (status == DSV4_OK && !writer.is_finished)
        status = dsv4_response_write(&writer, &text, err);
    if (status == DSV4_OK)
        status = dsv4_json_parse(text.data, text.size, out, &(bool){false}, err);
    dsv4_response_writer_free(&writer);
    dsv4_buffer_free(&text);
    return status;
}
