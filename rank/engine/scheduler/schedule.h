/* The scheduler's state: its sequences, its slots, and the steps that are planned or in flight. */
#ifndef DSV4_RANK_ENGINE_SCHEDULER_SCHEDULE_H
#define DSV4_RANK_ENGINE_SCHEDULER_SCHEDULE_H

#include "rank/engine/scheduler/fair_share.h"
#include "rank/engine/scheduler/slots.h"

/* All are size_t, so that replicas can add them up. */
typedef struct {
    size_t waiting, running, steps_in_flight;
    size_t pages, free_pages, prefixes;

    size_t computed, cached; /* tokens of prompts */
    size_t generated, preempted, steps, settled_rows;
    size_t rounds, drafted, accepted; /* a prompt's step counts as no round */
    size_t expert_hits, expert_misses;
} dsv4_engine_counts;

typedef struct {
    dsv4_sequence *sequence;
    dsv4_segment segment;
} dsv4_planned_round;

/* What is remembered of a step until it is settled. */
typedef struct {
    dsv4_planned_round *rounds;   /* [sequences] */
    dsv4_planned_round *readouts; /* likewise, the segments that rate or capture */
    size_t round_count, readout_count, rows, next_drafts;
} dsv4_flight;

typedef struct {
    dsv4_limits limits;
    size_t page_positions, stages;
    size_t tail;               /* the exact tail, or 0 */
    bool keeps_turns;          /* in the prefix cache: each prompt's end, and each reply's */
    const dsv4_tracks *tracks; /* borrowed; may be NULL if no sequence captures */
} dsv4_scheduler_config;

typedef struct {
    dsv4_scheduler_config config;
    size_t step_rows;          /* at most limits.rows */
    dsv4_engine_counts counts; /* but for those that dsv4_engine_count looks up */
    dsv4_run_queue queue;
    dsv4_slots slots;
    dsv4_flight *flights; /* a ring, by step number */
    dsv4_groups groups;
    bool started_requests; /* the last step did */

    /* The step being planned. */
    dsv4_flight *flight;
    int32_t *tokens;
    dsv4_prefetch_hint prefetch; /* the rest of a prompt that did not fit */
    char *serialized;
    size_t rows, logit_rows, serialized_bytes, captured_bytes;
} dsv4_scheduler;

static inline size_t dsv4_flight_count(const dsv4_scheduler *s)
{
    return 2 * s->config.stages - 1;
}

/* The most rounds that a step takes. */
static inline size_t dsv4_scheduler_share(const dsv4_scheduler *s)
{
    const size_t sequences =
        dsv4_min(s->queue.most_running, s->queue.running_count + s->queue.waiting_count);
    return dsv4_ceil_div(sequences, s->config.stages);
}

#endif
