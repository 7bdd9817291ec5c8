/* A reply, and how far the scheduler has got with it. */
#ifndef DSV4_RANK_ENGINE_SCHEDULER_SEQUENCE_H
#define DSV4_RANK_ENGINE_SCHEDULER_SEQUENCE_H

#include "rank/engine/scheduler/prefix_cache.h"
#include "rank/model/step.h"
#include "rank/sample/reply.h"

/* The sequences of one request, which together get one share of the slots and the steps. It is the
 * scheduler's. Zero-initialise it. */
typedef struct dsv4_sequence_group {
    struct dsv4_sequence_group *next;
    size_t running, waiting;
    uint64_t arrival;
    size_t debt;     /* rows of its last chunk that others' decoding has yet to match */
    bool was_served; /* its prompts have rows in the step that is being planned */
} dsv4_sequence_group;

/* Set the reply, `scores`, `scope` and `group`, and zero the rest. */
typedef struct dsv4_sequence {
    dsv4_reply reply;
    bool scores;                /* its prompt's tokens are yet to be rated. It has two or more */
    uint64_t scope;             /* of the prefixes that it uses and leaves */
    dsv4_sequence_group *group; /* borrowed; NULL for all sequences if they simply go in order */
    bool keeps;                 /* `emit` may set it, to have the state kept after this round */
    size_t cached;              /* tokens of its prompt that it did not compute */

    /* The rest is the scheduler's. */
    struct dsv4_sequence *next; /* in the queue */
    size_t slot;
    size_t fed; /* positions that steps have been planned for */
    size_t checkpoint,
        branch; /* where its state is to be kept for others, or 0; see dsv4_prefix_match */
    bool running;
    bool is_serialized; /* the other ranks have its reply */
    bool in_round;      /* which is in flight */
    size_t scored_rows; /* if that round only scores */
    size_t draft_count;
    int32_t drafts[DSV4_MAX_DRAFTS];
} dsv4_sequence;

static inline size_t dsv4_sequence_unfed(const dsv4_sequence *sequence)
{
    return dsv4_reply_length(&sequence->reply) - sequence->fed;
}

/* What it has been fed, as a place in its turn or as a start for others. It borrows the tokens. */
static inline dsv4_prefix dsv4_sequence_prefix(const dsv4_sequence *sequence, bool as_turn)
{
    const size_t prompt = sequence->reply.params.prompt_length;
    return (dsv4_prefix){sequence->reply.history, sequence->fed,
                         .stem = as_turn ? dsv4_min(prompt, sequence->fed) : 0,
                         .scope = sequence->scope};
}

#endif
