/* What goes out to the ranks for a step, and what comes back.
 *
 * Where ranks draw, each segment that needs logits is a *round* of the reply in its slot: the
 * tokens of its later logit rows are drafts, unless it scores. Orders and answers own no memory. */
#ifndef DSV4_RANK_ENGINE_FORWARD_H
#define DSV4_RANK_ENGINE_FORWARD_H

#include "rank/engine/loop.h"

typedef struct {
    dsv4_step step;
    size_t next_drafts;     /* for the model's drafter to make after each round */
    const void *serialized; /* replies that the other ranks do not have yet; see parcel.h */
    size_t serialized_bytes;
} dsv4_scheduled_step;

/* What the last rank has made of a round. Plain data. */
typedef struct {
    uint32_t token_count, draft_count;
    int32_t tokens[1 + DSV4_MAX_DRAFTS], drafts[DSV4_MAX_DRAFTS];
    double mu;
    dsv4_sample_fault fault; /* then it has no tokens or ratings */
} dsv4_round_result;

typedef struct {
    const float *logits; /* of all rows that need them; NULL if only tokens have travelled */
    const dsv4_round_result *outcomes; /* by round; NULL if the last rank has not drawn yet */
    const dsv4_logprobs *logprobs;     /* by logit row; NULL if no round wants them */
} dsv4_step_output;

/* The part of an answer that belongs to one round, which has `rows` logit rows from `first_row`. */
static inline dsv4_round_output dsv4_round_output_of(const dsv4_step_output *answer, size_t round,
                                                     size_t first_row, size_t rows,
                                                     size_t vocabulary)
{
    if (answer->logits)
        return (dsv4_round_output){answer->logits + first_row * vocabulary, rows * vocabulary};
    if (!answer->outcomes)
        return (dsv4_round_output){0};
    const dsv4_round_result *outcome = &answer->outcomes[round];
    return (dsv4_round_output){.tokens = outcome->tokens,
                               .token_count = outcome->token_count,
                               .logprobs = answer->logprobs ? answer->logprobs + first_row : NULL,
                               .mu = outcome->mu,
                               .fault = outcome->fault};
}

#endif
