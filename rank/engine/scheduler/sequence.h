/* A reply, and how far the scheduler has got with it. */
#ifndef DSV4_RANK_ENGINE_SCHEDULER_SEQUENCE_H
#define DSV4_RANK_ENGINE_SCHEDULER_SEQUENCE_H

#include "rank/engine/lookup.h"
#include "rank/engine/scheduler/prefix_cache.h"
#include "rank/model/capture.h"
#include "rank/model/draft/drafter.h"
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
    /* For a sequence that captures: so many items of a track, the last of which is for the position
     * before `end`. */
    dsv4_status (*on_capture)(dsv4_sequence *, size_t track, size_t end, size_t rows,
                              const void *items, dsv4_error *);
} dsv4_sequence_hooks;

/* Set what comes before `keeps`, and zero the rest. */
struct dsv4_sequence {
    dsv4_reply reply;
    const dsv4_sequence_hooks *hooks;
    void *owner;
    /* The prompt's positions whose logits have yet to go to `on_scores`. They include the last only
     * if nothing is to be generated. */
    size_t score_first, score_end;
    dsv4_ratings *ratings; /* borrowed; NULL, or to be filled in for the prompt */
    /* A start of its prompt that many others have, or 0; and whether it is the last to have it. */
    size_t preamble;
    bool is_last_of_preamble;
    bool captures;              /* the job's tracks, of its prompt */
    uint64_t scope;             /* of the prefixes that it uses and leaves */
    dsv4_sequence_group *group; /* borrowed; NULL for all sequences if they simply go in order */
    dsv4_turn_tokens turn_tokens;
    bool keeps;     /* a hook may set it, to put what is fed in the prefix cache */
    bool is_paused; /* a hook may set it, as long as others have work */
    size_t cached;  /* tokens of its prompt that came from there */

    /* The rest is the engine's. */
    struct dsv4_engine *engine;
    dsv4_sequence *next; /* among those that wait */
    size_t slot;
    size_t fed;                /* positions that steps have been planned for */
    size_t checkpoint, branch; /* see checkpoints.h and dsv4_prefix_match; or 0 */
    bool is_spare_checkpoint;  /* no other sequence is known to need it */
    bool running, has_forced_drafts;
    bool is_serialized; /* the other ranks have its reply */
    size_t rounds_in_flight, readouts_in_flight;
    size_t rate_next, rate_end, capture_next,
        capture_end; /* the rows that have yet to be planned */
    dsv4_drafts drafts;
    double draft_seconds; /* that another rank took for them */
    dsv4_lookup lookup;
};

static inline bool dsv4_sequence_scores(const dsv4_sequence *sequence)
{
    return sequence->score_first < sequence->score_end;
}

static inline bool dsv4_sequence_rates(const dsv4_sequence *sequence)
{
    return sequence->rate_next < sequence->rate_end;
}

static inline bool dsv4_sequence_captures(const dsv4_sequence *sequence)
{
    return sequence->capture_next < sequence->capture_end;
}

static inline bool dsv4_sequence_is_in_flight(const dsv4_sequence *sequence)
{
    return sequence->rounds_in_flight + sequence->readouts_in_flight > 0;
}

/* The first position whose logits it still needs whole, if it is not finished. */
static inline size_t dsv4_sequence_first_logits(const dsv4_sequence *sequence)
{
    return dsv4_sequence_scores(sequence) ? sequence->score_first
                                          : dsv4_reply_length(&sequence->reply) - 1;
}

/* The first position that no prefix can spare it, whatever ratings that has. */
static inline size_t dsv4_sequence_first_needed(const dsv4_sequence *sequence)
{
    const size_t first = dsv4_sequence_first_logits(sequence);
    return dsv4_sequence_captures(sequence) ? dsv4_min(first, sequence->capture_next) : first;
}

static inline size_t dsv4_sequence_unfed(const dsv4_sequence *sequence)
{
    return dsv4_reply_length(&sequence->reply) - sequence->fed;
}

/* What it has been fed, as a place in its turn or as a start for others. It borrows the tokens. */
static inline dsv4_prefix dsv4_sequence_prefix(const dsv4_sequence *sequence, bool as_turn)
{
    const size_t prompt = sequence->reply.params.prompt_length;
    return (dsv4_prefix){sequence->reply.history,
                         sequence->fed,
                         .stem = as_turn ? dsv4_min(prompt, sequence->fed) : 0,
                         .scope = sequence->scope,
                         .ratings = sequence->ratings,
                         .rated = sequence->ratings ? sequence->ratings->count : 0};
}

#endif
