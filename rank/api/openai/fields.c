#include "rank/api/openai/fields.h"

#include <inttypes.h>
#include <string.h>

#include "base/log.h"
#include "base/log_once.h"
#include "base/util.h"
#include "io/text/python_json.h"
#include "rank/api/openai/format.h"
#include "rank/api/openai/misspelling.h"

typedef enum {
    NUMBER,      /* for a flag; of several for one flag, the first that is given wins */
    HONOURED,    /* read where it is used */
    CHAT_ONLY,   /* likewise */
    TEXT_ONLY,   /* likewise */
    HARMLESS,    /* it asks for nothing that shows in a reply */
    UNSUPPORTED, /* refused, unless it is null, false, empty or its idle value */
} field_use;

typedef struct {
    const char *key;
    field_use use;
    size_t flag, flag_bytes; /* what it stands for in dsv4_sampling_flags, if anything */
    const char *idle;        /* as JSON; it also replaces false */
    const char *instead;
} field;

#define FLAG(name) offsetof(dsv4_sampling_flags, name), sizeof dsv4_unset_sampling_flags.name

static const field FIELDS[] = {
    {"max_completion_tokens", NUMBER, FLAG(limit)},
    {"max_tokens", NUMBER, FLAG(limit)},
    {"max_output_tokens", NUMBER, FLAG(limit)},
    {"max_new_tokens", NUMBER, FLAG(limit)},
    {"n_predict", NUMBER, FLAG(limit)},
    {"num_predict", NUMBER, FLAG(limit)},
    {"min_tokens", NUMBER, FLAG(min_tokens)},
    {"seed", NUMBER, FLAG(seed)},
    {"temperature", NUMBER, FLAG(temperature)},
    {"top_k", NUMBER, FLAG(top_k)},
    {"top_p", NUMBER, FLAG(top_p)},
    {"min_p", NUMBER, FLAG(min_p)},
    {"top_n_sigma", NUMBER, FLAG(top_n_sigma)},
    {"tfs_z", NUMBER, FLAG(tail_free)},
    {"tfs", NUMBER, FLAG(tail_free)},
    {"typical_p", NUMBER, FLAG(typical)},
    {"xtc_probability", NUMBER, FLAG(xtc_probability)},
    {"xtc_threshold", NUMBER, FLAG(xtc_threshold)},
    {"min_keep", NUMBER, FLAG(min_keep)},
    {"dynatemp_range", NUMBER, FLAG(dynatemp_range)},
    {"dynatemp_exponent", NUMBER, FLAG(dynatemp_exponent)},
    {"repeat_penalty", NUMBER, FLAG(repeat_penalty)},
    {"repetition_penalty", NUMBER, FLAG(repeat_penalty)},
    {"frequency_penalty", NUMBER, FLAG(frequency_penalty)},
    {"presence_penalty", NUMBER, FLAG(presence_penalty)},
    {"repeat_last_n", NUMBER, FLAG(repeat_last_n)},
    {"dry_multiplier", NUMBER, FLAG(dry_multiplier)},
    {"dry_base", NUMBER, FLAG(dry_base)},
    {"dry_allowed_length", NUMBER, FLAG(dry_allowed_length)},
    {"dry_penalty_last_n", NUMBER, FLAG(dry_last_n)},
    {"mirostat", NUMBER, FLAG(mirostat)},
    {"mirostat_tau", NUMBER, FLAG(mirostat_tau)},
    {"mirostat_eta", NUMBER, FLAG(mirostat_eta)},
    {"top_logprobs", NUMBER, FLAG(alternatives)},
    {"reasoning_budget", NUMBER, FLAG(reasoning_budget)},
    {"thinking_budget", NUMBER, FLAG(reasoning_budget)},
    {"thinking_token_budget", NUMBER, FLAG(reasoning_budget)},
    {"reasoning_reserve", NUMBER, FLAG(reasoning_reserve)},

    {"logprobs", HONOURED, FLAG(alternatives)},
    {"ignore_eos", HONOURED, FLAG(ignore_eos)},
    {"stop", HONOURED, FLAG(stop_strings)},
    {"logit_bias", HONOURED, FLAG(biases)},
    {"dry_sequence_breakers", HONOURED, FLAG(breakers)},
    {"stop_token_ids", HONOURED},
    {"n", HONOURED},
    {"echo", HONOURED},
    {"prompt_logprobs", HONOURED},
    {"return_token_ids", HONOURED},
    {"cache_salt", HONOURED},
    {"stream", HONOURED},
    {"stream_options", HONOURED},
    {"response_format", HONOURED},
    {"json_schema", HONOURED},
    {"structured_outputs", HONOURED},
    {"guided_json", HONOURED},
    {"guided_regex", HONOURED},
    {"guided_choice", HONOURED},

    {"prompt", TEXT_ONLY},
    {"messages", CHAT_ONLY},
    {"tools", CHAT_ONLY},
    {"tool_choice", CHAT_ONLY},
    {"parallel_tool_calls", CHAT_ONLY},
    {"thinking", CHAT_ONLY},
    {"thinking_mode", CHAT_ONLY},
    {"enable_thinking", CHAT_ONLY},
    {"drop_thinking", CHAT_ONLY},
    {"reasoning", CHAT_ONLY},
    {"reasoning_effort", CHAT_ONLY},
    {"chat_template_kwargs", CHAT_ONLY},
    {"continue_final_message", CHAT_ONLY},
    {"add_generation_prompt", CHAT_ONLY},
    {"revision", CHAT_ONLY},

    {"model", HARMLESS},
    {"custom_id", HARMLESS},
    {"user", HARMLESS},
    {"metadata", HARMLESS},
    {"store", HARMLESS},
    {"service_tier", HARMLESS},
    {"safety_identifier", HARMLESS},
    {"verbosity", HARMLESS},
    {"prediction", HARMLESS},
    {"prompt_cache_key", HARMLESS},
    {"prompt_cache_retention", HARMLESS},
    {"cache_prompt", HARMLESS},

    {"modalities", UNSUPPORTED, .idle = "[\"text\"]"},
    {"audio", UNSUPPORTED},
    {"web_search_options", UNSUPPORTED},
    {"suffix", UNSUPPORTED},
    {"functions", UNSUPPORTED, .instead = "\"tools\""},
    {"function_call", UNSUPPORTED, .idle = "\"none\"", .instead = "\"tool_choice\""},
    {"grammar", UNSUPPORTED},
    {"guided_grammar", UNSUPPORTED},
    {"n_probs", UNSUPPORTED, .idle = "0", .instead = "\"logprobs\""},
    {"best_of", UNSUPPORTED, .idle = "1"},
    {"num_return_sequences", UNSUPPORTED, .idle = "1", .instead = "\"n\""},
    {"use_beam_search", UNSUPPORTED},
    {"num_beams", UNSUPPORTED, .idle = "1"},
    {"length_penalty", UNSUPPORTED, .idle = "1"},
    {"do_sample", UNSUPPORTED, .idle = "true", .instead = "\"temperature\": 0"},
    {"max_length", UNSUPPORTED, .instead = "\"max_tokens\""},
    {"temp", UNSUPPORTED, .instead = "\"temperature\""},
    {"top_a", UNSUPPORTED, .idle = "0"},
    {"samplers", UNSUPPORTED, .instead = "the flag --samplers"},
    {"logits_processors", UNSUPPORTED},
    {"no_repeat_ngram_size", UNSUPPORTED, .idle = "0"},
    {"bad_words", UNSUPPORTED, .instead = "\"logit_bias\""},
    {"allowed_token_ids", UNSUPPORTED},
    {"stop_sequences", UNSUPPORTED, .instead = "\"stop\""},
    {"include_stop_str_in_output", UNSUPPORTED},
    {"truncate_prompt_tokens", UNSUPPORTED},
    {"return_tokens_as_token_ids", UNSUPPORTED, .instead = "\"return_token_ids\""},
    {"chat_template", UNSUPPORTED},
    {"lora", UNSUPPORTED},
    {"system", UNSUPPORTED, .instead = "a message whose role is system"},
    {"extra_body", UNSUPPORTED, .instead = "its fields, in the body itself"},
};
static const field *const END = FIELDS + DSV4_COUNT(FIELDS);

