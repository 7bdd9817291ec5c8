/* Which sequences wait and which run, each in order of age. It borrows them. */
#ifndef DSV4_RANK_ENGINE_SCHEDULER_RUN_QUEUE_H
#define DSV4_RANK_ENGINE_SCHEDULER_RUN_QUEUE_H

#include "rank/engine/scheduler/sequence.h"

typedef struct {
    dsv4_sequence *waiting, **waiting_end;
    dsv4_sequence **running; /* the oldest first */
    size_t waiting_count, running_count, most_running;
} dsv4_run_queue;

/* `queue` must stay where it is. Running out of memory shows in the arena. */
void dsv4_run_queue_init(dsv4_run_queue *queue, size_t most_running, dsv4_arena *arena);

/* To the end of the queue, or to its head. */
void dsv4_run_queue_add(dsv4_run_queue *queue, dsv4_sequence *sequence);
void dsv4_run_queue_add_first(dsv4_run_queue *queue, dsv4_sequence *sequence);

/* The sequence that `link` points to in the queue runs from now on. There must be room. */
void dsv4_run_queue_start(dsv4_run_queue *queue, dsv4_sequence **link);

/* Whether it waits or runs. */
void dsv4_run_queue_remove(dsv4_run_queue *queue, dsv4_sequence *sequence);

#endif
