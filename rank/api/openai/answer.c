#include "rank/api/openai/answer.h"

#include <string.h>

#include "io/json_build.h"
#include "io/text/python_json.h"
#include "io/text/unicode.h"
#include "rank/api/openai/logprobs_json.h"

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

void dsv4_print_event(json_t *value, dsv4_buffer *out)
{
    dsv4_buffer_append_text(out, "data: ");
    dsv4_print_trimmed(value, 0, 0, out);
    dsv4_buffer_append_text(out, "\n\n");
}

void dsv4_print_named_event(json_t *value, dsv4_buffer *out)
{
    if (value)
        dsv4_buffer_print(out, "event: %s\n", json_string_value(json_object_get(value, "type")));
    dsv4_print_event(value, out);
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

json_t *dsv4_openai_describe_error(int status, const char *code, const dsv4_error *error)
{
    const char *type = status >= 500   ? "server_error"
                       : status == 429 ? "rate_limit_error"
                                       : "invalid_request_error";
    return json_pack("{s{so, ss, sn, ss?}}", "error", "message", dsv4_json_of_error(error), "type",
                     type, "param", "code", code);
}

void dsv4_openai_write_error(int status, const char *code, const dsv4_error *error,
                             dsv4_buffer *out)
{
    dsv4_print_event(dsv4_openai_describe_error(status, code, error), out);
}

void dsv4_openai_write_ping(dsv4_response *response)
{
    dsv4_buffer_append_text(&response->piece, ": keep-alive\n\n");
}

const char *dsv4_openai_reason(dsv4_reason reason)
{
    static const char *const NAMES[] = {[DSV4_REASON_STOP] = "stop",
                                        [DSV4_REASON_LENGTH] = "length",
                                        [DSV4_REASON_CALLS] = "tool_calls"};
    return NAMES[reason];
}

json_t *dsv4_describe_sample(const dsv4_choice *choice, dsv4_ending ending)
{
    json_t *object = json_pack("{sI, so*}", "seed", (json_int_t)choice->seed, "reasoning_truncated",
                               ending.reasoning_truncated ? json_true() : NULL);
    if (!choice->request->shows_token_ids)
        return object;
    return dsv4_with_key(object, "token_ids",
                         dsv4_json_of_ids(choice->record.tokens, choice->record.count));
}

static json_t *describe_ending(const dsv4_choice *choice, dsv4_ending ending)
{
    return dsv4_with_keys(json_pack("{ss}", "finish_reason", dsv4_openai_reason(ending.reason)),
                          dsv4_describe_sample(choice, ending));
}

/* What a batch writes must not depend on what happened to be cached. */
static json_t *describe_usage(const dsv4_request *request, dsv4_usage counts)
{
    const json_int_t prompt = (json_int_t)counts.prompt, generated = (json_int_t)counts.generated;
    const json_int_t hits = (json_int_t)counts.cached;
    json_t *usage = json_pack("{sI, sI, sI}", "prompt_tokens", prompt, "completion_tokens",
                              generated, "total_tokens", prompt + generated);
    if (!request->is_raw_text)
        usage = dsv4_with_key(usage, "completion_tokens_details",
                              json_pack("{sI}", "reasoning_tokens", (json_int_t)counts.reasoning));
    if (!request->config->serves)
        return usage;
    return dsv4_with_keys(usage, json_pack("{s{sI}, sI, sI}", "prompt_tokens_details",
                                           "cached_tokens", hits, "prompt_cache_hit_tokens", hits,
                                           "prompt_cache_miss_tokens", prompt - hits));
}

/* Takes over `choices`. */
static json_t *describe_frame(const dsv4_openai_form *form, const dsv4_response *r,
                              const char *object, json_t *choices)
{
    return json_pack("{ss+, ss, sI, sO, so}", "id", form->id_prefix, r->id, "object", object,
                     "created", (json_int_t)r->created, "model", r->request->model, "choices",
                     choices);
}

/* ---- streams ---- */

void dsv4_openai_write_chunk(const dsv4_openai_form *form, dsv4_response *r,
                             const dsv4_event *event, json_t *delta, json_t *logprobs)
{
    const bool is_last = event->kind == DSV4_EVENT_USAGE;
    json_t *choice =
        json_pack("{sI, so, so, sn}", "index", is_last ? 0 : (json_int_t)event->choice->index,
                  form->delta_key, delta, "logprobs", logprobs, "finish_reason");
    if (event->kind == DSV4_EVENT_FINISH)
        choice = dsv4_with_keys(choice, describe_ending(event->choice, event->ending));
    json_t *chunk = describe_frame(form, r, form->chunk_object,
                                   is_last ? json_array() : json_pack("[O]", choice));
    json_decref(choice);
    if (r->request->streams_usage)
        chunk = dsv4_with_key(chunk, "usage",
                              is_last ? describe_usage(r->request, event->usage) : json_null());
    if (!is_last || r->request->streams_usage)
        dsv4_print_event(chunk, &r->piece);
    else
        json_decref(chunk);
    dsv4_buffer_append_text(&r->piece, is_last ? "data: [DONE]\n\n" : "");
}

/* ---- whole answers ---- */

static dsv4_status begin_choice(const dsv4_openai_form *form, dsv4_response *r,
                                const dsv4_choice *choice, dsv4_error *err)
{
    dsv4_buffer *out = &r->piece;
    if (choice->index == 0)
        dsv4_print_trimmed(describe_frame(form, r, form->object, json_array()), 0, strlen("]}"),
                           out);
    DSV4_TRY(dsv4_choice_parse(choice, &r->at.reply, err));
    dsv4_buffer_print(out, "%s{\"index\": %zu, \"%s\": ", choice->index > 0 ? ", " : "",
                      choice->index, form->said_key);
    dsv4_print_trimmed(form->said(r, choice, &r->at.reply), 0, 0, out);
    dsv4_buffer_print(out, ", \"logprobs\": %s", r->request->shows_logprobs ? "{" : "null");
    r->at.is_in_choice = true;
    r->at.array = 0;
    return DSV4_OK;
}

/* An echoed prompt's tokens come before the reply's. */
static void write_logprob(const dsv4_openai_form *form, dsv4_response *r, const dsv4_choice *choice,
                          const char *key)
{
    dsv4_buffer *out = &r->piece;
    const size_t token = r->at.token, echoed = dsv4_echoed_logprobs(choice);
    if (token == 0)
        dsv4_buffer_print(out, "%s\"%s\": [", r->at.array > 0 ? ", " : "", key);
    if (token == echoed + choice->record.count) {
        dsv4_buffer_append_text(out, form->logprob_key(&r->at.reply, ++r->at.array) ? "]" : "]}");
        r->at.token = r->at.characters = 0;
        r->at.has_item = false;
        return;
    }
    const dsv4_logprobs row =
        token < echoed ? dsv4_ratings_at(choice->ratings, token, r->request->alternatives)
                       : dsv4_record_logprobs(&choice->record, token - echoed);
    json_t *item;
    if (form->logprob_item(r, &row, &item)) {
        dsv4_buffer_append_text(out, r->at.has_item ? ", " : "");
        dsv4_print_trimmed(item, 0, 0, out);
        r->at.has_item = true;
    }
    r->at.token++;
}

/* One item at a time. False once there is none left. */
static bool write_prompt_logprob(dsv4_response *r, const dsv4_choice *choice)
{
    const size_t position = r->at.rated, length = choice->prompt->tokens.count;
    if (!r->request->shows_prompt_logprobs || position == length)
        return false;
    const dsv4_logprobs row =
        dsv4_ratings_at(choice->ratings, position, r->request->prompt_alternatives);
    dsv4_buffer_append_text(&r->piece, position == 0 ? ", \"prompt_logprobs\": [" : ", ");
    dsv4_print_trimmed(dsv4_prompt_logprob(&row, r->request->config->tokenizer), 0, 0, &r->piece);
    dsv4_buffer_append_text(&r->piece, ++r->at.rated == length ? "]" : "");
    return true;
}

static void end_choice(dsv4_response *r, const dsv4_choice *choice)
{
    dsv4_buffer *out = &r->piece;
    dsv4_buffer_append_text(out, ", ");
    dsv4_print_trimmed(describe_ending(choice, dsv4_choice_ending(choice, &r->at.reply)),
                       strlen("{"), 0, out);
    r->at.reasoning_tokens += r->at.reply.reasoning_tokens;
    dsv4_parsed_reply_free(&r->at.reply);
    r->at.is_in_choice = false;
    r->at.rated = 0;
    if (++r->at.choice < r->request->choice_count)
        return;
    dsv4_buffer_append_text(out, "], \"usage\": ");
    dsv4_print_trimmed(
        describe_usage(r->request, dsv4_request_usage(r->request, r->at.reasoning_tokens)), 0, 0,
        out);
}

dsv4_status dsv4_openai_write_whole(const dsv4_openai_form *form, dsv4_response *r, dsv4_error *err)
{
    if (r->at.choice == r->request->choice_count) {
        r->is_finished = form->rates_each_choice || !write_prompt_logprob(r, r->request->choices);
        dsv4_buffer_append_text(&r->piece, r->is_finished ? "}" : "");
        return DSV4_OK;
    }
    const dsv4_choice *choice = &r->request->choices[r->at.choice];
    if (!r->at.is_in_choice)
        return begin_choice(form, r, choice, err);
    const char *key =
        r->request->shows_logprobs ? form->logprob_key(&r->at.reply, r->at.array) : NULL;
    if (key)
        write_logprob(form, r, choice, key);
    else if (!form->rates_each_choice || !write_prompt_logprob(r, choice))
        end_choice(r, choice);
    return DSV4_OK;
}
