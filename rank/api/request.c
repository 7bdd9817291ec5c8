#include "rank/api/request.h"

#include <stdlib.h>
#include <string.h>

#include "io/text/dialect.h"
#include "rank/api/repeats.h"
#include "rank/sample/seed.h"

enum { MOST_ECHOED = 1 << 20 };
enum { LEAST_STRETCH = 32 }; /* tokens; fewer are not worth a place in the prefix cache */

dsv4_transcript dsv4_choice_transcript(const dsv4_choice *choice)
{
    const dsv4_request *request = choice->request;
    dsv4_transcript transcript = dsv4_transcript_start(
        request->config->tokenizer, choice->prompt->in_reasoning && !request->is_raw_text,
        request->stop_strings);
    dsv4_transcript_lead_in(&transcript, choice->prompt);
    transcript.min_tokens = request->min_tokens;
    return transcript;
}

static void free_sequence(dsv4_choice *choice)
{
    if (choice->sequence)
        dsv4_reply_free(&choice->sequence->reply);
    free(choice->sequence);
    choice->sequence = NULL;
    dsv4_transcript_free(&choice->stop_search);
}

/* ---- in the engine ---- */

static dsv4_status tell(const dsv4_output *output, dsv4_error *err)
{
    return output->request->listener(output->request->listener_context, output, err);
}

static dsv4_status look_for_stop(dsv4_choice *choice, dsv4_error *err)
{
    dsv4_reply *reply = &choice->sequence->reply;
    if (!choice->stop_search.stop.strings)
        return DSV4_OK;
    DSV4_TRY(dsv4_transcript_add(&choice->stop_search, reply->tokens[reply->count - 1],
                                 reply->finish == DSV4_FINISH_END_TOKEN, err));
    if (choice->stop_search.stop.found)
        reply->finish = DSV4_FINISH_STOP_STRING;
    return DSV4_OK;
}

/* A client may send a reply back with its content trimmed or its calls spelt otherwise. Then the
 * prefix up to where the content or the calls begin still serves, as long as reasoning is kept. */
static bool ends_a_part(const dsv4_reply *reply, const dsv4_tokenizer *tokenizer)
{
    const int32_t think_end = dsv4_tokenizer_find(tokenizer, DSV4_TOKEN_THINK_END);
    const int32_t markup = dsv4_tokenizer_find(tokenizer, DSV4_TOKEN_DSML);
    const int32_t *last = reply->tokens + reply->count - 1, *first = last;
    if (*last != think_end && *last != markup)
        return false;
    while (first > reply->tokens && first[-1] != think_end && first[-1] != markup)
        first--;
    return last - first >= LEAST_STRETCH && (first == reply->tokens || first[-1] != markup);
}

static dsv4_status on_token(dsv4_sequence *sequence, dsv4_error *err)
{
    dsv4_choice *choice = sequence->owner;
    dsv4_request *request = choice->request;
    const dsv4_api_config *config = request->config;
    const dsv4_reply *reply = &sequence->reply;
    sequence->keeps |=
        (request->caches_prompt && reply->count == 1) ||
        (request->has_tools && config->serves && ends_a_part(reply, config->tokenizer));
    dsv4_output output = {request, DSV4_OUTPUT_TOKEN, choice->index,
                          reply->tokens[reply->count - 1], reply->finish == DSV4_FINISH_END_TOKEN};
    output.cached = sequence->cached;
    if (request->shows_logprobs)
        output.logprobs = dsv4_reply_logprobs(reply, reply->count - 1);
    DSV4_TRY(tell(&output, err));
    return look_for_stop(choice, err);
}

static dsv4_status on_scores(dsv4_sequence *sequence, size_t position, size_t rows,
                             const dsv4_round_output *output, dsv4_error *err)
{
    (void)position, (void)rows, (void)output, (void)err;
    sequence->keeps = true; /* a prompt is scored only to be cached */
    return DSV4_OK;
}

static dsv4_status on_capture(dsv4_sequence *sequence, size_t track, size_t end, size_t rows,
                              const void *items, dsv4_error *err)
{
    const dsv4_choice *choice = sequence->owner;
    return tell(
        &(dsv4_output){choice->request, DSV4_OUTPUT_TRACK, .track = track, end, rows, items}, err);
}

