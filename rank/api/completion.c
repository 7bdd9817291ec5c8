#include "rank/api/completion.h"

#include <stdlib.h>
#include <string.h>

#include "base/sha256.h"
#include "io/text/python_json.h"
#include "rank/api/openai/fields.h"
#include "rank/sample/seed.h"

static dsv4_status read_switches(const json_t *body, dsv4_completion *c, dsv4_error *err)
{
    static const char *const KEYS[] = {"echo", "parallel_tool_calls", "return_token_ids"};
    for (size_t i = 0; i < DSV4_COUNT(KEYS); i++)
        if (dsv4_json_member(body, KEYS[i]) && !json_is_boolean(json_object_get(body, KEYS[i])))
            return DSV4_REFUSE(err, "\"%s\" must be true or false", KEYS[i]);
    c->echoes = json_is_true(json_object_get(body, "echo"));
    if (c->echoes && (c->is_chat || !c->service->echoes))
        return DSV4_REFUSE(
            err, "\"echo\" is not supported here; a server takes it for text completions");
    c->makes_one_call = json_is_false(json_object_get(body, "parallel_tool_calls")) ||
                        json_is_object(json_object_get(body, "tool_choice"));
    c->shows_token_ids =
        !c->service->tokenizer || json_is_true(json_object_get(body, "return_token_ids"));
    return DSV4_OK;
}

