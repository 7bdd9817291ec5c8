#include "rank/api/openai/body.h"

#include <string.h>

#include "base/sha256.h"
#include "io/text/python_json.h"
#include "rank/api/openai/fields.h"

static dsv4_status read_switches(const json_t *body, dsv4_request *request, dsv4_error *err)
{
    static const char *const KEYS[] = {"echo", "parallel_tool_calls", "return_token_ids"};
    for (size_t i = 0; i < DSV4_COUNT(KEYS); i++)
        if (dsv4_json_member(body, KEYS[i]) && !json_is_boolean(json_object_get(body, KEYS[i])))
            return DSV4_REFUSE(err, "\"%s\" must be true or false", KEYS[i]);
    request->echoes = json_is_true(json_object_get(body, "echo"));
    request->shows_token_ids =
        !request->config->tokenizer || json_is_true(json_object_get(body, "return_token_ids"));
    return DSV4_OK;
}

/* A chat's echo stands for prompt_logprobs, as in vLLM. */
static dsv4_status read_scoring(const json_t *body, dsv4_request *request,
                                const dsv4_sampling_flags *flags, dsv4_error *err)
{
    const json_t *given = dsv4_json_member(body, "prompt_logprobs");
    json_int_t count = 0;
    request->shows_prompt_logprobs = given && !json_is_false(given);
    if (request->shows_prompt_logprobs &&
        (!dsv4_json_whole(given, &count) || count < 0 || count > DSV4_MAX_ALTERNATIVES))
        return DSV4_REFUSE(err,
                           "prompt_logprobs in the request must be a whole number from 0 to %d",
                           DSV4_MAX_ALTERNATIVES);
    if (request->echoes && !request->is_raw_text) {
        if (!request->shows_prompt_logprobs && flags->alternatives == DSV4_UNSET)
            return DSV4_REFUSE(err, "only text completions repeat their prompt; in a chat, "
                                    "\"echo\" needs \"logprobs\"");
        count = request->shows_prompt_logprobs ? count : flags->alternatives;
        request->shows_prompt_logprobs = true;
        request->echoes = false;
    }
    request->prompt_alternatives = (size_t)count;
    if ((request->echoes || request->shows_prompt_logprobs) && !request->config->bounds_logprobs)
        return DSV4_REFUSE(
            err,
            "\"echo\" and \"prompt_logprobs\" are not supported here; batch and serve take them");
    if (request->shows_prompt_logprobs && request->streams)
        return DSV4_REFUSE(err, "a stream has no place for prompt_logprobs; turn \"stream\" off");
    return DSV4_OK;
}

static dsv4_status read_streaming(const json_t *body, dsv4_request *out, dsv4_error *err)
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

static dsv4_status count_samples(const json_t *body, size_t *out, dsv4_error *err)
{
    const json_t *count = dsv4_json_member(body, "n");
    json_int_t choices = 1;
    if ((count && !dsv4_json_whole(count, &choices)) || choices < 1 || choices > DSV4_MAX_SAMPLES)
        return DSV4_REFUSE(err, "n in the request must be a whole number from 1 to %d",
                           DSV4_MAX_SAMPLES);
    *out = (size_t)choices;
    return DSV4_OK;
}

static dsv4_status read_cache_salt(const json_t *body, uint64_t *scope, dsv4_error *err)
{
    const json_t *salt = dsv4_json_member(body, "cache_salt");
    if (!salt)
        return DSV4_OK;
    if (!dsv4_json_is_text(salt))
        return DSV4_REFUSE(err, "\"cache_salt\" must be a string");
    dsv4_digest digest;
    DSV4_TRY(dsv4_sha256_of(json_string_value(salt), json_string_length(salt), &digest, err));
    memcpy(scope, digest.bytes, sizeof *scope);
    return DSV4_OK;
}

static dsv4_status read_sampling(const json_t *body, dsv4_request *request,
                                 dsv4_sampling_flags *flags, dsv4_error *err)
{
    *flags = *request->config->sampling;
    dsv4_yield_to_request(body, flags);
    request->lowers_limit = flags->limit != DSV4_UNSET;
    DSV4_TRY(dsv4_take_sampling_fields(body, flags, err));
    if (flags->seed != DSV4_UNSET)
        flags->salt = DSV4_UNSET;
    if (json_is_false(json_object_get(body, "logprobs")))
        flags->alternatives = DSV4_UNSET;
    return DSV4_OK;
}

dsv4_status dsv4_openai_read(const json_t *body, dsv4_request *request, dsv4_sampling_flags *flags,
                             dsv4_error *err)
{
    if (request->config->serves)
        DSV4_TRY(read_streaming(body, request, err));
    DSV4_TRY(dsv4_check_fields(body, !request->is_raw_text, err));
    DSV4_TRY(read_switches(body, request, err));
    DSV4_TRY(count_samples(body, &request->samples, err));
    DSV4_TRY(read_cache_salt(body, &request->cache_scope, err));
    json_t *model = dsv4_json_member(body, "model");
    request->model =
        dsv4_json_is_text(model) ? json_incref(model) : json_string(request->config->model_name);
    DSV4_TRY(request->model ? read_sampling(body, request, flags, err) : DSV4_NO_MEMORY(err));
    return read_scoring(body, request, flags, err);
}
