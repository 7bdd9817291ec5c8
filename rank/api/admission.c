#include "rank/api/admission.h"

#include <inttypes.h>
#include <string.h>

#include "base/log.h"
#include "io/text/dialect.h"
#include "io/text/encoder.h"
#include "io/text/python_json.h"
#include "rank/api/biases.h"
#include "rank/api/breakers.h"
#include "rank/api/chain.h"
#include "rank/sample/seed.h"

/* OpenAI's words, by which clients know to shorten a conversation. */
#define OVERFLOW "This model's maximum context length is %zu tokens. However, "

dsv4_status dsv4_check_prompt(const dsv4_tokens *prompt, const dsv4_config *config, size_t context,
                              dsv4_error *err)
{
    const size_t vocabulary = config->shape.vocabulary;
    if (prompt->count == 0)
        return DSV4_REFUSE(err, "the prompt is empty");
    for (size_t i = 0; i < prompt->count; i++)
        if ((size_t)prompt->ids[i] >= vocabulary)
            return DSV4_REFUSE(err,
                               "token id %d at position %zu is out of range: the model's "
                               "vocabulary has the ids 0 to %zu",
                               prompt->ids[i], i, vocabulary - 1);
    if (prompt->count > context)
        return DSV4_REFUSE_AS(
            err, DSV4_CONTEXT_OVERFLOW,
            OVERFLOW "the prompt's %zu tokens exceed the context of %zu; shorten it%s", context,
            prompt->count, context, context < config->context ? " or raise -c" : "");
    return DSV4_OK;
}

static dsv4_status settle_limit(int64_t asked, const dsv4_prompt *prompt, size_t context,
                                size_t *limit, dsv4_error *err)
{
    const size_t length = prompt->tokens.count, room = context - length;
    *limit = asked == DSV4_UNSET ? dsv4_min(prompt->default_length, room)
             : asked < 0         ? room
                                 : (size_t)asked;
    if (*limit > room)
        return DSV4_REFUSE_AS(err, DSV4_CONTEXT_OVERFLOW,
                              OVERFLOW
                              "the prompt's %zu tokens and %zu new ones exceed the context "
                              "of %zu; at most %zu new ones fit",
                              context, length, *limit, context, room);
    if (room == 0 && asked != 0)
        return DSV4_REFUSE_AS(
            err, DSV4_CONTEXT_OVERFLOW,
            OVERFLOW "the prompt's %zu tokens fill the context, leaving no room for a reply",
            context, length);
    return DSV4_OK;
}

static dsv4_status settle_ending(const dsv4_sampling_flags *flags, const dsv4_config *config,
                                 dsv4_reply_params *params, dsv4_error *err)
{
    params->min_tokens = dsv4_count_or(flags->min_tokens, 0);
    params->end_token_count = config->end_token_count;
    memcpy(params->end_tokens, config->end_tokens, sizeof config->end_tokens);
    const json_t *ids = flags->stop_tokens;
    bool valid = !ids || (json_is_array(ids) && json_array_size(ids) <= DSV4_MAX_STOP_TOKENS);
    for (size_t i = 0; valid && i < json_array_size(ids); i++) {
        json_int_t id = -1;
        valid =
            dsv4_json_whole(json_array_get(ids, i), &id) && (size_t)id < config->shape.vocabulary;
        params->end_tokens[params->end_token_count++] = (int32_t)id;
    }
    return valid
               ? DSV4_OK
               : DSV4_REFUSE(
                     err,
                     "stop_token_ids in the request must be an array of up to %d ids from 0 to %zu",
                     DSV4_MAX_STOP_TOKENS, config->shape.vocabulary - 1);
}

static dsv4_status settle_seed(const dsv4_sampling_flags *flags, const dsv4_tokens *prompt,
                               uint64_t *seed, dsv4_error *err)
{
    const int64_t salt = flags->salt == DSV4_UNSET ? 0 : flags->salt;
    if (flags->seed == DSV4_UNSET)
        return dsv4_seed_of_prompt(prompt->ids, prompt->count, salt, seed, err);
    if (salt != 0)
        return DSV4_REFUSE(err, "--seed-salt changes the prompt's hash, which a given seed "
                                "replaces; use one or the other");
    *seed = (uint64_t)flags->seed;
    if (flags->seed >= 0)
        return DSV4_OK;
    DSV4_TRY(dsv4_random_seed(seed, err));
    dsv4_log("random seed: %" PRIu64, *seed);
    return DSV4_OK;
}

static dsv4_status take_lead_in(const char *message, const dsv4_tokenizer *tokenizer,
                                dsv4_budget *budget, dsv4_error *err)
{
    dsv4_encoder encoder = {.tokenizer = tokenizer};
    dsv4_tokens tokens = {0};
    dsv4_encoder_write_text(&encoder, message, strlen(message));
    dsv4_status status = dsv4_encoder_finish(&encoder, &tokens, err);
    if (status == DSV4_OK && tokens.count >= DSV4_MAX_CLOSE_TOKENS)
        status = DSV4_REFUSE(err, "it has %zu tokens, and at most %d fit", tokens.count,
                             DSV4_MAX_CLOSE_TOKENS - 1);
    if (status != DSV4_OK)
        dsv4_error_prefix(err, "--reasoning-budget-message");
    for (size_t i = 0; status == DSV4_OK && i < tokens.count; i++)
        budget->close[budget->close_count++] = tokens.ids[i];
    dsv4_tokens_free(&tokens);
    return status;
}

