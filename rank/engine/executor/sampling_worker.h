/* How a rank other than 0 keeps replies and samples their tokens. After a failure the worker can
 * only be freed. */
#ifndef DSV4_RANK_ENGINE_EXECUTOR_SAMPLING_WORKER_H
#define DSV4_RANK_ENGINE_EXECUTOR_SAMPLING_WORKER_H

#include "comm/comm.h"
#include "rank/engine/executor/messages.h"
#include "rank/model/stage.h"

typedef struct {
    dsv4_comm *shards;
    dsv4_stage *stage;
    size_t slots;
    dsv4_reply *replies; /* by slot */
    dsv4_sampler scratch;
} dsv4_sampling_worker;

/* Borrows `stage`. The caller frees `out` whether or not this succeeds, and `arena` later. */
dsv4_status dsv4_sampling_worker_open(dsv4_comm *shards, dsv4_stage *stage,
                                      const dsv4_limits *limits, dsv4_arena *arena,
                                      dsv4_sampling_worker *out, dsv4_error *err);
void dsv4_sampling_worker_free(dsv4_sampling_worker *worker); /* a zeroed one is allowed */

/* Fails if a digest is not that of its reply. Then each new reply takes its slot. */
dsv4_status dsv4_sampling_worker_take(dsv4_sampling_worker *worker, size_t rank,
                                      const dsv4_frame *frame, dsv4_error *err);

/* Commits the tokens of the step's rounds. */
void dsv4_sampling_worker_follow(dsv4_sampling_worker *worker, const dsv4_step *step,
                                 const float *logits);

/* Likewise on the last stage, which also drafts, and fills in the result around its logits. */
dsv4_status dsv4_sampling_worker_report(dsv4_sampling_worker *worker,
                                        const dsv4_scheduled_step *scheduled, dsv4_result *result,
                                        dsv4_result_room room, dsv4_error *err);

#endif
