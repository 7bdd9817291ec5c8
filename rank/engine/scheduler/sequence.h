/* A reply, and how far the scheduler has got with it. */
#ifndef DSV4_RANK_ENGINE_SCHEDULER_SEQUENCE_H
#define DSV4_RANK_ENGINE_SCHEDULER_SEQUENCE_H

#include "rank/engine/lookup.h"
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

/* Those that begin a message of a conversation, where its client may later edit it. */
typedef struct {
    size_t count;
    int32_t at[3];
} dsv4_turn_tokens;

typedef struct dsv4_sequence dsv4_sequence;

/* A failure fails the engine, unless it has set the reply's `fault`: that ends only the sequence.
 */
typedef struct {
    /* Optional. A token has been committed. It may finish the reply. */
    dsv4_status (*on_token)(dsv4_sequence *, dsv4_error *);
    /* For a sequence that scores: the output of so many rows from `position` on, in order. */
    dsv4_status (*on_scores)(dsv4_sequence *, size_t position, size_t rows,
                             const dsv4_round_output *, dsv4_error *);
    /* Optional. It is finished, and the caller's again. */
    dsv4_status (*on_finish)(dsv4_sequence *, dsv4_error *);
} dsv4_sequence_hooks;

/* Set what comes before `keeps`, and zero the rest. */
struct dsv4_sequence {
    dsv4_reply reply;
    const dsv4_sequence_hooks *hooks;
    void *owner;
    /* The prompt's positions whose logits have yet to go to `on_scores`. They include the last only
     * if nothing is to be generated. */
    size_t score_first, score_end;
    uint64_t scope;             /* of the prefixes that it uses and leaves */
    dsv4_sequence_group *group; /* borrowed; NULL for all sequences if they simply go in order */
    dsv4_turn_tokens turn_tokens;
    bool keeps;     /* a hook may set it, to put what is fed in the prefix cache */
    bool is_paused; /* a hook may set it, as long as others have work */
    size_t cached;  /* tokens of its prompt that came from there */

    /* The rest is the engine's. */
    dsv4_sequence *next; /* among those that wait */
    size_t slot;
    size_t fed;                /* positions that steps have been planned for */
    size_t checkpoint, branch; /* see checkpoints.h and dsv4_prefix_match; or 0 */
    bool is_spare_checkpoint;  /* no other sequence is known to need it */
    bool running;
    bool is_serialized; /* the other ranks have its reply */
    size_t rounds_in_flight, draft_count;
    int32_t drafts[DSV4_MAX_DRAFTS];
    bool has_forced_drafts;
    dsv4_lookup lookup;
};

static inline bool dsv4_sequence_scores(const dsv4_sequence *sequence)
{
    return sequence->score_first < sequence->score_end;
}

/* The first position whose logits it still needs. */
static inline size_t dsv4_sequence_first_logits(const dsv4_sequence *sequence)
{
    return dsv4_sequence_scores(sequence) ? sequence->score_first
                                          : dsv4_reply_length(&sequence->reply) - 1;
}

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
