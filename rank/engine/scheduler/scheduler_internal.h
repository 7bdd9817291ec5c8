/* What the parts of the scheduler share: scheduler_plan.c and scheduler_feed.c fill steps, and
 * scheduler.c takes sequences in and commits what comes of the steps. */
#ifndef DSV4_RANK_ENGINE_SCHEDULER_SCHEDULER_INTERNAL_H
#define DSV4_RANK_ENGINE_SCHEDULER_SCHEDULER_INTERNAL_H

#include "rank/engine/scheduler/fair_share.h"
#include "rank/engine/scheduler/scheduler.h"
#include "rank/engine/scheduler/slots.h"

/* What is remembered of a step until it is settled. */
typedef struct {
    dsv4_sequence **rounds; /* [most_running] */
    size_t round_count, next_drafts;
} dsv4_flight;

struct dsv4_scheduler {
    dsv4_scheduler_options options;
    dsv4_scheduler_counts counts; /* but for those that dsv4_scheduler_count looks up */
    dsv4_run_queue queue;
    dsv4_slots slots;
    dsv4_flight *flights; /* [stages], by step number */
    dsv4_groups groups;
    bool started_requests; /* the last step did */

    /* The step being planned. */
    dsv4_flight *flight;
    int32_t *tokens;
    dsv4_prefetch_hint prefetch; /* the rest of a prompt that did not fit */
    char *serialized;
    size_t rows, logit_rows, serialized_bytes;
};

/* The most rounds that a step takes. */
static inline size_t dsv4_scheduler_share(const dsv4_scheduler *s)
{
    const size_t sequences =
        dsv4_min(s->queue.most_running, s->queue.running_count + s->queue.waiting_count);
    return dsv4_ceil_div(sequences, s->options.stages);
}

/* The sequence's slot is still the caller's to release or keep. */
static inline void dsv4_scheduler_stop(dsv4_scheduler *s, dsv4_sequence *sequence)
{
    dsv4_run_queue_remove(&s->queue, sequence);
    s->options.replies[sequence->slot] = NULL;
}

/* Adds what fits of the sequence's unfed tokens, until the step has `row_limit` rows. With a
 * `parent`, its slot first becomes a copy of that, even if no token fits. */
void dsv4_scheduler_feed(dsv4_scheduler *s, dsv4_sequence *sequence, const dsv4_prefix *parent,
                         size_t row_limit);

/* Frees its pages, and queues it to be computed again. It has no round in flight, and no tokens in
 * this step. */
void dsv4_scheduler_preempt(dsv4_scheduler *s, dsv4_sequence *sequence);

#endif
