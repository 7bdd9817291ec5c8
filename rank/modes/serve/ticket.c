#include "rank/modes/serve/ticket.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "io/text/python_json.h"
#include "rank/api/openai/fields.h"

enum { MOST_CHOICES = 512, MOST_STRINGS = 64, LONGEST_STRING = 256, MOST_ECHOED = 1 << 20 };

/* They are searched for at every token, while all other requests wait. */
static dsv4_status check_strings(const json_t *body, const char *key, dsv4_error *err)
{
    const json_t *given = json_object_get(body, key);
    bool fit =
        json_array_size(given) <= MOST_STRINGS && json_string_length(given) <= LONGEST_STRING;
    for (size_t i = 0; i < json_array_size(given); i++)
        fit &= json_string_length(json_array_get(given, i)) <= LONGEST_STRING;
    return fit ? DSV4_OK
               : DSV4_REFUSE(err, "\"%s\" takes up to %d strings of up to %d bytes", key,
                             MOST_STRINGS, LONGEST_STRING);
}

static dsv4_status read_streaming(const json_t *body, dsv4_ticket *out, dsv4_error *err)
{
    const json_t *stream = dsv4_json_member(body, "stream");
    const json_t *options = dsv4_json_member(body, "stream_options");
    const json_t *usage = dsv4_json_member(options, "include_usage");
    if (stream && !json_is_boolean(stream))
        return DSV4_REFUSE(err, "\"stream\" must be true or false");
    if ((options && !json_is_object(options)) || (usage && !json_is_boolean(usage)))
        return DSV4_REFUSE(err, "\"stream_options\" must be like {\"include_usage\": true}");
    out->streams = json_is_true(stream);
    out->streams_usage = json_is_true(usage);
    return DSV4_OK;
}

static dsv4_status check_body(const dsv4_serve_config *rules, json_t *body, dsv4_error *err)
{
    if (!json_is_object(body))
        return DSV4_REFUSE(err, "the body must be a JSON object");
    for (size_t i = 0; i < rules->ignored_fields->count; i++)
        json_object_del(body, rules->ignored_fields->at[i]);
    dsv4_name_unknown_fields(body, "");
    DSV4_TRY(check_strings(body, "stop", err));
    DSV4_TRY(check_strings(body, "dry_sequence_breakers", err));
    const json_t *model = dsv4_json_member(body, "model");
    if (model && (!dsv4_json_is_text(model) || json_string_length(model) > LONGEST_STRING))
        return DSV4_REFUSE(err, "\"model\" must be a string of up to %d bytes", LONGEST_STRING);
    if (!model && json_object_set_new(body, "model", json_string(rules->model_name)) != 0)
        return DSV4_NO_MEMORY(err);
    return DSV4_OK;
}

/* `prompts` is the request's list of several, or NULL. */
static dsv4_status read_completions(const dsv4_service *service, json_t *body, bool is_chat,
                                    const json_t *prompts, dsv4_ticket *out, dsv4_error *err)
{
    const size_t count = prompts ? json_array_size(prompts) : 1;
    const double each = json_number_value(json_object_get(body, "n"));
    if (prompts && (double)count * (each > 1 ? each : 1) > MOST_CHOICES)
        return DSV4_REFUSE(err, "the prompts times n must be at most %d", MOST_CHOICES);
    if (prompts && dsv4_json_member(body, "dry_sequence_breakers")) /* each costs a search */
        return DSV4_REFUSE(err, "\"dry_sequence_breakers\" takes a request for each prompt");
    out->completions = calloc(count, sizeof *out->completions);
    if (!out->completions)
        return DSV4_NO_MEMORY(err);
    for (size_t i = 0, echoed = 0, logprobs = 0; i < count; i++) {
        if (prompts &&
            json_object_set_new(body, "prompt", json_pack("[O]", json_array_get(prompts, i))) != 0)
            return DSV4_NO_MEMORY(err);
        dsv4_completion *completion = &out->completions[out->count++];
        const dsv4_status status = dsv4_completion_read(service, body, is_chat, completion, err);
        if (status != DSV4_OK && prompts)
            dsv4_error_prefix(err, "prompt[%zu]", i);
        out->overflows = completion->overflows;
        DSV4_TRY(status);
        logprobs += completion->most_logprobs;
        if (logprobs > DSV4_MAX_LOGPROBS)
            return DSV4_REFUSE(err,
                               "a request takes at most %d log-probabilities; lower max_tokens, or "
                               "send fewer prompts at once",
                               DSV4_MAX_LOGPROBS);
        completion->owner = out;
        out->choices += completion->choice_count;
        echoed += completion->echoes * completion->choice_count * completion->prompt.tokens.count *
                  dsv4_max(1, completion->choices->prompt_record.columns);
        if (echoed > MOST_ECHOED)
            return DSV4_REFUSE(err,
                               "an echo has at most %d tokens, alternatives included; ask for "
                               "fewer at once",
                               MOST_ECHOED);
    }
    return DSV4_OK;
}

