/* A *checkpoint* is a place ahead of a running sequence at which its KV cache is to go into the
 * prefix cache, because another sequence has the same tokens up to there. */
#ifndef DSV4_RANK_ENGINE_SCHEDULER_CHECKPOINTS_H
#define DSV4_RANK_ENGINE_SCHEDULER_CHECKPOINTS_H

#include "rank/engine/scheduler/run_queue.h"

/* The nearest place ahead where a waiting sequence parts from this one, or an earlier one did. 0 if
 * there is none. */
size_t dsv4_next_checkpoint(const dsv4_run_queue *queue, const dsv4_sequence *sequence);

/* How many of the running sequences have one. */
size_t dsv4_count_checkpoints(const dsv4_run_queue *queue);

/* Whether a running sequence is on its way to a checkpoint that `waiting` could start from. */
bool dsv4_awaits_checkpoint(const dsv4_run_queue *queue, const dsv4_sequence *waiting);

#endif
