#include "rank/decode/loop.h"

static dsv4_status next_token(dsv4_reply *reply, const int32_t *prompt,
                              const dsv4_decode_hooks *hooks, dsv4_error *err)
{
    const size_t prompt_length = reply->request.prompt_length;
    dsv4_prediction next = {0};
    if (reply->count == 0)
        DSV4_TRY(hooks->forward(hooks->context, prompt, prompt_length, 0, &next, err));
    else
        DSV4_TRY(hooks->forward(hooks->context, &reply->tokens[reply->count - 1], 1,
                                prompt_length + reply->count - 1, &next, err));

    if (next.logits && next.logit_count != reply->sampler.vocabulary)
        return DSV4_FAIL(err, "a step gave %zu logits for a vocabulary of %zu", next.logit_count,
                         reply->sampler.vocabulary);
    if (next.logits)
        DSV4_TRY(dsv4_reply_choose(reply, next.logits, &next.token, err));
    if (hooks->cancelled(hooks->context))
        return DSV4_STOPPED;
    dsv4_reply_commit(reply, next.token);
    return hooks->emit(hooks->context, next.token, err);
}

dsv4_status dsv4_decode(dsv4_reply *reply, const int32_t *prompt, const dsv4_decode_hooks *hooks,
                        dsv4_error *err)
{
    dsv4_status status = DSV4_OK;
    while (status == DSV4_OK && reply->finish == DSV4_UNFINISHED)
        status =
            hooks->cancelled(hooks->context) ? DSV4_STOPPED : next_token(reply, prompt, hooks, err);
    if (status != DSV4_OK)
        reply->finish = status == DSV4_STOPPED ? DSV4_FINISH_CANCELLED : DSV4_FINISH_ERROR;
    return status == DSV4_STOPPED ? DSV4_OK : status;
}