/* ---- which fields are taken ---- */

static const field *find(const char *key)
{
    for (const field *f = FIELDS; f < END; f++)
        if (strcmp(key, f->key) == 0)
            return f;
    return NULL;
}

/* Nothing is lost by a slip in a harmless field, or in one that is also given rightly. */
static const field *find_meant(const json_t *object, const char *key)
{
    for (const field *f = FIELDS; f < END; f++)
        if (f->use < HARMLESS && dsv4_is_misspelling(key, f->key) &&
            !json_object_get(object, f->key))
            return f;
    return NULL;
}

static bool is_idle(const field *f, const json_t *value)
{
    if (!f->idle)
        return json_is_false(value) || dsv4_json_equals(value, "") ||
               (json_is_array(value) && json_array_size(value) == 0) ||
               (json_is_object(value) && json_object_size(value) == 0 && f->instead);
    json_t *idle = json_loads(f->idle, JSON_DECODE_ANY, NULL);
    const bool equal = json_is_number(idle) && json_is_number(value)
                           ? json_number_value(idle) == json_number_value(value)
                           : json_equal(idle, value);
    json_decref(idle);
    return equal;
}

static dsv4_status check_field(const json_t *body, const char *key, bool is_chat, dsv4_error *err)
{
    const field *f = find(key), *meant = f ? NULL : find_meant(body, key);
    if (meant)
        return DSV4_REFUSE(err, "there is no field \"%.80s\"; did you mean \"%s\"?", key,
                           meant->key);
    if (f && f->use == (is_chat ? TEXT_ONLY : CHAT_ONLY))
        return DSV4_REFUSE(err, "\"%s\" is for /v1/%scompletions", key, is_chat ? "" : "chat/");
    if (f && f->use == UNSUPPORTED && !is_idle(f, json_object_get(body, key)))
        return DSV4_REFUSE(err, "\"%s\" is not supported%s%s", key, f->instead ? "; use " : "",
                           f->instead ? f->instead : "");
    return DSV4_OK;
}

