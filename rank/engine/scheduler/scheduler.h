/* Continuous batching: decides what each step holds, and commits what comes of it. It knows nothing
 * of ranks, layers or devices, reads no clock, and allocates nothing once it is open.
 *
 * A step first gets a round from its share of the sequences that are decoding, so that there is
 * work for one step in flight on each stage. Chunks of prompts fill it up. Where a prompt starts as
 * one that is waiting does, its state is kept at the place where they part. A server also
 * keeps each turn's: at the end of its prompt, and at the end of its reply. When the pages run out,
 * the newest sequence is dropped, and computed again later. A server's requests are groups, which
 * take turns with their prompts and share the slots. None of this changes a token. */
#ifndef DSV4_RANK_ENGINE_SCHEDULER_SCHEDULER_H
#define DSV4_RANK_ENGINE_SCHEDULER_SCHEDULER_H

#include "rank/engine/forward.h"
#include "rank/engine/scheduler/prefix_cache.h"
#include "rank/engine/scheduler/sequence.h"

typedef struct dsv4_scheduler dsv4_scheduler;

/* A hook that fails makes the call that it came from fail. */
typedef struct {
    void *context;
    /* Called once the token is committed. It may finish the reply. */
    dsv4_status (*emit)(void *context, dsv4_sequence *sequence, int32_t token, dsv4_error *err);
    /* Guesses up to *count tokens, and sets *count. `outcome` may be NULL. */
    dsv4_status (*draft)(void *context, dsv4_sequence *sequence, const dsv4_round_result *outcome,
                         int32_t *drafts, size_t *count, dsv4_error *err);
    /* The reply is finished, perhaps by a fault in its logits, and the sequence is the caller's
     * again. */
    dsv4_status (*finish)(void *context, dsv4_sequence *sequence, dsv4_error *err);
    /* For a sequence that scores. A position can come twice, with the same result. */
    void (*rate)(void *context, dsv4_sequence *sequence, size_t position, const dsv4_logprobs *row);
} dsv4_scheduler_hooks;

/* All is borrowed. */
typedef struct {
    dsv4_limits limits; /* from dsv4_capacity_limits */
    size_t page_positions, stages;
    dsv4_reply **replies;            /* [slots], kept up to date for whoever carries the steps */
    dsv4_draft_length *draft_length; /* NULL if nothing drafts */
    dsv4_scheduler_hooks hooks;
    size_t tail; /* the exact tail, or 0 */
    bool keeps_turns;
} dsv4_scheduler_options;

typedef struct {
    size_t waiting, running, steps_in_flight;
    size_t share; /* the most rounds that the next step takes */
    size_t pages, free_pages;

    size_t read, cached; /* tokens of prompts: computed, and taken from a shared prefix */
    size_t generated, dropped, steps;
    dsv4_decode_counts decode;
} dsv4_scheduler_counts;

/* *out lives in `arena`, and is of no use after a failure. */
dsv4_status dsv4_scheduler_open(const dsv4_scheduler_options *options, dsv4_arena *arena,
                                dsv4_scheduler **out, dsv4_error *err);

dsv4_scheduler_counts dsv4_scheduler_count(const dsv4_scheduler *scheduler);

/* Whether more sequences should wait in the queue, to fill slots and to show what they share. */
bool dsv4_scheduler_wants_more(const dsv4_scheduler *scheduler);

/* Borrows a sequence until the `finish` hook. Its reply may have tokens, and is unfinished unless
 * the sequence scores. */
void dsv4_scheduler_add(dsv4_scheduler *scheduler, dsv4_sequence *sequence);

/* Finishes it at once, or when the step that has its round is settled. Only the hook can fail. */
dsv4_status dsv4_scheduler_cancel(dsv4_scheduler *scheduler, dsv4_sequence *sequence,
                                  dsv4_error *err);

/* False if nothing can be done until a step is settled, or there is nothing to do. Otherwise the
 * caller must submit *out, which is valid until the next call. */
bool dsv4_scheduler_plan(dsv4_scheduler *scheduler, dsv4_scheduled_step *out);

/* Takes the answer to the oldest step in flight. After a failure the scheduler is of no more use,
 * but every reply holds what was committed. */
dsv4_status dsv4_scheduler_settle(dsv4_scheduler *scheduler, const dsv4_step_output *answer,
                                  dsv4_error *err);

/* ---- prefixes that go to files, or come from them. No step may be in flight. ---- */

dsv4_prefix_cache *dsv4_scheduler_prefixes(dsv4_scheduler *scheduler);

/* Plans a step that makes room for `wanted`. The caller runs and settles it in any case. Unless the
 * result is NULL, it then puts the state in that prefix's slot, or forgets the prefix. */
dsv4_prefix *dsv4_scheduler_reserve(dsv4_scheduler *scheduler, const dsv4_prefix *wanted,
                                    dsv4_scheduled_step *out);
void dsv4_scheduler_forget(dsv4_scheduler *scheduler, dsv4_prefix *prefix);

#endif
