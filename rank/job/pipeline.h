/* Carries steps from stage to stage.
 *
 * Rank 0 submits a step, which passes down the ranks as a *frame*: the plan, then the activations,
 * unless a link carries those from GPU to GPU. The last rank answers each with a *result*. The
 * other ranks just follow. A frame has its step number and a digest of the sender's tokens, so a
 * rank that drew differently is named at once. */
#ifndef DSV4_RANK_JOB_PIPELINE_H
#define DSV4_RANK_JOB_PIPELINE_H

#include "comm/channel.h"
#include "rank/decode/loop.h"
#include "rank/job/transport.h"
#include "rank/model/stage.h"

/* What the last rank does with logits. */
typedef enum {
    DSV4_LOGITS_TO_FIRST, /* nobody else draws */
    DSV4_LOGITS_TO_ALL,   /* every rank draws for itself */
    DSV4_TOKEN_TO_FIRST,  /* it draws, and sends the tokens */
} dsv4_delivery;

typedef struct {
    dsv4_comm *comm;
    dsv4_stage *stage;
    dsv4_links links;
    dsv4_reply *reply; /* NULL on a rank that keeps none */
    dsv4_delivery delivery;
    dsv4_limits limits;
    size_t vocabulary, plan_bytes;
    dsv4_channel *frames_in, *frames_out, *results_in, *results_out, *logits_in, *logits_out;
    uint64_t submitted, collected;
    void *own_result; /* of a lone rank */
    const void *last_result;
} dsv4_pipeline;

/* Every rank opens one, with the same limits and delivery. All arguments are borrowed. `reply`,
 * which followers commit their draws to, may be NULL with DSV4_LOGITS_TO_FIRST. With the other
 * deliveries a step has one segment, and its rows of logits are a round: the later ones' tokens are
 * drafts. */
dsv4_status dsv4_pipeline_open(dsv4_comm *comm, dsv4_stage *stage, dsv4_links links,
                               const dsv4_limits *limits, dsv4_delivery delivery, dsv4_reply *reply,
                               dsv4_arena *arena, dsv4_pipeline *out, dsv4_error *err);

/* ---- rank 0 ---- */

/* There is room for one step in flight for each stage. */
bool dsv4_pipeline_has_room(const dsv4_pipeline *pipeline);
bool dsv4_pipeline_is_empty(const dsv4_pipeline *pipeline);

/* Runs the first stage and passes the step on. If the model has a drafter and the step is a round,
 * the last rank goes on to make up to `next_drafts`, which saves a trip through the ranks. */
dsv4_status dsv4_pipeline_submit(dsv4_pipeline *pipeline, const dsv4_step *step, size_t next_drafts,
                                 dsv4_error *err);

/* Waits for the oldest step in flight. Its logits are valid until the next submit or collect. */
dsv4_status dsv4_pipeline_collect(dsv4_pipeline *pipeline, dsv4_prediction *out, dsv4_error *err);

/* Up to *count of the model's drafts, once the reply has all the tokens of the last round. */
dsv4_status dsv4_pipeline_draft(dsv4_pipeline *pipeline, int32_t *drafts, size_t *count,
                                dsv4_error *err);

/* Lets the followers go, and waits until every stage is idle. The pipeline must be empty. */
dsv4_status dsv4_pipeline_close(dsv4_pipeline *pipeline, dsv4_error *err);

/* ---- the other ranks ---- */

/* Runs this rank's part of every step until rank 0 closes the pipeline. */
dsv4_status dsv4_pipeline_follow(dsv4_pipeline *pipeline, dsv4_error *err);

#endif