dsv4_status dsv4_check_fields(const json_t *body, bool is_chat, dsv4_error *err)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)body, key, value)
        if (!json_is_null(value))
            DSV4_TRY(check_field(body, key, is_chat, err));
    return DSV4_OK;
}

dsv4_status dsv4_check_outer_fields(const json_t *line, dsv4_error *err)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)line, key, value) {
        const field *f = find(key);
        f = f ? f : find_meant(json_object_get(line, "body"), key);
        /* A data set may keep its own copy of the question. */
        if (!f || f->use == HARMLESS || json_is_null(value) || strcmp(f->key, "prompt") == 0 ||
            strcmp(f->key, "messages") == 0)
            continue;
        return DSV4_REFUSE(err, "\"%.80s\" is beside \"body\"; put \"%s\" inside it", key, f->key);
    }
    return DSV4_OK;
}

void dsv4_name_unknown_fields(const json_t *body, const char *place)
{
    static dsv4_mentions named;
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)body, key, value)
        if (!find(key) && !find_meant(body, key) && dsv4_is_first_mention(&named, key))
            dsv4_log("warning: the field \"%.*s\" has no effect%s",
                     (int)dsv4_min(strcspn(key, "\n"), 80), key, place);
}

/* ---- those that stand for flags ---- */

static const json_t *seed_of(const json_t *body)
{
    const json_t *seed = dsv4_json_member(body, "seed");
    return json_number_value(seed) == -1 ? NULL : seed;
}

static const json_t *value_of(const json_t *body, const field *f)
{
    const json_t *value = dsv4_json_member(body, f->key);
    if (!value && strcmp(f->key, "reasoning_budget") == 0)
        return dsv4_json_member(json_object_get(body, "reasoning"), "max_tokens");
    return strcmp(f->key, "seed") == 0 ? seed_of(body) : value;
}

static dsv4_status take_number(const json_t *value, const field *f, dsv4_sampling_flags *flags,
                               dsv4_error *err)
{
    const dsv4_option *option = dsv4_sampling_options;
    while (option->offset != f->flag)
        option++;
    const bool whole = dsv4_option_is_whole(option);
    const double number = json_number_value(value);
    json_int_t integer = 0;
    if (!(whole ? dsv4_json_whole(value, &integer) : json_is_number(value)) ||
        number < (double)option->least || number > (double)option->most)
        return DSV4_REFUSE(err, "%s in the request must be a %snumber from %" PRId64 " to %" PRId64,
                           f->key, whole ? "whole " : "", option->least, option->most);

    void *flag = (char *)flags + f->flag;
    if (whole && *(int64_t *)flag == DSV4_UNSET) {
        *(int64_t *)flag = integer;
    } else if (!whole && isnan(*(double *)flag)) {
        *(double *)flag = number;
        flags->repeats_see_all |= strcmp(f->key, "repetition_penalty") == 0;
    }
    return DSV4_OK;
}

dsv4_status dsv4_take_sampling_fields(const json_t *body, dsv4_sampling_flags *flags,
                                      dsv4_error *err)
{
    for (const field *f = FIELDS; f < END; f++)
        if (f->use == NUMBER && value_of(body, f))
            DSV4_TRY(take_number(value_of(body, f), f, flags, err));
    const json_t *logprobs = dsv4_json_member(body, "logprobs");
    if (json_is_true(logprobs) && flags->alternatives == DSV4_UNSET)
        flags->alternatives = 0;
    else if (logprobs && !json_is_boolean(logprobs))
        return DSV4_REFUSE(err, "logprobs in the request must be true or false; top_logprobs gives "
                                "the number of alternatives");

    const json_t *ignore_eos = dsv4_json_member(body, "ignore_eos");
    if (ignore_eos && !json_is_boolean(ignore_eos))
        return DSV4_REFUSE(err, "ignore_eos in the request must be true or false");
    flags->ignore_eos |= json_is_true(ignore_eos);
    flags->given_biases = dsv4_json_member(body, "logit_bias");
    flags->given_breakers = dsv4_json_member(body, "dry_sequence_breakers");
    flags->given_stop_strings = dsv4_json_member(body, "stop");
    flags->stop_tokens = dsv4_json_member(body, "stop_token_ids");
    flags->forbids_calls = dsv4_json_equals(json_object_get(body, "tool_choice"), "none");
    return dsv4_take_answer_format(body, &flags->format, err);
}

void dsv4_yield_to_request(const json_t *body, dsv4_sampling_flags *flags)
{
    for (const field *f = FIELDS; f < END; f++)
        if (value_of(body, f))
            memcpy((char *)flags + f->flag, (const char *)&dsv4_unset_sampling_flags + f->flag,
                   f->flag_bytes);
}
