#include "rank/engine/scheduler/checkpoints.h"

enum { LEAST_SHARED = 32 }; /* tokens; fewer are not worth cutting a chunk short for */

/* The last token is always fed, for its logits. */
static size_t shared_length(const dsv4_sequence *a, const dsv4_sequence *b, size_t most)
{
    if (a->scope != b->scope)
        return 0;
    const size_t shorter = dsv4_min(dsv4_reply_length(&a->reply), dsv4_reply_length(&b->reply));
    return dsv4_common_length(a->reply.history, b->reply.history, dsv4_min(shorter - 1, most));
}

size_t dsv4_next_checkpoint(const dsv4_run_queue *queue, const dsv4_sequence *sequence)
{
    if (dsv4_sequence_scores(sequence))
        return 0;
    size_t nearest = sequence->branch >= sequence->fed + LEAST_SHARED ? sequence->branch : SIZE_MAX;
    for (const dsv4_sequence *other = queue->waiting;
         other && dsv4_sequence_unfed(sequence) > LEAST_SHARED; other = other->next) {
        const size_t shared = shared_length(sequence, other, nearest);
        if (shared >= sequence->fed + LEAST_SHARED)
            nearest = shared;
    }
    return nearest == SIZE_MAX ? 0 : nearest;
}

size_t dsv4_count_checkpoints(const dsv4_run_queue *queue)
{
    size_t checkpoints = 0;
    for (size_t age = 0; age < queue->running_count; age++)
        checkpoints += queue->running[age]->checkpoint > 0;
    return checkpoints;
}

bool dsv4_awaits_checkpoint(const dsv4_run_queue *queue, const dsv4_sequence *waiting)
{
    for (size_t age = 0; age < queue->running_count; age++) {
        const size_t checkpoint = queue->running[age]->checkpoint;
        if (checkpoint > 0 && shared_length(queue->running[age], waiting, checkpoint) == checkpoint)
            return true;
    }
    return false;
}
