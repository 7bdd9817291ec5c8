#include "rank/sample/reply.h"

#include <string.h>

#include "rank/sample/mirostat.h"
#include "rank/sample/seed.h"

dsv4_status dsv4_reply_scratch_init(dsv4_sampler *scratch, size_t vocabulary, size_t context,
                                    dsv4_error *err)
{
    return dsv4_sampler_init(scratch, &(dsv4_sampling){0}, vocabulary, context + DSV4_MAX_AHEAD,
                             err);
}

dsv4_status dsv4_reply_init(dsv4_reply *reply, const dsv4_reply_params *params,
                            const int32_t *prompt, const dsv4_sampler *scratch, dsv4_error *err)
{
    *reply = (dsv4_reply){
        .params = *params,
        .digest = params->seed,
        .finish = params->limit > 0 ? DSV4_UNFINISHED : DSV4_FINISH_LENGTH,
        .mu = dsv4_mirostat_first_mu(&params->sampling),
        .sampled.token = -1,
    };
    DSV4_TRY(dsv4_sampler_init_sharing(&reply->sampler, &params->sampling, scratch, err));
    dsv4_arena *arena = &reply->sampler.arena;
    const size_t longest = params->prompt_length + params->limit + DSV4_MAX_AHEAD;
    reply->history = dsv4_arena_take(arena, longest, sizeof *reply->history);
    if (params->wants_logprobs)
        reply->logprobs = dsv4_arena_take(arena, params->limit + 1,
                                          dsv4_logprob_columns(params) * sizeof *reply->logprobs);
    if (arena->failed)
        return DSV4_NO_MEMORY(err);
    memcpy(reply->history, prompt, params->prompt_length * sizeof *prompt);
    reply->tokens = reply->history + params->prompt_length;
    return DSV4_OK;
}

void dsv4_reply_free(dsv4_reply *reply)
{
    dsv4_matcher_free(&reply->matcher);
    dsv4_sampler_free(&reply->sampler);
    reply->history = reply->tokens = NULL;
    reply->logprobs = NULL;
}

static dsv4_end_tokens end_tokens_of(const dsv4_reply *reply)
{
    return (dsv4_end_tokens){reply->params.end_tokens, reply->params.end_token_count};
}

dsv4_status dsv4_reply_constrain(dsv4_reply *reply, dsv4_grammar *grammar, dsv4_error *err)
{
    return dsv4_matcher_init(&reply->matcher, grammar, reply->sampler.masker,
                             reply->params.in_reasoning, err);
}

/* Moves the matcher over as many as it allows. An end token is the last. */
static size_t follow(dsv4_reply *reply, const int32_t *tokens, size_t count)
{
    for (size_t i = 0; reply->matcher.grammar && i < count; i++) {
        if (dsv4_is_end_token(end_tokens_of(reply), tokens[i]))
            return i + dsv4_matcher_may_end(&reply->matcher);
        if (!dsv4_matcher_add(&reply->matcher, tokens[i]))
            return i;
    }
    return count;
}

size_t dsv4_reply_allowed(dsv4_reply *reply, const int32_t *tokens, size_t count)
{
    const dsv4_mark mark = dsv4_matcher_mark(&reply->matcher);
    const size_t allowed = follow(reply, tokens, count);
    dsv4_matcher_rewind(&reply->matcher, &mark);
    return allowed;
}

static void follow_committed(dsv4_reply *reply, int32_t token)
{
    if (!reply->matcher.grammar)
        return;
    follow(reply, &token, 1);
    dsv4_matcher_settle(&reply->matcher);
}

void dsv4_reply_catch_up(dsv4_reply *reply)
{
    for (size_t i = 0; i < reply->count; i++)
        follow_committed(reply, reply->tokens[i]);
}

void dsv4_reply_set_logprobs(dsv4_reply *reply, const dsv4_logprobs *logprobs)
{
    const size_t columns = dsv4_logprob_columns(&reply->params);
    dsv4_logprobs_pack(logprobs, columns, reply->logprobs + reply->count * columns);
}

dsv4_logprobs dsv4_reply_logprobs(const dsv4_reply *reply, size_t index)
{
    const size_t columns = dsv4_logprob_columns(&reply->params);
    return dsv4_logprobs_unpack(reply->logprobs + index * columns, columns);
}

static dsv4_status sample_after(dsv4_reply *reply, size_t count, const float *logits,
                                dsv4_sampled *out, dsv4_error *err)
{
    const dsv4_reply_params *params = &reply->params;
    const size_t position = params->prompt_length + count;
    const dsv4_occasion occasion = {
        params->seed, position,           {reply->history, position, count},
        reply->mu,    params->end_tokens, count < params->min_tokens ? params->end_token_count : 0};
    if (reply->matcher.grammar)
        return dsv4_sample_constrained(&reply->sampler, &reply->matcher, end_tokens_of(reply),
                                       logits, occasion, out, err);
    return dsv4_sample(&reply->sampler, logits, &occasion, out, err);
}