/* A finished choice may wait long for the others, and should be small meanwhile. */
static dsv4_status on_finish(dsv4_sequence *sequence, dsv4_error *err)
{
    dsv4_choice *choice = sequence->owner;
    dsv4_request *request = choice->request;
    const dsv4_reply *reply = &sequence->reply;
    DSV4_TRY(dsv4_record_of_reply(reply, &choice->record, err));
    /* An answer that a stop string has cut is not in its format, and must not pass for whole. */
    const bool is_cut = reply->finish == DSV4_FINISH_STOP_STRING &&
                        (request->has_format || choice->prompt->must_call);
    choice->finish = is_cut ? DSV4_FINISH_LENGTH : reply->finish;
    choice->fault = reply->fault;
    choice->reasoning_was_cut = dsv4_budget_has_cut(&reply->params.budget, reply->budget);
    choice->cached = sequence->cached;
    free_sequence(choice);
    DSV4_TRY(tell(&(dsv4_output){request, DSV4_OUTPUT_CHOICE, choice->index}, err));
    return --request->unfinished > 0 ? DSV4_OK
                                     : tell(&(dsv4_output){request, DSV4_OUTPUT_END}, err);
}

dsv4_status dsv4_choice_resume(dsv4_choice *choice, const dsv4_reply_record *record,
                               dsv4_error *err)
{
    dsv4_reply *reply = &choice->sequence->reply;
    if (record->columns < dsv4_logprob_columns(&reply->params) ||
        dsv4_reply_allowed(reply, record->tokens, record->count) < record->count)
        return DSV4_OK;
    for (size_t i = 0; i < record->count && reply->finish == DSV4_UNFINISHED; i++) {
        if (reply->logprobs) {
            const dsv4_logprobs logprobs = dsv4_record_logprobs(record, i);
            dsv4_reply_set_logprobs(reply, &logprobs);
        }
        dsv4_reply_commit(reply, record->tokens[i]);
        DSV4_TRY(look_for_stop(choice, err));
    }
    reply->mu = record->mu;
    return DSV4_OK;
}

static dsv4_turn_tokens turn_tokens_of(const dsv4_request *request)
{
    const char *const texts[] = {DSV4_TOKEN_USER, DSV4_TOKEN_ASSISTANT,
                                 dsv4_dialect_v41.system_token};
    dsv4_turn_tokens tokens = {0};
    while (request->config->serves && !request->is_raw_text && tokens.count < DSV4_COUNT(texts)) {
        tokens.at[tokens.count] =
            dsv4_tokenizer_find(request->config->tokenizer, texts[tokens.count]);
        tokens.count++;
    }
    return tokens;
}

static void ready_sequences(dsv4_request *request)
{
    for (size_t i = 0; i < request->choice_count; i++) {
        dsv4_sequence *sequence = request->choices[i].sequence;
        sequence->scope = request->cache_scope;
        sequence->captures = request->captures && i == 0;
        sequence->preamble = request->preamble;
        sequence->is_last_of_preamble =
            request->is_last_of_preamble && i + 1 == request->choice_count;
        sequence->turn_tokens = turn_tokens_of(request);
        if (request->caches_prompt && sequence->reply.params.limit == 0) {
            sequence->score_end = sequence->reply.params.prompt_length;
            sequence->score_first = sequence->score_end - 1;
        }
    }
}

dsv4_status dsv4_request_submit(dsv4_request *request, const dsv4_replicas *replicas,
                                dsv4_placement_hook *on_placed, dsv4_listener *listener,
                                void *context, dsv4_error *err)
{
    request->listener = listener;
    request->listener_context = context;
    if (request->config->serves &&
        !(request->groups = calloc(replicas->count, sizeof *request->groups)))
        return DSV4_NO_MEMORY(err);
    ready_sequences(request);
    for (size_t first = 0; first < request->choice_count; first += request->samples) {
        const dsv4_choice *choices = request->choices + first;
        dsv4_engine *engine =
            dsv4_replicas_choose(replicas, choices[request->samples - 1].sequence);
        if (on_placed)
            DSV4_TRY(on_placed(context, engine, choices, err));
        for (size_t i = 0; i < request->samples; i++) {
            if (request->groups)
                choices[i].sequence->group = &request->groups[engine - replicas->engines];
            DSV4_TRY(dsv4_engine_add(engine, choices[i].sequence, err));
        }
    }
    return DSV4_OK;
}

