/* The forward-step callback: all that the engine knows of ranks, layers and devices. The executor
 * gives the real one, and tests a scripted one.
 *
 * Each segment that needs logits is a round of the reply in its slot: the tokens of its later logit
 * rows are drafts, unless it scores. Steps and their outputs own no memory. */
#ifndef DSV4_RANK_ENGINE_FORWARD_H
#define DSV4_RANK_ENGINE_FORWARD_H

#include "io/store/state_file.h"
#include "kernels/backend.h"
#include "rank/model/draft/drafter.h"
#include "rank/sample/reply.h"

typedef struct {
    dsv4_step step;
    size_t next_drafts;     /* for the model's drafter to make after each round */
    const void *serialized; /* the replies that the other ranks do not have yet */
    size_t serialized_bytes;
} dsv4_scheduled_step;

/* What the last rank has made of a round. Plain data. */
typedef struct {
    uint32_t token_count;
    int32_t tokens[1 + DSV4_MAX_DRAFTS];
    dsv4_drafts drafts;
    double mu, draft_seconds; /* the second is its share of the step's drafting */
    dsv4_sample_fault fault;  /* then it has no tokens or log-probabilities */
} dsv4_round_result;

typedef struct {
    const float *logits;              /* of all rows that need them; NULL if only tokens travel */
    const dsv4_round_result *rounds;  /* NULL if the last rank has not sampled yet */
    const dsv4_logprobs *logprobs;    /* by logit row; NULL if no round wants them */
    const dsv4_logprob *ratings;      /* of the rated rows; see rating.h */
    const char *captured;             /* the step's tracks */
    dsv4_expert_counts expert_counts; /* of all GPUs, since the job began */
} dsv4_step_output;

typedef struct {
    size_t slot;
    dsv4_reply *reply;               /* with all the tokens of its round */
    const dsv4_round_result *result; /* of that round, or NULL */
} dsv4_committed;

typedef struct {
    dsv4_committed round;
    dsv4_drafts *drafts; /* their count is the most that are wanted, and may be lowered */
} dsv4_draft_job;

/* A failure of any of these ends the job. */
typedef struct {
    void *context;
    /* Starts a step, and is done with its memory on return. */
    dsv4_status (*submit)(void *context, const dsv4_scheduled_step *step, dsv4_error *err);
    /* Waits for the oldest step in flight. *out is valid until the next submit or collect. */
    dsv4_status (*collect)(void *context, dsv4_step_output *out, dsv4_error *err);
    /* DSV4_STOPPED, without a message, once the job has been asked to stop. */
    dsv4_status (*poll)(void *context, dsv4_error *err);

    /* Optional: so that the other ranks that sample can compare. */
    void (*confirm)(void *context, dsv4_committed round);

    /* For a job with drafts. The first gives the model's own, for up to DSV4_DRAFTED_TOGETHER
     * rounds. The second guesses costs[k], for k drafts in each of a step's rounds, which the
     * clock, if there is one, corrects. */
    dsv4_status (*draft)(void *context, const dsv4_draft_job *jobs, size_t count, dsv4_error *err);
    void (*price)(void *context, size_t rounds, double costs[DSV4_MAX_DRAFTS + 1]);
    double (*clock)(void);

    /* For a job that saves state, with no step in flight: between a slot's KV cache and a file. */
    dsv4_status (*save)(void *context, size_t slot, dsv4_state_file *file,
                        const dsv4_state_header *header, dsv4_error *err);
    dsv4_status (*restore)(void *context, size_t slot, dsv4_state_file *file,
                           const dsv4_state_header *header, dsv4_error *err);
} dsv4_forward;

#endif
