#include "rank/engine/executor/shard_drafts.h"

typedef struct {
    dsv4_comm *shards;
    dsv4_reply *reply; /* on the first */
} chooser;

/* A damaged drafter must cost only speed, so logits that cannot be drawn from give any token. */
static dsv4_status choose(void *context, const float *logits, float confidence, int32_t *drafts,
                          size_t index, dsv4_error *err)
{
    (void)confidence;
    const chooser *c = context;
    if (c->reply &&
        dsv4_reply_guess(c->reply, logits, drafts, index, &drafts[index], err) != DSV4_OK)
        drafts[index] = 0;
    return dsv4_comm_broadcast(c->shards, &drafts[index], sizeof *drafts, err);
}

/* The first shard's request holds. One for no drafts is the end. */
static dsv4_status draft_together(chooser c, dsv4_stage *stage, dsv4_draft_request *request,
                                  int32_t *drafts, dsv4_error *err)
{
    DSV4_TRY(dsv4_comm_broadcast(c.shards, request, offsetof(dsv4_draft_request, choose), err));
    const dsv4_draft_request own = {
        request->slot, request->position, request->token, request->count, choose, &c};
    return own.count > 0 ? dsv4_stage_draft(stage, &own, drafts, err) : DSV4_OK;
}

/* Drafts are drawn with the noise that the trunk's tokens will get. */
dsv4_status dsv4_draft_with_model(dsv4_comm *shards, dsv4_stage *stage, size_t slot,
                                  dsv4_reply *reply, int32_t *drafts, size_t *count,
                                  dsv4_error *err)
{
    *count = dsv4_drafts_that_fit(reply, *count);
    const size_t newest = dsv4_reply_length(reply) - 1;
    dsv4_draft_request request = {slot, newest - 1, reply->history[newest], *count};
    return *count > 0 ? draft_together((chooser){shards, reply}, stage, &request, drafts, err)
                      : DSV4_OK;
}

dsv4_status dsv4_end_drafts(dsv4_comm *shards, dsv4_error *err)
{
    return draft_together((chooser){shards}, NULL, &(dsv4_draft_request){0}, NULL, err);
}

dsv4_status dsv4_follow_drafts(dsv4_comm *shards, dsv4_stage *stage, dsv4_error *err)
{
    dsv4_draft_request request = {0};
    int32_t drafts[DSV4_MAX_DRAFTS];
    do
        DSV4_TRY(draft_together((chooser){shards}, stage, &request, drafts, err));
    while (request.count > 0);
    return DSV4_OK;
}
