#include "rank/engine/scheduler/checkpoints.h"

enum { LEAST_SHARED = 32 }; /* tokens; fewer are not worth cutting a chunk short for */

/* The last token is always fed, for its logits. */
static size_t shared_length(const dsv4_sequence *a, const dsv4_sequence *b, size_t most)
{
    if (a->scope != b->scope)
        return 0;
    const size_t shorter = dsv4_min(dsv4_reply_length(&a->reply), dsv4_reply_length(&b->reply));
    return dsv4_common_length(a->reply.history, b->reply.history,
                              dsv4_min(dsv4_min(shorter - 1, dsv4_sequence_first_needed(b)), most));
}

/* Then no prefix can spare it, or any other sequence of its job, a token. */
static bool captures_all(const dsv4_scheduler *s, const dsv4_sequence *sequence)
{
    return sequence->captures && s->config.tracks->has_all_rows;
}

/* The nearest place ahead where a waiting sequence parts from this one, or an earlier one did. */
static size_t next_shared(const dsv4_run_queue *queue, const dsv4_sequence *sequence)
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

/* Each ends a chunk early, and has an exact tail before it. So they are few, and far apart. */
static size_t next_message(const dsv4_scheduler *s, const dsv4_sequence *sequence)
{
    enum { MOST_IN_A_PROMPT = 16, LEAST_GAP = 48, PARTS_OF_A_STEP = 10, TAILS = 4 };
    const size_t length = sequence->reply.params.prompt_length;
    const size_t most = dsv4_min(MOST_IN_A_PROMPT, s->config.limits.prefixes / 4);
    if (most == 0)
        return 0;
    const size_t gap = dsv4_max(dsv4_max(LEAST_GAP, length / most),
                                dsv4_max(s->step_rows / PARTS_OF_A_STEP, TAILS * s->config.tail));
    const dsv4_turn_tokens *turns = &sequence->turn_tokens;
    /* Nearer to its end, the prompt's own prefix serves. */
    for (size_t at = sequence->fed + gap; turns->count > 0 && at + DSV4_MAX_REWIND < length; at++)
        for (size_t i = 0; i < turns->count; i++)
            if (sequence->reply.history[at - 1] == turns->at[i])
                return at;
    return 0;
}

/* A harness sends the options of a question one by one, and they part near their ends. */
static size_t next_before_options(const dsv4_sequence *sequence)
{
    static const size_t DISTANCES[] = {256, 48};
    const size_t length = sequence->reply.params.prompt_length;
    for (size_t i = 0; i < DSV4_COUNT(DISTANCES); i++)
        if (sequence->fed + 3 * DISTANCES[i] <= length)
            return length - DISTANCES[i];
    return 0;
}

void dsv4_choose_checkpoint(const dsv4_scheduler *s, dsv4_sequence *sequence)
{
    const bool is_rated_by_server = s->config.keeps_turns && dsv4_sequence_rates(sequence);
    const size_t shared = next_shared(&s->queue, sequence);
    const size_t spare =
        is_rated_by_server ? next_before_options(sequence) : next_message(s, sequence);
    sequence->is_spare_checkpoint = spare > 0 && (shared == 0 || spare + LEAST_SHARED < shared);
    sequence->checkpoint = sequence->is_spare_checkpoint ? spare : shared;
    /* A place just before the preamble's end is not worth a stop of its own. */
    if (sequence->preamble >= sequence->fed + LEAST_SHARED && !sequence->is_last_of_preamble &&
        !captures_all(s, sequence) && (shared == 0 || shared + LEAST_SHARED > sequence->preamble))
        sequence->checkpoint = sequence->preamble;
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
