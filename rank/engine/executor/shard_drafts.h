/* The last stage's shards all run the drafter, but only the first has the replies. It tells the
 * others what to draft, and each token that it chooses. */
#ifndef DSV4_RANK_ENGINE_EXECUTOR_SHARD_DRAFTS_H
#define DSV4_RANK_ENGINE_EXECUTOR_SHARD_DRAFTS_H

#include "comm/comm.h"
#include "rank/engine/forward.h"
#include "rank/model/stage.h"

/* On the first shard: the model's drafts after each reply's newest token, for up to
 * DSV4_DRAFTED_TOGETHER replies that have room for them. */
dsv4_status dsv4_draft_with_model(dsv4_comm *shards, dsv4_stage *stage, const dsv4_draft_job *jobs,
                                  size_t count, dsv4_error *err);

/* After each step that asks for drafts, the first shard ends them, and the others follow until
 * then. */
dsv4_status dsv4_end_drafts(dsv4_comm *shards, dsv4_error *err);
dsv4_status dsv4_follow_drafts(dsv4_comm *shards, dsv4_stage *stage, dsv4_error *err);

#endif