static dsv4_status settle_budget(const dsv4_sampling_flags *flags, const dsv4_prompt *prompt,
                                 const dsv4_tokenizer *tokenizer, size_t vocabulary,
                                 dsv4_reply_params *params, dsv4_error *err)
{
    if (!tokenizer && (flags->reasoning_budget >= 0 || flags->reasoning_reserve > 0))
        return DSV4_REFUSE(err, "a thinking budget needs the model's tokenizer, to find </think>");
    dsv4_budget *budget = &params->budget;
    budget->reserve = dsv4_budget_reserve(params->limit, dsv4_count_or(flags->reasoning_reserve, 0),
                                          dsv4_count_or(flags->reasoning_budget, SIZE_MAX));
    if (!prompt->in_reasoning || budget->reserve == 0)
        return DSV4_OK;
    if (flags->budget_message)
        DSV4_TRY(take_lead_in(flags->budget_message, tokenizer, budget, err));
    budget->close[budget->close_count++] = dsv4_tokenizer_find(tokenizer, DSV4_TOKEN_THINK_END);
    for (size_t i = 0; i < budget->close_count; i++)
        if ((size_t)budget->close[i] >= vocabulary)
            return DSV4_REFUSE(err, "the model's vocabulary lacks a token that the thinking budget "
                                    "needs to end reasoning");
    return DSV4_OK;
}

static dsv4_status settle_tables(const dsv4_sampling_flags *flags, const dsv4_tokenizer *tokenizer,
                                 const dsv4_config *config, dsv4_admission *out, dsv4_error *err)
{
    dsv4_sampling *sampling = &out->params.sampling;
    /* Calls in its history would tempt the model, even with the tools left out. */
    const int32_t banned =
        tokenizer && flags->forbids_calls ? dsv4_tokenizer_find(tokenizer, DSV4_TOKEN_DSML) : -1;
    DSV4_TRY(dsv4_collect_biases(flags, config, banned, &out->biases, err));
    if (dsv4_chain_has(sampling, DSV4_DRY))
        DSV4_TRY(
            dsv4_collect_breakers(flags, tokenizer, config->shape.vocabulary, &out->breakers, err));
    sampling->bias_count = out->biases.size / sizeof(dsv4_bias);
    sampling->breaker_count = out->breakers.size / sizeof(dsv4_breaker);
    DSV4_TRY(dsv4_take_strings(&flags->stop_strings, "--stop", flags->given_stop_strings, "stop",
                               &out->stop_strings, err));
    if (json_array_size(out->stop_strings) > 0 && !tokenizer)
        return DSV4_REFUSE(err, "stop strings need the model's tokenizer");
    return DSV4_OK;
}

static dsv4_status settle_constraint(const dsv4_api_config *config, dsv4_answer_format format,
                                     const dsv4_prompt *prompt, dsv4_grammar **out, dsv4_error *err)
{
    const dsv4_constraint constraint = {format,
                                        prompt->tools,
                                        prompt->markup,
                                        prompt->must_call,
                                        prompt->makes_one_call,
                                        prompt->lead_in.size > 0,
                                        {prompt->continued.data, prompt->continued.size}};
    if (!dsv4_constrains(&constraint))
        return DSV4_OK;
    if (!config->tokenizer || config->model->end_token_count == 0)
        return DSV4_REFUSE(err, "%s needs a model with a tokenizer and an end token",
                           prompt->tools ? "a call of a tool" : format.name);
    return config->grammars ? dsv4_grammar_cache_get(config->grammars, &constraint, out, err)
                            : dsv4_constraint_compile(&constraint, out, err);
}

dsv4_status dsv4_admit(const dsv4_api_config *config, const dsv4_sampling_flags *flags,
                       const dsv4_prompt *prompt, dsv4_admission *out, dsv4_error *err)
{
    *out = (dsv4_admission){
        .params = {.prompt_length = prompt->tokens.count,
                   .wants_logprobs = flags->alternatives != DSV4_UNSET || config->keeps_logprobs,
                   .alternatives = dsv4_count_or(flags->alternatives, 0),
                   .in_reasoning = prompt->in_reasoning},
    };
    dsv4_reply_params *params = &out->params;
    const dsv4_config *model = config->model;
    DSV4_TRY(dsv4_build_chain(flags, &params->sampling, err));
    DSV4_TRY(settle_tables(flags, config->tokenizer, model, out, err));
    DSV4_TRY(settle_limit(flags->limit, prompt, config->context, &params->limit, err));
    DSV4_TRY(settle_ending(flags, model, params, err));
    DSV4_TRY(settle_budget(flags, prompt, config->tokenizer, model->shape.vocabulary, params, err));
    DSV4_TRY(settle_constraint(config, flags->format, prompt, &out->grammar, err));
    return settle_seed(flags, &prompt->tokens, &params->seed, err);
}

dsv4_status dsv4_api_config_check(const dsv4_api_config *config, dsv4_error *err)
{
    dsv4_sampling_flags flags = *config->sampling;
    if (flags.seed == -1)
        return DSV4_REFUSE(err, "a random seed could not be repeated; --seed-salt gives other "
                                "answers that can");
    flags.limit = 0;
    dsv4_admission admission;
    const dsv4_status status =
        dsv4_admit(config, &flags, &(dsv4_prompt){{&(int32_t){0}, 1}}, &admission, err);
    dsv4_admission_free(&admission);
    return status;
}

void dsv4_admission_free(dsv4_admission *admission)
{
    dsv4_buffer_free(&admission->biases);
    dsv4_buffer_free(&admission->breakers);
    json_decref(admission->stop_strings);
    dsv4_grammar_release(admission->grammar);
    admission->stop_strings = NULL;
    admission->grammar = NULL;
}
