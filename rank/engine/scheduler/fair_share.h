/* How a server's requests share the slots. Each is a group of sequences. */
#ifndef DSV4_RANK_ENGINE_SCHEDULER_FAIR_SHARE_H
#define DSV4_RANK_ENGINE_SCHEDULER_FAIR_SHARE_H

#include "rank/engine/scheduler/run_queue.h"

/* The groups that have sequences, in the order of their turns. Zero-initialise it. */
typedef struct {
    dsv4_sequence_group *first;
    uint64_t arrivals;
} dsv4_groups;

/* Before a sequence is added to the run queue, and after it has left for good. NULL is allowed. */
void dsv4_groups_enter(dsv4_groups *groups, dsv4_sequence_group *group);
void dsv4_groups_leave(dsv4_groups *groups, dsv4_sequence_group *group);

/* Those that were served go behind the others. */
void dsv4_groups_rotate(dsv4_groups *groups);

typedef struct {
    size_t each;  /* slots for a group that wants so many; what smaller ones leave is in it */
    size_t unmet; /* what all groups lack of that */
} dsv4_slot_share;

dsv4_slot_share dsv4_share_slots(const dsv4_groups *groups, size_t slots);

/* The newest running sequence, with no round in flight, of the largest group that runs more than
 * `most`. NULL if there is none. */
dsv4_sequence *dsv4_beyond_share(const dsv4_run_queue *queue, size_t most);

#endif
