#include "rank/engine/loop.h"

static dsv4_status token_of_row(dsv4_reply *reply, const dsv4_round_output *next, size_t row,
                                int32_t *token, dsv4_error *err)
{
    if (next->logits)
        return dsv4_reply_choose(reply, next->logits + row * reply->sampler.vocabulary, token, err);
    reply->fault = next->fault;
    DSV4_TRY(dsv4_explain_sample_fault(next->fault, err));
    if (row >= next->token_count)
        return DSV4_FAIL(err, "a step gave %zu tokens, which is too few", next->token_count);
    *token = next->tokens[row];
    reply->mu = next->mu;
    if (reply->logprobs && next->logprobs)
        dsv4_reply_set_logprobs(reply, &next->logprobs[row]);
    return DSV4_OK;
}

dsv4_status dsv4_commit_round(dsv4_reply *reply, const dsv4_round_output *next,
                              const int32_t *drafts, size_t draft_count,
                              const dsv4_decode_hooks *hooks, size_t *accepted, dsv4_error *err)
{
    for (size_t i = 0; reply->finish == DSV4_UNFINISHED; i++) {
        int32_t token = -1;
        const dsv4_status status = token_of_row(reply, next, i, &token, err);
        /* A later row only ends the round, since a stop string that rank 0 alone knows may come
         * first. If the row is needed, it fails as the first of the next round. */
        if (status != DSV4_OK)
            return i == 0 ? status : DSV4_OK;
        if (hooks && hooks->cancelled && hooks->cancelled(hooks->context))
            return DSV4_STOPPED;
        dsv4_reply_commit(reply, token);
        if (hooks)
            DSV4_TRY(hooks->emit(hooks->context, token, err));
        if (i == draft_count || token != drafts[i])
            break;
        ++*accepted;
    }
    return DSV4_OK;
}

size_t dsv4_drafts_that_fit(const dsv4_reply *reply, size_t wanted)
{
    return reply->finish == DSV4_UNFINISHED
               ? dsv4_min(wanted, reply->params.limit - reply->count - 1)
               : 0;
}

typedef struct {
    dsv4_reply *reply;
    const dsv4_decode_hooks *hooks;
    dsv4_draft_length *draft_length;
    dsv4_decode_counts *counts;
    size_t planned; /* drafts; decided a round ahead, for a drafter on another rank */
} decoding;

static dsv4_status play_round(decoding *d, dsv4_error *err)
{
    dsv4_reply *reply = d->reply;
    const dsv4_decode_hooks *hooks = d->hooks;
    int32_t window[1 + DSV4_MAX_DRAFTS] = {0};
    dsv4_round round = {reply->history, reply->params.prompt_length};
    if (reply->count > 0) {
        size_t drafts = dsv4_drafts_that_fit(reply, d->planned);
        if (drafts > 0)
            DSV4_TRY(hooks->draft(hooks->context, window + 1, &drafts, err));
        window[0] = reply->tokens[reply->count - 1];
        round = (dsv4_round){window, 1 + drafts, round.count + reply->count - 1, drafts};
        d->counts->rounds++;
    }
    round.next_drafts = d->planned = hooks->draft ? dsv4_draft_length_choose(d->draft_length) : 0;

    dsv4_round_output next = {0};
    DSV4_TRY(hooks->forward(hooks->context, &round, &next, err));
    if (next.logits && next.logit_count != (1 + round.drafts) * reply->sampler.vocabulary)
        return DSV4_FAIL(err, "a step gave %zu logits for %zu rows of %zu", next.logit_count,
                         1 + round.drafts, reply->sampler.vocabulary);
    size_t accepted = 0;
    const dsv4_status status =
        dsv4_commit_round(reply, &next, window + 1, round.drafts, hooks, &accepted, err);
    d->counts->drafted += round.drafts;
    d->counts->accepted += accepted;
    if (hooks->draft)
        dsv4_draft_length_learn(d->draft_length, round.drafts, accepted);
    return status;
}

dsv4_status dsv4_decode(dsv4_reply *reply, const dsv4_decode_hooks *hooks,
                        dsv4_draft_length *draft_length, dsv4_decode_counts *counts,
                        dsv4_error *err)
{
    decoding d = {reply, hooks, draft_length, counts};
    *counts = (dsv4_decode_counts){0};
    dsv4_status status = DSV4_OK;
    while (status == DSV4_OK && reply->finish == DSV4_UNFINISHED)
        status = hooks->cancelled(hooks->context) ? DSV4_STOPPED : play_round(&d, err);
    if (status != DSV4_OK)
        reply->finish = status == DSV4_STOPPED ? DSV4_FINISH_CANCELLED : DSV4_FINISH_ERROR;
    return status == DSV4_STOPPED ? DSV4_OK : status;
}
