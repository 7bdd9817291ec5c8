/* Carries steps from stage to stage.
 *
 * Rank 0 submits a step, which passes down the stages as a *frame*: the plan, any new replies,
 * what has been captured, then the activations, unless a link carries those from GPU to GPU. The
 * last stage answers each with a *result*. The others just follow. A frame has its step number and
 * digests of the tokens that rank 0 has committed, so a rank that sampled differently is named at
 * once.
 *
 * That is the way of each stage's first shard. Each further shard passes its frames along its own
 * stages, and has no use for what comes of them. With replicas, a pipeline's rank 0 has no stage,
 * so that it is free to drive them all.
 *
 * A failure ends the job: the pipeline can then only be freed. */
#ifndef DSV4_RANK_ENGINE_EXECUTOR_PIPELINE_H
#define DSV4_RANK_ENGINE_EXECUTOR_PIPELINE_H

#include "comm/channel.h"
#include "kernels/cpu/pool.h"
#include "rank/engine/executor/messages.h"
#include "rank/engine/executor/sampling_worker.h"
#include "rank/engine/executor/timeline.h"
#include "rank/engine/executor/transport.h"

enum { DSV4_PIPELINE_LABELS = 4 }; /* its channels have the labels below this */

/* What the last rank does with logits. */
typedef enum {
    DSV4_LOGITS_TO_FIRST, /* only rank 0 samples */
    DSV4_LOGITS_TO_ALL,   /* every rank samples for itself */
    DSV4_TOKEN_TO_FIRST,  /* it samples, and sends the tokens */
} dsv4_delivery;

/* All is borrowed. The ranks of a job agree on the last four. */
typedef struct {
    dsv4_comm *comm;   /* perhaps a rank 0 without a stage, and then a rank of each stage */
    dsv4_comm *shards; /* this and the next: NULL for a rank 0 without a stage */
    dsv4_stage *stage;
    dsv4_links links;
    const dsv4_config *config;
    dsv4_limits limits;
    dsv4_delivery delivery;
    const dsv4_tracks *tracks;
} dsv4_pipeline_setup;

typedef struct {
    dsv4_comm *comm, *shards;
    dsv4_stage *stage;
    dsv4_links links;
    dsv4_sampling_worker worker; /* without replies on a rank that keeps none */
    dsv4_delivery delivery;
    dsv4_limits limits;
    size_t vocabulary;
    dsv4_result_layout result_layout;
    dsv4_channel *frames_in, *frames_out, *results_in, *results_out, *logits_in, *logits_out;
    dsv4_channel *frames_across; /* from the first stage's first shard to the others */
    bool is_drafting;            /* the other shards wait to be told of drafts */
    uint64_t submitted, collected;
    dsv4_reply_digest *digests; /* [slots], for the next frame */
    size_t digest_count;
    const dsv4_tracks *tracks;
    char *captured; /* on the last stage, as are the next three */
    dsv4_logprob *ratings;
    dsv4_pool *raters; /* made when they are first needed */
    size_t rater_count;
    float *own_logits;                /* of a lone stage */
    dsv4_timeline *timeline;          /* optional */
    dsv4_expert_counts expert_counts; /* on rank 0, as of the last step collected */
} dsv4_pipeline;

/* Every rank opens one, though none waits for another. The caller frees `out` whether or not this
 * succeeds, and `arena` later. */
dsv4_status dsv4_pipeline_open(const dsv4_pipeline_setup *setup, dsv4_arena *arena,
                               dsv4_pipeline *out, dsv4_error *err);
void dsv4_pipeline_free(dsv4_pipeline *pipeline); /* a zeroed one is allowed */

/* How many threads may rate prompts. Without this call, one does. */
void dsv4_pipeline_set_raters(dsv4_pipeline *pipeline, size_t threads);

/* ---- rank 0. The first four are as in dsv4_forward. ---- */

dsv4_status dsv4_pipeline_submit(dsv4_pipeline *pipeline, const dsv4_scheduled_step *scheduled,
                                 dsv4_error *err);
dsv4_status dsv4_pipeline_collect(dsv4_pipeline *pipeline, dsv4_step_output *out, dsv4_error *err);
void dsv4_pipeline_confirm(dsv4_pipeline *pipeline, dsv4_committed round);
/* The last stage has made them with the round, which saves a trip through the ranks. */
dsv4_status dsv4_pipeline_draft(dsv4_pipeline *pipeline, const dsv4_draft_job *jobs, size_t count,
                                dsv4_error *err);

/* Lets the followers go, and waits until every stage is idle. The pipeline must be empty. It can be
 * used again once they follow again. */
dsv4_status dsv4_pipeline_close(dsv4_pipeline *pipeline, dsv4_error *err);

/* ---- the other ranks ---- */

/* Runs this rank's part of every step until rank 0 closes the pipeline. */
dsv4_status dsv4_pipeline_follow(dsv4_pipeline *p, dsv4_error *err);

#endif