/* It matters only if the server has one salt for all. */
static dsv4_status sample_repeats_anew(dsv4_ticket *ticket, dsv4_error *err)
{
    dsv4_repeats repeats = {0};
    dsv4_completion *all = ticket->completions;
    dsv4_status status = DSV4_OK;
    for (size_t i = 0; status == DSV4_OK && i < ticket->count; i++)
        status = dsv4_repeats_add(&repeats, i, &all[i].prompt.tokens, all[i].choice_count, err);
    dsv4_repeats_count(&repeats);
    for (size_t i = 0; status == DSV4_OK && i < ticket->count; i++)
        status = dsv4_completion_skip_samples(&all[i], dsv4_repeats_before(&repeats, i), err);
    dsv4_repeats_free(&repeats);
    return status;
}

static dsv4_status read_body(const dsv4_serve_config *rules, json_t *body, bool is_chat,
                             dsv4_ticket *out, dsv4_error *err)
{
    DSV4_TRY(check_body(rules, body, err));
    DSV4_TRY(read_streaming(body, out, err));
    out->has_tools = json_array_size(json_object_get(body, "tools")) > 0;
    json_t *prompt = json_incref(json_object_get(body, "prompt"));
    const bool several = json_array_size(prompt) > 1 && !json_is_number(json_array_get(prompt, 0));
    const dsv4_status status =
        read_completions(rules->service, body, is_chat, several ? prompt : NULL, out, err);
    json_decref(prompt);
    return status == DSV4_OK && several ? sample_repeats_anew(out, err) : status;
}

static bool is_surrogate(const char *escape, const char *third_digits)
{
    return strncasecmp(escape, "\\ud", 3) == 0 && escape[3] && strchr(third_digits, escape[3]) &&
           isxdigit((unsigned char)escape[4]) && isxdigit((unsigned char)escape[5]);
}

/* JavaScript writes half a pair when it cuts a text inside an emoji. In an agent's history that
 * would spoil every later turn. */
static void replace_lone_surrogates(char *text)
{
    static const char HIGH[] = "89abAB", LOW[] = "cdefCDEF",
                      REPLACEMENT[6] = {'\\', 'u', 'f', 'f', 'f', 'd'};
    for (char *at = text; (at = strchr(at, '\\')) && at[1]; at += 2) {
        if (is_surrogate(at, HIGH) && is_surrogate(at + 6, LOW))
            at += 6;
        else if (is_surrogate(at, HIGH) || is_surrogate(at, LOW))
            memcpy(at, REPLACEMENT, sizeof REPLACEMENT);
    }
}

static dsv4_status parse(const char *body, size_t size, json_t **out, dsv4_error *err)
{
    static const char BYTE_ORDER_MARK[] = "\xef\xbb\xbf";
    const size_t mark = size >= 3 && memcmp(body, BYTE_ORDER_MARK, 3) == 0 ? 3 : 0;
    if (dsv4_json_nesting(body, size) > DSV4_MAX_NESTING)
        return DSV4_REFUSE(err, "the body is nested more than %d deep", DSV4_MAX_NESTING);
    dsv4_buffer text = {0};
    dsv4_buffer_append(&text, body + mark, size - mark);
    if (text.failed)
        return DSV4_NO_MEMORY(err);
    replace_lone_surrogates(text.data);
    bool malformed;
    const dsv4_status status = dsv4_json_parse(text.data, text.size, out, &malformed, err);
    if (status != DSV4_OK)
        dsv4_error_prefix(err, "the body");
    dsv4_buffer_free(&text);
    return status;
}

dsv4_status dsv4_ticket_read(const dsv4_serve_config *rules, const char *body, size_t size,
                             bool is_chat, dsv4_ticket *out, dsv4_error *err)
{
    json_t *json;
    DSV4_TRY(parse(body, size, &json, err));
    const dsv4_status status = read_body(rules, json, is_chat, out, err);
    json_decref(json);
    return status;
}

dsv4_token_counts dsv4_ticket_tokens(const dsv4_ticket *ticket)
{
    dsv4_token_counts counts = {0};
    for (size_t i = 0; i < ticket->count; i++) {
        counts.prompt += ticket->completions[i].prompt.tokens.count;
        counts.cached += ticket->completions[i].choices->cached;
    }
    for (size_t i = 0; i < ticket->choices; i++)
        counts.generated += dsv4_ticket_choice(ticket, i)->record.count;
    return counts;
}

void dsv4_ticket_free(dsv4_ticket *ticket)
{
    for (size_t i = 0; i < ticket->count; i++)
        dsv4_completion_free(&ticket->completions[i]);
    free(ticket->completions);
}
