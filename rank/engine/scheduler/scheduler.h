/* Continuous batching: decides what each step holds, for every mode. It reads no clock, and
 * allocates nothing once it is open.
 *
 * A step first gets a round from its share of the sequences that are decoding, so that there is
 * work for one step in flight on each stage. Chunks of prompts fill it up. Where a prompt starts as
 * one that is waiting does, the place where they part goes into the prefix cache. When the pages
 * run out, the newest sequence is preempted, and computed again later. A server's requests are
 * groups, which take turns with their prompts and share the slots. None of this changes a token. */
#ifndef DSV4_RANK_ENGINE_SCHEDULER_SCHEDULER_H
#define DSV4_RANK_ENGINE_SCHEDULER_SCHEDULER_H

#include "rank/engine/forward.h"
#include "rank/engine/scheduler/schedule.h"

/* `s` must stay where it is. Running out of memory shows in the arena. */
void dsv4_scheduler_init(dsv4_scheduler *s, const dsv4_scheduler_config *config, dsv4_arena *arena);

void dsv4_scheduler_add(dsv4_scheduler *s, dsv4_sequence *sequence);
/* For good. It has no round in flight. */
void dsv4_scheduler_remove(dsv4_scheduler *s, dsv4_sequence *sequence);

/* These add to the next step: the work that is due; only the waiting sequences' copies of their
 * prefixes; or an empty slot for `wanted`, which is NULL without room. */
void dsv4_scheduler_plan(dsv4_scheduler *s);
void dsv4_scheduler_plan_starts(dsv4_scheduler *s);
dsv4_prefix *dsv4_scheduler_plan_prefix(dsv4_scheduler *s, const dsv4_prefix *wanted);

/* False if no step was planned, or it is empty. Otherwise it is now in flight. */
bool dsv4_scheduler_take_step(dsv4_scheduler *s, dsv4_scheduled_step *out);
/* The oldest step leaves flight. */
const dsv4_flight *dsv4_scheduler_land(dsv4_scheduler *s);

#endif
