/* The replies that a rank keeps, and how a rank other than 0 draws their tokens.
 * Nothing here sends a message. After a failure the drawer can only be freed. */
#ifndef DSV4_RANK_ENGINE_EXECUTOR_SAMPLING_WORKER_H
#define DSV4_RANK_ENGINE_EXECUTOR_SAMPLING_WORKER_H

#include "rank/engine/forward.h"
#include "rank/model/stage.h"

typedef struct {
    dsv4_stage *stage;
    size_t slots;
    dsv4_reply **replies; /* by slot; NULL where there is none */
    dsv4_reply *unpacked; /* by slot: those that came in parcels */
    dsv4_sampler scratch; /* for their draws */
} dsv4_sampling_worker;

/* Borrows `stage`, and for slot 0 `first`, which may be NULL. The caller frees `out` whether or not
 * this succeeds, and `arena` later. */
dsv4_status dsv4_sampling_worker_open(dsv4_stage *stage, const dsv4_limits *limits,
                                      dsv4_reply *first, bool unpacks, dsv4_arena *arena,
                                      dsv4_sampling_worker *out, dsv4_error *err);
void dsv4_sampling_worker_free(dsv4_sampling_worker *worker);

/* Each reply in the order's parcel takes the place of the one in its slot. */
dsv4_status dsv4_sampling_worker_unpack(dsv4_sampling_worker *worker,
                                        const dsv4_scheduled_step *scheduled, dsv4_error *err);

/* Commits the tokens of the step's rounds. */
void dsv4_sampling_worker_follow(dsv4_sampling_worker *worker, const dsv4_step *step,
                                 const float *logits);

/* Likewise on the last stage, which also reports them and drafts. `logprobs`, by logit row, may be
 * NULL; *logprob_rows tells how many of them have been reached. */
dsv4_status dsv4_sampling_worker_report(dsv4_sampling_worker *worker,
                                        const dsv4_scheduled_step *scheduled, const float *logits,
                                        dsv4_round_result *outcomes, dsv4_logprobs *logprobs,
                                        size_t *logprob_rows, dsv4_error *err);

/* On the last stage: up to *count of the model's drafts after the slot's newest token. */
dsv4_status dsv4_sampling_worker_draft(dsv4_sampling_worker *worker, size_t slot, int32_t *drafts,
                                       size_t *count, dsv4_error *err);

#endif