dsv4_status dsv4_request_cancel(dsv4_request *request, dsv4_error *err)
{
    for (size_t i = 0; i < request->choice_count; i++)
        if (request->choices[i].sequence)
            DSV4_TRY(dsv4_sequence_cancel(request->choices[i].sequence, err));
    return DSV4_OK;
}

dsv4_status dsv4_request_check(const dsv4_request *request, dsv4_error *err)
{
    for (size_t i = 0; i < request->choice_count; i++)
        DSV4_TRY(dsv4_explain_sample_fault(request->choices[i].fault, err));
    return DSV4_OK;
}

/* ---- admission ---- */

typedef struct {
    dsv4_sampling_flags flags;
    size_t earlier;          /* samples of the prompt at hand */
    size_t logprobs, echoed; /* the most that the prompts so far can come to */
} admitting;

static dsv4_status count_logprobs(const dsv4_request *request, const dsv4_reply_params *params,
                                  admitting *a, dsv4_error *err)
{
    const size_t each =
        request->shows_logprobs ? request->samples * dsv4_logprob_columns(params) : 0;
    const size_t echoed = request->echoes ? params->prompt_length : 0;
    a->logprobs += each * (params->limit + echoed);
    a->echoed += dsv4_max(each, request->samples) * echoed;
    if (request->shows_prompt_logprobs)
        a->echoed += request->samples * (1 + request->prompt_alternatives) * params->prompt_length;
    if (each > 0 && request->config->bounds_logprobs && a->logprobs > DSV4_MAX_LOGPROBS)
        return DSV4_REFUSE(err,
                           "a request takes at most %d log-probabilities, and this one could come "
                           "to %zu; lower n or top_logprobs, or set max_tokens to %zu or less",
                           DSV4_MAX_LOGPROBS, a->logprobs,
                           DSV4_MAX_LOGPROBS / each / request->prompt_count);
    const size_t most = request->config->serves ? MOST_ECHOED : DSV4_MAX_LOGPROBS;
    if (a->echoed > most)
        return DSV4_REFUSE(err,
                           "an echo has at most %zu tokens, alternatives and prompt_logprobs "
                           "included; ask for fewer at once",
                           most);
    return DSV4_OK;
}

static dsv4_status start_choice(dsv4_choice *choice, const dsv4_admission *admission,
                                dsv4_error *err)
{
    static const dsv4_sequence_hooks HOOKS = {on_token, on_scores, on_finish, on_capture};
    const dsv4_request *request = choice->request;
    const dsv4_tokens *prompt = &choice->prompt->tokens;
    dsv4_sequence *sequence = choice->sequence = malloc(sizeof *sequence);
    if (!sequence)
        return DSV4_NO_MEMORY(err);
    *sequence = (dsv4_sequence){.hooks = &HOOKS, .owner = choice};
    dsv4_reply_params params = admission->params;
    params.seed = choice->seed;
    dsv4_reply *reply = &sequence->reply;
    DSV4_TRY(dsv4_reply_init(reply, &params, prompt->ids, request->config->scratch, err));
    if (admission->grammar)
        DSV4_TRY(dsv4_reply_constrain(reply, admission->grammar, err));
    if (admission->biases.size > 0)
        memcpy(reply->sampler.biases, admission->biases.data, admission->biases.size);
    if (admission->breakers.size > 0)
        memcpy(reply->sampler.repetition.breakers, admission->breakers.data,
               admission->breakers.size);
    if (json_array_size(request->stop_strings) > 0)
        choice->stop_search = dsv4_choice_transcript(choice);
    const bool is_echoed = dsv4_echoed_logprobs(choice) > 0;
    if (!is_echoed && !request->shows_prompt_logprobs)
        return DSV4_OK;
    const size_t alternatives =
        dsv4_max(is_echoed ? request->alternatives : 0, request->prompt_alternatives);
    sequence->ratings = choice->ratings =
        dsv4_ratings_make(*prompt->ids, prompt->count, alternatives);
    return choice->ratings ? DSV4_OK : DSV4_NO_MEMORY(err);
}