static dsv4_status count_choices(const json_t *body, size_t *out, dsv4_error *err)
{
    const json_t *count = dsv4_json_member(body, "n");
    json_int_t choices = 1;
    if ((count && !dsv4_json_whole(count, &choices)) || choices < 1 || choices > DSV4_MAX_CHOICES)
        return DSV4_REFUSE(err, "n in the request must be a whole number from 1 to %d",
                           DSV4_MAX_CHOICES);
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

static dsv4_status read_shape(const json_t *body, dsv4_completion *c, dsv4_error *err)
{
    size_t choices;
    DSV4_TRY(count_choices(body, &choices, err));
    DSV4_TRY(read_cache_salt(body, &c->cache_scope, err));
    json_t *model = dsv4_json_member(body, "model");
    c->model = dsv4_json_is_text(model) ? json_incref(model) : json_string(DSV4_DEFAULT_MODEL_NAME);
    c->choices = calloc(choices, sizeof *c->choices);
    if (!c->model || !c->choices)
        return DSV4_NO_MEMORY(err);
    c->choice_count = c->unfinished = choices;
    return DSV4_OK;
}

/* A text completion gives the number of alternatives under "logprobs". */
static dsv4_status take_numbers(const dsv4_completion *c, dsv4_sampling_flags *flags,
                                dsv4_error *err)
{
    json_t *body = c->prompt.request, *logprobs = json_object_get(body, "logprobs");
    if (c->is_chat || !json_is_number(logprobs))
        return dsv4_take_request_numbers(body, flags, err);
    json_t *renamed = json_copy(body);
    const bool made = json_object_set(renamed, "top_logprobs", logprobs) == 0 &&
                      json_object_del(renamed, "logprobs") == 0;
    const dsv4_status status =
        made ? dsv4_take_request_numbers(renamed, flags, err) : DSV4_NO_MEMORY(err);
    json_decref(renamed);
    return status;
}

static dsv4_status settle_flags(dsv4_completion *c, dsv4_sampling_flags *flags, dsv4_error *err)
{
    const dsv4_service *service = c->service;
    *flags = *service->sampling;
    dsv4_yield_to_request(c->prompt.request, flags);
    if (flags->limit > (int64_t)(service->context - c->prompt.tokens.count))
        flags->limit = -1; /* a default is lowered to what fits */
    DSV4_TRY(take_numbers(c, flags, err));
    c->has_seed = flags->seed != DSV4_UNSET;
    if (!c->has_seed && flags->salt == DSV4_UNSET && service->salts_afresh)
        DSV4_TRY(dsv4_random_seed((uint64_t *)&flags->salt, err));
    if (c->has_seed || flags->salt == DSV4_UNSET)
        flags->salt = 0;
    c->salt = flags->salt;
    c->min_tokens = dsv4_count_or(flags->min_tokens, 0);
    if (json_is_false(json_object_get(c->prompt.request, "logprobs")))
        flags->alternatives = DSV4_UNSET;
    c->shows_logprobs = flags->alternatives != DSV4_UNSET;
    if (service->keeps_logprobs && !c->shows_logprobs)
        flags->alternatives = 0;
    return DSV4_OK;
}

static dsv4_status admit(const dsv4_service *service, const dsv4_sampling_flags *flags,
                         const dsv4_prompt *prompt, dsv4_admission *out, dsv4_error *err)
{
    return dsv4_admit(flags, prompt, service->tokenizer, service->config, service->context, out,
                      err);
}

dsv4_status dsv4_service_check(const dsv4_service *service, dsv4_error *err)
{
    dsv4_sampling_flags flags = *service->sampling;
    if (flags.seed == -1)
        return DSV4_REFUSE(err, "a random seed could not be repeated; --seed-salt gives other "
                                "answers that can");
    flags.limit = 0;
    int32_t token = 0;
    dsv4_admission admission = {0};
    const dsv4_status status = admit(service, &flags, &(dsv4_prompt){{&token, 1}}, &admission, err);
    dsv4_admission_free(&admission);
    return status;
}

dsv4_transcript dsv4_completion_transcript(const dsv4_completion *c, size_t tokens)
{
    dsv4_transcript transcript =
        dsv4_transcript_start(c->service->tokenizer, c->is_chat && c->prompt.in_reasoning, false,
                              c->stop_strings, tokens);
    dsv4_transcript_lead_in(&transcript, &c->prompt);
    transcript.min_tokens = c->min_tokens;
    return transcript;
}

static dsv4_status start_scoring(dsv4_choice *choice, dsv4_error *err)
{
    dsv4_sequence *sequence = &choice->drawing->sequence;
    const dsv4_reply_params *request = &sequence->reply.params;
    DSV4_TRY(dsv4_record_init(request->prompt_length, dsv4_logprob_columns(request),
                              &choice->prompt_record, err));
    dsv4_record_put(&choice->prompt_record, 0, &(dsv4_logprobs){{*sequence->reply.history, NAN}});
    sequence->scores = request->prompt_length > 1;
    return DSV4_OK;
}

static dsv4_status count_logprobs(dsv4_completion *c, const dsv4_reply_params *request,
                                  dsv4_error *err)
{
    const size_t each = c->shows_logprobs ? c->choice_count * dsv4_logprob_columns(request) : 0;
    c->most_logprobs = each * (request->limit + (c->echoes ? request->prompt_length : 0));
    if (c->most_logprobs <= DSV4_MAX_LOGPROBS)
        return DSV4_OK;
    return DSV4_REFUSE(
        err,
        "a request takes at most %d log-probabilities, and this one could come to %zu; "
        "lower n or top_logprobs, or set max_tokens to %zu or less",
        DSV4_MAX_LOGPROBS, c->most_logprobs, DSV4_MAX_LOGPROBS / each);
}

static dsv4_status hash_prompt(const dsv4_completion *c, size_t earlier, size_t index,
                               uint64_t *seed, dsv4_error *err)
{
    return dsv4_seed_of_prompt(c->prompt.tokens.ids, c->prompt.tokens.count,
                               dsv4_salt_of_choice(c->salt, earlier, index), seed, err);
}

static dsv4_status start_choice(dsv4_completion *c, const dsv4_admission *admission, size_t index,
                                dsv4_error *err)
{
    dsv4_choice *choice = &c->choices[index];
    *choice = (dsv4_choice){c, dsv4_seed_of_choice(admission->request.seed, index)};
    if (index > 0 && !c->has_seed)
        DSV4_TRY(hash_prompt(c, 0, index, &choice->seed, err));
    dsv4_drawing *drawing = choice->drawing = calloc(1, sizeof *drawing);
    if (!drawing)
        return DSV4_NO_MEMORY(err);
    drawing->choice = choice;
    dsv4_reply_params request = admission->request;
    request.seed = choice->seed;
    if (json_array_size(c->stop_strings) > 0)
        drawing->transcript = dsv4_completion_transcript(c, request.limit);
    DSV4_TRY(dsv4_reply_init_sharing(&drawing->sequence.reply, &request, c->service->scratch, err));
    dsv4_admission_fill(admission, &drawing->sequence.reply);
    return c->echoes && c->shows_logprobs ? start_scoring(choice, err) : DSV4_OK;
}

dsv4_status dsv4_completion_read(const dsv4_service *service, json_t *body, bool is_chat,
                                 dsv4_completion *out, dsv4_error *err)
{
    *out = (dsv4_completion){service, is_chat};
    DSV4_TRY(dsv4_check_fields(body, is_chat, err));
    DSV4_TRY(read_switches(body, out, err));
    DSV4_TRY(read_shape(body, out, err));
    DSV4_TRY(dsv4_prompt_of_request(body, is_chat ? service->chat : NULL, service->tokenizer,
                                    &out->prompt, err));
    out->overflows = out->prompt.tokens.count > service->context;
    DSV4_TRY(dsv4_check_prompt(&out->prompt.tokens, service->config, service->context, err));
    dsv4_sampling_flags flags;
    DSV4_TRY(settle_flags(out, &flags, err));
    dsv4_admission admission = {0};
    dsv4_status status = admit(service, &flags, &out->prompt, &admission, err);
    out->overflows = admission.overflows;
    out->stop_strings = json_incref(admission.stop_strings);
    if (status == DSV4_OK)
        status = count_logprobs(out, &admission.request, err);
    for (size_t i = 0; status == DSV4_OK && i < out->choice_count; i++)
        status = start_choice(out, &admission, i, err);

    /* A finished request may wait long for its turn, and should be small meanwhile. */
    dsv4_admission_free(&admission);
    json_decref(out->prompt.request);
    out->prompt.request = NULL;
    return status;
}

dsv4_status dsv4_completion_skip_samples(dsv4_completion *c, size_t earlier, dsv4_error *err)
{
    for (size_t i = 0; earlier > 0 && !c->has_seed && i < c->choice_count; i++) {
        dsv4_reply *reply = &c->choices[i].drawing->sequence.reply;
        DSV4_TRY(hash_prompt(c, earlier, i, &c->choices[i].seed, err));
        reply->params.seed = reply->digest = c->choices[i].seed;
    }
    return DSV4_OK;
}

dsv4_status dsv4_completion_note_samples(const dsv4_service *service, json_t *body, bool is_chat,
                                         size_t index, dsv4_repeats *repeats, dsv4_error *err)
{
    if (service->sampling->seed != DSV4_UNSET || dsv4_request_seed(body))
        return DSV4_OK;
    size_t choices;
    dsv4_prompt prompt = {0};
    dsv4_status status = count_choices(body, &choices, err);
    if (status == DSV4_OK)
        status = dsv4_prompt_of_request(body, is_chat ? service->chat : NULL, service->tokenizer,
                                        &prompt, err);
    if (status == DSV4_OK)
        status = dsv4_repeats_add(repeats, index, &prompt.tokens, choices, err);
    dsv4_prompt_free(&prompt);
    return status == DSV4_BAD_INPUT ? DSV4_OK : status;
}

dsv4_status dsv4_completion_check(const dsv4_completion *c, dsv4_error *err)
{
    for (const dsv4_choice *choice = c->choices; choice < c->choices + c->choice_count; choice++)
        if (choice->finish == DSV4_FINISH_ERROR)
            return dsv4_explain_sample_fault(choice->fault, err);
    return DSV4_OK;
}

static void free_drawing(dsv4_choice *choice)
{
    if (!choice->drawing)
        return;
    dsv4_reply_free(&choice->drawing->sequence.reply);
    dsv4_transcript_free(&choice->drawing->transcript);
    free(choice->drawing);
    choice->drawing = NULL;
}

void dsv4_completion_free(dsv4_completion *completion)
{
    for (size_t i = 0; i < completion->choice_count; i++) {
        free_drawing(&completion->choices[i]);
        dsv4_record_free(&completion->choices[i].prompt_record);
        dsv4_record_free(&completion->choices[i].record);
    }
    free(completion->choices);
    json_decref(completion->model);
    json_decref(completion->stop_strings);
    dsv4_prompt_free(&completion->prompt);
    *completion = (dsv4_completion){0};
}

dsv4_status dsv4_drawing_emit(dsv4_drawing *drawing, int32_t token, dsv4_error *err)
{
    dsv4_reply *reply = &drawing->sequence.reply;
    if (!drawing->transcript.stop.strings)
        return DSV4_OK;
    DSV4_TRY(dsv4_transcript_add(&drawing->transcript, token,
                                 reply->finish == DSV4_FINISH_END_TOKEN, err));
    if (drawing->transcript.stop.found)
        reply->finish = DSV4_FINISH_STOP_STRING;
    return DSV4_OK;
}

dsv4_status dsv4_drawing_restore(dsv4_drawing *drawing, const dsv4_reply_record *record,
                                 dsv4_error *err)
{
    dsv4_reply *reply = &drawing->sequence.reply;
    if (record->columns < dsv4_logprob_columns(&reply->params))
        return DSV4_OK;
    for (size_t i = 0; i < record->count && reply->finish == DSV4_UNFINISHED; i++) {
        if (reply->logprobs) {
            const dsv4_logprobs logprobs = dsv4_record_logprobs(record, i);
            dsv4_reply_set_logprobs(reply, &logprobs);
        }
        dsv4_reply_commit(reply, record->tokens[i]);
        DSV4_TRY(dsv4_drawing_emit(drawing, record->tokens[i], err));
    }
    reply->mu = record->mu;
    return DSV4_OK;
}

dsv4_status dsv4_drawing_conclude(dsv4_drawing *drawing, dsv4_error *err)
{
    dsv4_choice *choice = drawing->choice;
    const dsv4_reply *reply = &drawing->sequence.reply;
    DSV4_TRY(dsv4_record_of_reply(reply, &choice->record, err));
    choice->finish = reply->finish;
    choice->fault = reply->finish == DSV4_FINISH_ERROR ? reply->fault : (dsv4_sample_fault){0};
    choice->reasoning_was_cut = dsv4_budget_has_cut(&reply->params.budget, reply->budget);
    choice->cached = drawing->sequence.cached;
    choice->completion->unfinished--;
    free_drawing(choice);
    return DSV4_OK;
}
