/* Adds one sequence's tokens to the step that is being planned, and finds pages for them. */
#ifndef DSV4_RANK_ENGINE_SCHEDULER_FEED_H
#define DSV4_RANK_ENGINE_SCHEDULER_FEED_H

#include "rank/engine/scheduler/schedule.h"

/* Adds what fits of the sequence's unfed tokens, until the step has `row_limit` rows. With a
 * `parent`, its slot first becomes a copy of that, even if no token fits. */
void dsv4_scheduler_feed(dsv4_scheduler *s, dsv4_sequence *sequence, const dsv4_prefix *parent,
                         size_t row_limit);

/* Frees its pages, and queues it to be computed again. It has no round in flight, and no tokens in
 * this step. */
void dsv4_scheduler_preempt(dsv4_scheduler *s, dsv4_sequence *sequence);

#endif