static dsv4_status start_choices(dsv4_request *request, const dsv4_prompt *prompt,
                                 const dsv4_admission *admission, admitting *a, dsv4_error *err)
{
    DSV4_TRY(count_logprobs(request, &admission->params, a, err));
    request->min_tokens = admission->params.min_tokens;
    if (!request->stop_strings)
        request->stop_strings = json_incref(admission->stop_strings);
    for (size_t i = 0; i < request->samples; i++) {
        dsv4_choice *choice = &request->choices[request->choice_count];
        *choice = (dsv4_choice){request, request->choice_count++, prompt,
                                dsv4_seed_of_choice(admission->params.seed, i)};
        if (a->flags.seed == DSV4_UNSET && a->earlier + i > 0)
            DSV4_TRY(dsv4_seed_of_prompt(prompt->tokens.ids, prompt->tokens.count,
                                         dsv4_salt_of_choice(a->flags.salt, a->earlier, i),
                                         &choice->seed, err));
        DSV4_TRY(start_choice(choice, admission, err));
    }
    return DSV4_OK;
}

static dsv4_status admit_prompt(dsv4_request *request, const dsv4_prompt *prompt, admitting *a,
                                dsv4_error *err)
{
    const dsv4_api_config *config = request->config;
    DSV4_TRY(dsv4_check_prompt(&prompt->tokens, config->model, config->context, err));
    dsv4_sampling_flags flags = a->flags;
    if (request->lowers_limit && flags.limit > (int64_t)(config->context - prompt->tokens.count))
        flags.limit = -1;
    dsv4_admission admission;
    dsv4_status status = dsv4_admit(config, &flags, prompt, &admission, err);
    if (status == DSV4_OK)
        status = start_choices(request, prompt, &admission, a, err);
    dsv4_admission_free(&admission);
    return status;
}

dsv4_status dsv4_request_admit(dsv4_request *request, const dsv4_sampling_flags *flags,
                               size_t earlier, dsv4_error *err)
{
    const size_t prompts = request->prompt_count;
    admitting a = {*flags};
    if (flags->salt == DSV4_UNSET) {
        a.flags.salt = 0;
        if (flags->seed == DSV4_UNSET && request->config->serves)
            DSV4_TRY(dsv4_random_seed((uint64_t *)&a.flags.salt, err));
    }
    request->has_format = flags->format.kind != DSV4_ANY_ANSWER;
    request->shows_logprobs = flags->alternatives != DSV4_UNSET;
    request->alternatives = dsv4_count_or(flags->alternatives, 0);
    request->choices = calloc(prompts * request->samples, sizeof *request->choices);
    dsv4_status status = request->choices ? DSV4_OK : DSV4_NO_MEMORY(err);

    dsv4_repeats repeats = {0};
    for (size_t i = 0; status == DSV4_OK && prompts > 1 && i < prompts; i++)
        status = dsv4_repeats_add(&repeats, i, &request->prompts[i].tokens, request->samples, err);
    if (status == DSV4_OK)
        status = dsv4_repeats_count(&repeats, err);
    for (size_t i = 0; status == DSV4_OK && i < prompts; i++) {
        a.earlier = earlier + dsv4_repeats_before(&repeats, i);
        status = admit_prompt(request, &request->prompts[i], &a, err);
        if (status != DSV4_OK && prompts > 1)
            dsv4_error_prefix(err, "prompt[%zu]", i);
    }
    dsv4_repeats_free(&repeats);
    request->unfinished = request->choice_count;
    return status;
}

dsv4_status dsv4_request_make_prompts(dsv4_request *request, size_t count, dsv4_error *err)
{
    request->prompts = calloc(count, sizeof *request->prompts);
    request->prompt_count = request->prompts ? count : 0;
    return request->prompts ? DSV4_OK : DSV4_NO_MEMORY(err);
}

void dsv4_request_free(dsv4_request *request)
{
    for (size_t i = 0; i < request->choice_count; i++) {
        free_sequence(&request->choices[i]);
        dsv4_ratings_release(request->choices[i].ratings);
        dsv4_record_free(&request->choices[i].record);
    }
    for (size_t i = 0; i < request->prompt_count; i++)
        dsv4_prompt_free(&request->prompts[i]);
    free(request->choices);
    free(request->prompts);
    free(request->groups);
    json_decref(request->model);
    json_decref(request->notes);
    json_decref(request->stop_strings);
    *request = (dsv4_request){0};
}
