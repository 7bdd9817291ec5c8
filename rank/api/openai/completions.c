#include "rank/api/openai/completions.h"

#include "io/json_build.h"
#include "io/text/python_json.h"
#include "rank/api/openai/answer.h"
#include "rank/api/openai/body.h"
#include "rank/api/openai/logprobs_json.h"

enum { MOST_CHOICES = 512 };

/* Here "logprobs" is the number of alternatives. */
static dsv4_status read_fields(json_t *body, dsv4_request *request, dsv4_sampling_flags *flags,
                               dsv4_error *err)
{
    json_t *logprobs = json_object_get(body, "logprobs");
    if (json_is_number(logprobs) && (json_object_set(body, "top_logprobs", logprobs) != 0 ||
                                     json_object_del(body, "logprobs") != 0))
        return DSV4_NO_MEMORY(err);
    return dsv4_openai_read(body, request, flags, err);
}

static dsv4_status read_body(json_t *body, dsv4_request *request, dsv4_sampling_flags *flags,
                             dsv4_error *err)
{
    request->is_raw_text = true;
    DSV4_TRY(read_fields(body, request, flags, err));
    const json_t *given = json_object_get(body, "prompt"), *first = json_array_get(given, 0);
    const bool is_list =
        first && !json_is_number(first) && (json_array_size(given) == 1 || request->config->serves);
    const size_t count = is_list ? json_array_size(given) : 1;
    if (count * request->samples > MOST_CHOICES)
        return DSV4_REFUSE(err, "the prompts times n must be at most %d", MOST_CHOICES);
    if (count > 1 && flags->given_breakers) /* each costs a search */
        return DSV4_REFUSE(err, "\"dry_sequence_breakers\" takes a request for each prompt");
    DSV4_TRY(dsv4_request_make_prompts(request, count, err));
    for (size_t i = 0; i < count; i++) {
        const dsv4_status status =
            dsv4_prompt_of_text(is_list ? json_array_get(given, i) : given,
                                request->config->tokenizer, &request->prompts[i], err);
        if (status != DSV4_OK && count > 1)
            dsv4_error_prefix(err, "prompt[%zu]", i);
        DSV4_TRY(status);
    }
    return DSV4_OK;
}

/* The prompt if it is echoed, and then `text`. */
static json_t *after_echo(const dsv4_choice *choice, dsv4_span text)
{
    const dsv4_tokens *prompt = &choice->prompt->tokens;
    dsv4_detokenizer stream = {.tokenizer = choice->request->config->tokenizer};
    dsv4_buffer all = {0};
    for (size_t i = 0; choice->request->echoes && stream.tokenizer && i < prompt->count; i++)
        dsv4_detokenizer_push(&stream, prompt->ids[i], &all);
    dsv4_detokenizer_finish(&stream, &all);
    if (text.size > 0)
        dsv4_buffer_append(&all, text.at, text.size);
    json_t *string = all.failed ? NULL : dsv4_json_of_text(all.data, all.size);
    dsv4_buffer_free(&all);
    return string;
}

static json_t *said(const dsv4_response *r, const dsv4_choice *choice,
                    const dsv4_parsed_reply *reply)
{
    (void)r;
    return after_echo(choice, dsv4_parsed_reply_content(reply));
}

static const char *logprob_key(const dsv4_parsed_reply *reply, size_t array)
{
    (void)reply;
    return dsv4_text_logprob_keys[array];
}

static bool logprob_item(dsv4_response *r, const dsv4_logprobs *row, json_t **out)
{
    *out = dsv4_text_logprob(row, r->at.array, r->request->config->tokenizer, &r->at.characters);
    return true;
}

static const dsv4_openai_form FORM = {.id_prefix = "cmpl-",
                                      .object = "text_completion",
                                      .chunk_object = "text_completion",
                                      .said_key = "text",
                                      .delta_key = "text",
                                      .said = said,
                                      .logprob_key = logprob_key,
                                      .logprob_item = logprob_item,
                                      .rates_each_choice = true};

static dsv4_status write_whole(dsv4_response *r, dsv4_error *err)
{
    return dsv4_openai_write_whole(&FORM, r, err);
}

/* Of the event's token, or at a start of the echoed prompt's. */
static json_t *describe_logprobs(dsv4_response *r, const dsv4_event *event)
{
    const dsv4_choice *choice = event->choice;
    const size_t count =
        event->kind == DSV4_EVENT_START ? dsv4_echoed_logprobs(choice) : event->logprobs != NULL;
    json_t *all = count > 0 ? json_object() : json_null();
    for (size_t array = 0; count > 0 && dsv4_text_logprob_keys[array]; array++) {
        json_t *items = json_array();
        for (size_t i = 0; i < count; i++) {
            const dsv4_logprobs row =
                event->logprobs ? *event->logprobs
                                : dsv4_ratings_at(choice->ratings, i, r->request->alternatives);
            items =
                dsv4_with_item(items, dsv4_text_logprob(&row, array, r->request->config->tokenizer,
                                                        &r->characters[choice->index]));
        }
        all = dsv4_with_key(all, dsv4_text_logprob_keys[array], items);
    }
    return all;
}

static void write_event(dsv4_response *r, const dsv4_event *event)
{
    const bool starts = event->kind == DSV4_EVENT_START;
    if (starts && !r->request->echoes)
        return;
    json_t *text = starts ? after_echo(event->choice, event->text)
                          : dsv4_json_of_text(event->text.at, event->text.size);
    dsv4_openai_write_chunk(&FORM, r, event, text, describe_logprobs(r, event));
}

const dsv4_api dsv4_completions_api = {
    .route = "/completions",
    .read = read_body,
    .write_event = write_event,
    .write_ping = dsv4_openai_write_ping,
    .write_whole = write_whole,
    .describe_error = dsv4_openai_describe_error,
    .write_error = dsv4_openai_write_error,
};