dsv4_status dsv4_reply_choose(dsv4_reply *reply, const float *logits, int32_t *token,
                              dsv4_error *err)
{
    const dsv4_reply_params *params = &reply->params;
    dsv4_sampled draw;
    const dsv4_status status = sample_after(reply, reply->count, logits, &draw, err);
    reply->fault = (dsv4_sample_fault){draw.status, draw.token, (uint32_t)dsv4_reply_length(reply)};
    DSV4_TRY(status);
    reply->sampled = draw;
    *token =
        dsv4_budget_apply(&params->budget, reply->budget, params->limit - reply->count, draw.token);
    if (reply->logprobs) {
        dsv4_logprobs logprobs;
        dsv4_logprobs_of(logits, reply->sampler.vocabulary, *token, params->alternatives,
                         &logprobs);
        dsv4_reply_set_logprobs(reply, &logprobs);
    }
    return DSV4_OK;
}

dsv4_status dsv4_reply_guess(dsv4_reply *reply, const float *logits, const int32_t *ahead,
                             size_t count, int32_t *token, dsv4_error *err)
{
    if (count > DSV4_MAX_AHEAD)
        return DSV4_FAIL(err, "a guess can look %d tokens ahead, not %zu", DSV4_MAX_AHEAD, count);
    if (count > 0)
        memmove(reply->tokens + reply->count, ahead, count * sizeof *ahead);
    dsv4_sampled draw;
    const dsv4_mark mark = dsv4_matcher_mark(&reply->matcher);
    follow(reply, reply->tokens + reply->count, count);
    const dsv4_status status = sample_after(reply, reply->count + count, logits, &draw, err);
    dsv4_matcher_rewind(&reply->matcher, &mark);
    if (status == DSV4_OK)
        *token = draw.token;
    return status;
}

void dsv4_reply_commit(dsv4_reply *reply, int32_t token)
{
    const dsv4_reply_params *params = &reply->params;
    if (token == reply->sampled.token)
        reply->mu = reply->sampled.next_mu;
    reply->sampled.token = -1;
    reply->budget =
        dsv4_budget_after(&params->budget, reply->budget, params->limit - reply->count, token);
    follow_committed(reply, token);
    /* A call that begins in the reasoning ends it too. */
    reply->budget.closed |= reply->matcher.grammar && !dsv4_matcher_is_free(&reply->matcher);

    reply->tokens[reply->count++] = token;
    reply->digest = dsv4_token_key(dsv4_position_key(reply->digest, reply->count), (uint64_t)token);
    if (reply->count == params->limit)
        reply->finish = DSV4_FINISH_LENGTH;
    if (dsv4_is_end_token(end_tokens_of(reply), token))
        reply->finish = DSV4_FINISH_END_TOKEN;
}

static dsv4_status token_of_row(dsv4_reply *reply, const dsv4_round_output *output, size_t row,
                                int32_t *token, dsv4_error *err)
{
    if (output->logits)
        return dsv4_reply_choose(reply, output->logits + row * reply->sampler.vocabulary, token,
                                 err);
    reply->fault = output->fault;
    DSV4_TRY(dsv4_explain_sample_fault(output->fault, err));
    if (row >= output->token_count)
        return DSV4_FAIL(err, "a step gave %zu tokens, which is too few", output->token_count);
    *token = output->tokens[row];
    reply->mu = output->mu;
    if (reply->logprobs && output->logprobs)
        dsv4_reply_set_logprobs(reply, &output->logprobs[row]);
    return DSV4_OK;
}

dsv4_status dsv4_reply_commit_round(dsv4_reply *reply, const dsv4_round_output *output,
                                    dsv4_round *round, dsv4_error *err)
{
    for (size_t i = 0; reply->finish == DSV4_UNFINISHED; i++) {
        int32_t token = -1;
        const dsv4_status status = token_of_row(reply, output, i, &token, err);
        /* A later row only ends the round, since a stop string that rank 0 alone knows may come
         * first. If the row is needed, it fails as the first of the next round. */
        if (status != DSV4_OK && i > 0)
            reply->fault = (dsv4_sample_fault){0};
        if (status != DSV4_OK)
            return i == 0 ? status : DSV4_OK;
        dsv4_reply_commit(reply, token);
        if (round->on_token)
            DSV4_TRY(round->on_token(round->context, err));
        if (i == round->draft_count || token != round->drafts[i])
            break;
        round->accepted++;
    }
    return DSV4_OK;
}

size_t dsv4_drafts_that_fit(const dsv4_reply *reply, size_t wanted)
{
    return reply->finish == DSV4_UNFINISHED
               ? dsv4_min(wanted, reply->params.limit - reply->count - 1)
               : 0;
}
