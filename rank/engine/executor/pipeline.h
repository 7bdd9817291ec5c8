/* Carries steps from stage to stage.
 *
 * Rank 0 submits a step, which passes down the ranks as a *frame*: the plan, any new replies,
 * then the activations, unless a link carries those from GPU to GPU. The last rank answers each
 * with a *result*. The other ranks just follow. A frame has its step number and a digest of the
 * sender's tokens, so a rank that drew differently is named at once.
 *
 * A failure ends the job: the pipeline can then only be freed. */
#ifndef DSV4_RANK_ENGINE_EXECUTOR_PIPELINE_H
#define DSV4_RANK_ENGINE_EXECUTOR_PIPELINE_H

#include "comm/channel.h"
#include "rank/engine/executor/messages.h"
#include "rank/engine/executor/sampling_worker.h"
#include "rank/engine/executor/timeline.h"
#include "rank/engine/executor/transport.h"

enum { DSV4_PIPELINE_LABELS = 3 }; /* its channels have the labels below this */

/* What the last rank does with logits. */
typedef enum {
    DSV4_LOGITS_TO_FIRST,  /* nobody else draws */
    DSV4_LOGITS_TO_ALL,    /* every rank draws for itself */
    DSV4_TOKEN_TO_FIRST,   /* it draws, and sends the tokens */
    DSV4_NOTHING_TO_FIRST, /* nobody draws, and only word of the step's end travels */
} dsv4_delivery;

typedef struct {
    dsv4_comm *comm;
    dsv4_stage *stage;
    dsv4_links links;
    const dsv4_reply *reply; /* the job's only one, if it has that and this rank keeps it */
    dsv4_sampling_worker worker;
    bool keeps_replies;
    dsv4_delivery delivery;
    dsv4_limits limits;
    size_t vocabulary;
    dsv4_result_layout result_layout;
    dsv4_channel *frames_in, *frames_out, *results_in, *results_out, *logits_in, *logits_out;
    uint64_t submitted, collected;
    float *own_logits;       /* of a lone rank */
    dsv4_step_output answer; /* the newest */
    dsv4_timeline *timeline; /* optional */
} dsv4_pipeline;

/* Every rank opens one, with the same limits and delivery, though none waits for another. All
 * arguments are borrowed. `reply` is that of slot 0, for a job that has just one, or NULL.
 * Otherwise rank 0 keeps drawer.replies up to date, and the other ranks get theirs in parcels. A
 * rank other than 0 must then follow. The caller frees `out` whether or not this succeeds, and
 * `arena` later. */
dsv4_status dsv4_pipeline_open(dsv4_comm *comm, dsv4_stage *stage, dsv4_links links,
                               const dsv4_limits *limits, dsv4_delivery delivery, dsv4_reply *reply,
                               dsv4_arena *arena, dsv4_pipeline *out, dsv4_error *err);
void dsv4_pipeline_free(dsv4_pipeline *pipeline); /* a zeroed one is allowed */

/* ---- rank 0 ---- */

/* Chunks of a prompt do not depend on results, so there can be one on each stage and each link. */
bool dsv4_pipeline_has_room_for_chunk(const dsv4_pipeline *pipeline);
bool dsv4_pipeline_is_empty(const dsv4_pipeline *pipeline);

/* Runs the first stage and passes the step on. The last rank goes on to make the order's next
 * drafts, which saves a trip through the ranks. */
dsv4_status dsv4_pipeline_submit(dsv4_pipeline *pipeline, const dsv4_scheduled_step *scheduled,
                                 dsv4_error *err);

/* Waits for the oldest step in flight, and sets `answer`. That is valid until the next submit or
 * collect. */
dsv4_status dsv4_pipeline_collect(dsv4_pipeline *pipeline, dsv4_error *err);

/* Up to *count of the model's drafts, once the slot's reply has all the tokens of its round.
 * `outcome` is that round's, if the answer has one. */
dsv4_status dsv4_pipeline_draft(dsv4_pipeline *pipeline, size_t slot,
                                const dsv4_round_result *outcome, int32_t *drafts, size_t *count,
                                dsv4_error *err);

/* Lets the followers go, and waits until every stage is idle. The pipeline must be empty. It can be
 * used again once they follow again. */
dsv4_status dsv4_pipeline_close(dsv4_pipeline *pipeline, dsv4_error *err);

/* ---- the other ranks ---- */

/* Runs this rank's part of every step until rank 0 closes the pipeline. */
dsv4_status dsv4_pipeline_follow(dsv4_pipeline *p, dsv4_error *err);

#endif
