/* A *checkpoint* is a place ahead of a running sequence at which its KV cache is to go into the
 * prefix cache, because another sequence has the same tokens up to there, or because a message
 * begins there that a client may edit. */
#ifndef DSV4_RANK_ENGINE_SCHEDULER_CHECKPOINTS_H
#define DSV4_RANK_ENGINE_SCHEDULER_CHECKPOINTS_H

#include "rank/engine/scheduler/schedule.h"

/* Sets the sequence's next one, or 0. */
void dsv4_choose_checkpoint(const dsv4_scheduler *s, dsv4_sequence *sequence);

/* How many of the running sequences have one. */
size_t dsv4_count_checkpoints(const dsv4_run_queue *queue);

/* Whether a running sequence is on its way to a checkpoint that `waiting` could start from. */
bool dsv4_awaits_checkpoint(const dsv4_run_queue *queue, const dsv4_sequence *waiting);

#endif
