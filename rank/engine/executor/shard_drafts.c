#include "rank/engine/executor/shard_drafts.h"

typedef struct {
    dsv4_comm *shards;
    const dsv4_draft_job *jobs; /* on the first */
    size_t count;
    dsv4_draft_request requests[DSV4_DRAFTED_TOGETHER];
} drafting;

/* Drafts are drawn with the noise that the trunk's tokens will get. A damaged drafter must cost
 * only speed, so logits that cannot be drawn from give any token. */
static dsv4_status choose(void *context, size_t request, size_t index, const float *logits,
                          dsv4_error *err)
{
    drafting *d = context;
    int32_t *tokens = d->requests[request].drafts.tokens;
    if (d->jobs && dsv4_reply_guess(d->jobs[request].round.reply, logits, tokens, index,
                                    &tokens[index], err) != DSV4_OK)
        tokens[index] = 0;
    return dsv4_comm_broadcast(d->shards, &tokens[index], sizeof *tokens, err);
}

/* The first shard's requests hold. None at all is the end. */
static dsv4_status draft_together(drafting *d, dsv4_stage *stage, dsv4_error *err)
{
    DSV4_TRY(dsv4_comm_broadcast(d->shards, &d->count, sizeof d->count, err));
    if (d->count == 0)
        return DSV4_OK;
    DSV4_TRY(dsv4_comm_broadcast(d->shards, d->requests, d->count * sizeof *d->requests, err));
    return dsv4_stage_draft(stage, &(dsv4_draft_batch){d->requests, d->count, choose, d}, err);
}

dsv4_status dsv4_draft_with_model(dsv4_comm *shards, dsv4_stage *stage, const dsv4_draft_job *jobs,
                                  size_t count, dsv4_error *err)
{
    drafting d = {shards, jobs, count};
    for (size_t i = 0; i < count; i++) {
        const dsv4_reply *reply = jobs[i].round.reply;
        const size_t newest = dsv4_reply_length(reply) - 1;
        d.requests[i] = (dsv4_draft_request){
            jobs[i].round.slot, newest - 1, reply->history[newest], {jobs[i].drafts->count}};
    }
    if (count > 0)
        DSV4_TRY(draft_together(&d, stage, err));
    for (size_t i = 0; i < count; i++)
        *jobs[i].drafts = d.requests[i].drafts;
    return DSV4_OK;
}

dsv4_status dsv4_end_drafts(dsv4_comm *shards, dsv4_error *err)
{
    return draft_together(&(drafting){shards}, NULL, err);
}

dsv4_status dsv4_follow_drafts(dsv4_comm *shards, dsv4_stage *stage, dsv4_error *err)
{
    drafting d = {shards};
    do
        DSV4_TRY(draft_together(&d, stage, err));
    while (d.count > 0);
    return DSV4_OK;
}
