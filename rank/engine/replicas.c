#include "rank/engine/replicas.h"

#include "rank/engine/placement/grid.h"

/* A sequence that is yet to decode weighs as much as this many tokens of a prompt, or as the tokens
 * that it may still have if those are fewer. */
enum { MOST_DECODING_WEIGHT = 64 };
enum { SLIGHT_LOSS = 16 }; /* tokens, such as every chat begins with */

static const dsv4_engine *end_of(const dsv4_replicas *replicas)
{
    return replicas->engines + replicas->count;
}

/* ---- who runs what ---- */

typedef struct {
    dsv4_prefix_query query;
    size_t known, work; /* of its prompt; and of all the others */
} estimate;

/* Sequences that wait side by side compute what they share once. */
static void weigh(estimate *e, const dsv4_sequence *other, const dsv4_sequence *before)
{
    const dsv4_reply *reply = &other->reply;
    const size_t length = dsv4_reply_length(reply);
    size_t spared = other->running ? other->fed : 0;
    if (before && before->scope == other->scope)
        spared = dsv4_common_length(before->reply.history, reply->history,
                                    dsv4_min(length, dsv4_reply_length(&before->reply)));
    e->work += length - dsv4_min(spared, length) +
               dsv4_min(reply->params.limit - reply->count, MOST_DECODING_WEIGHT);
    if (other->scope == e->query.scope)
        e->known = dsv4_max(e->known, dsv4_common_length(reply->history, e->query.tokens,
                                                         dsv4_min(length, e->query.count)));
}

static estimate estimate_on(const dsv4_engine *engine, const dsv4_sequence *sequence)
{
    const dsv4_scheduler *s = &engine->scheduler;
    estimate e = {
        {sequence->reply.history, dsv4_reply_length(&sequence->reply) - 1, sequence->scope}};
    for (size_t i = 0; i < s->slots.prefixes.count; i++)
        e.known = dsv4_max(e.known, dsv4_prefix_hit(&s->slots.prefixes.at[i], e.query));
    for (size_t age = 0; age < s->queue.running_count; age++)
        weigh(&e, s->queue.running[age], NULL);
    for (const dsv4_sequence *next = s->queue.waiting, *before = NULL; next;
         before = next, next = next->next)
        if (next != sequence)
            weigh(&e, next, before);
    return e;
}

/* The tokens that an engine would compute. Those that it has to do anyway count half, since a
 * prompt that is computed twice is work lost to all. */
static size_t cost_on(const dsv4_engine *engine, const dsv4_sequence *sequence)
{
    const estimate e = estimate_on(engine, sequence);
    return e.query.count - e.known + e.work / 2;
}

static bool has_preamble_of(const dsv4_sequence *other, const dsv4_sequence *sequence)
{
    return other->preamble == sequence->preamble && other->scope == sequence->scope &&
           dsv4_common_length(other->reply.history, sequence->reply.history, other->preamble) ==
               other->preamble;
}

/* The last sequence with a preamble runs elsewhere, so this engine's own last must unpin it. */
static void release_preamble(dsv4_engine *engine, const dsv4_sequence *sequence)
{
    const dsv4_run_queue *queue = &engine->scheduler.queue;
    dsv4_sequence *last = NULL;
    for (dsv4_sequence *next = queue->waiting; next; next = next->next)
        last = has_preamble_of(next, sequence) ? next : last;
    if (last) {
        last->is_last_of_preamble = true;
        return;
    }
    for (size_t age = 0; age < queue->running_count; age++)
        queue->running[age]->is_last_of_preamble |= has_preamble_of(queue->running[age], sequence);
    dsv4_prefix_cache_unpin(
        &engine->scheduler.slots.prefixes,
        (dsv4_prefix_query){sequence->reply.history, sequence->preamble, sequence->scope});
}

dsv4_engine *dsv4_replicas_choose(const dsv4_replicas *replicas, const dsv4_sequence *sequence)
{
    dsv4_engine *best = replicas->engines;
    size_t least = SIZE_MAX;
    if (replicas->count == 1)
        return best;
    for (dsv4_engine *engine = replicas->engines; engine < end_of(replicas); engine++) {
        const size_t cost = cost_on(engine, sequence);
        best = cost < least ? engine : best;
        least = dsv4_min(cost, least);
    }
    for (dsv4_engine *engine = replicas->engines; engine < end_of(replicas); engine++)
        if (engine != best && sequence->is_last_of_preamble)
            release_preamble(engine, sequence);
    return best;
}

static ptrdiff_t free_slots(const dsv4_engine *engine)
{
    const dsv4_run_queue *queue = &engine->scheduler.queue;
    return (ptrdiff_t)queue->most_running -
           (ptrdiff_t)(queue->running_count + queue->waiting_count);
}

/* A group takes its turns on one engine, so only one with a single sequence can move. */
static dsv4_sequence *last_that_can_move(const dsv4_engine *engine)
{
    dsv4_sequence *last = NULL;
    for (dsv4_sequence *next = engine->scheduler.queue.waiting; next; next = next->next)
        if (!dsv4_sequence_is_in_flight(next) &&
            (!next->group || next->group->running + next->group->waiting == 1))
            last = next;
    return last;
}

/* Not if a prefix would be computed twice, while the other engine has work. */
static bool pays_to_move(const dsv4_sequence *sequence, const dsv4_engine *to)
{
    const estimate there = estimate_on(to, sequence);
    const size_t lost = estimate_on(sequence->engine, sequence).known;
    return there.work == 0 || lost <= there.known + SLIGHT_LOSS;
}

static void even_out(const dsv4_replicas *replicas)
{
    for (;;) {
        dsv4_engine *fullest = replicas->engines, *emptiest = replicas->engines;
        for (dsv4_engine *engine = replicas->engines; engine < end_of(replicas); engine++) {
            fullest = free_slots(engine) < free_slots(fullest) ? engine : fullest;
            emptiest = free_slots(engine) > free_slots(emptiest) ? engine : emptiest;
        }
        dsv4_sequence *moving = free_slots(fullest) < 0 && free_slots(emptiest) > 0
                                    ? last_that_can_move(fullest)
                                    : NULL;
        if (!moving || !pays_to_move(moving, emptiest))
            return;
        dsv4_scheduler_remove(&fullest->scheduler, moving);
        if (moving->is_last_of_preamble)
            release_preamble(fullest, moving);
        moving->engine = emptiest;
        dsv4_scheduler_add(&emptiest->scheduler, moving);
    }
}

/* ---- steps ---- */

dsv4_status dsv4_replicas_step(const dsv4_replicas *replicas, dsv4_error *err)
{
    if (replicas->count == 1)
        return dsv4_engine_step(replicas->engines, err);
    even_out(replicas);
    bool is_busy[DSV4_MAX_RANKS], has_submitted = false, any_is_busy = false;
    for (size_t i = 0; i < replicas->count; i++) {
        dsv4_engine *engine = &replicas->engines[i];
        DSV4_TRY(dsv4_engine_submit(engine, &has_submitted, err));
        any_is_busy |= is_busy[i] = engine->scheduler.counts.steps_in_flight > 0;
    }
    if (has_submitted || !any_is_busy)
        return DSV4_OK;
    size_t through;
    DSV4_TRY(replicas->await_any(replicas->context, is_busy, &through, err));
    return dsv4_engine_settle(&replicas->engines[through], err);
}

dsv4_status dsv4_replicas_drain(const dsv4_replicas *replicas, dsv4_error *err)
{
    for (dsv4_engine *engine = replicas->engines; engine < end_of(replicas); engine++)
        DSV4_TRY(dsv4_engine_drain(engine, err));
    return DSV4_OK;
}

static dsv4_status stop(const dsv4_replicas *replicas, dsv4_error *err)
{
    for (dsv4_engine *engine = replicas->engines; engine < end_of(replicas); engine++) {
        const dsv4_run_queue *queue = &engine->scheduler.queue;
        while (queue->waiting)
            DSV4_TRY(dsv4_sequence_cancel(queue->waiting, err));
        for (size_t age = queue->running_count; age-- > 0;)
            DSV4_TRY(dsv4_sequence_cancel(queue->running[age], err));
    }
    DSV4_TRY(dsv4_replicas_drain(replicas, err));
    return DSV4_STOPPED;
}

dsv4_status dsv4_replicas_run(const dsv4_replicas *replicas,
                              dsv4_status (*before_step)(void *, dsv4_error *), void *context,
                              dsv4_error *err)
{
    while (!dsv4_replicas_are_idle(replicas)) {
        const dsv4_status status = dsv4_replicas_poll(replicas, err);
        if (status != DSV4_OK)
            return status == DSV4_STOPPED ? stop(replicas, err) : status;
        if (before_step)
            DSV4_TRY(before_step(context, err));
        DSV4_TRY(dsv4_replicas_step(replicas, err));
    }
    return DSV4_OK;
}

/* ---- all together ---- */

dsv4_engine_counts dsv4_replicas_count(const dsv4_replicas *replicas)
{
    union {
        dsv4_engine_counts counts;
        size_t each[sizeof(dsv4_engine_counts) / sizeof(size_t)];
    } sum = {{0}}, part;
    for (dsv4_engine *engine = replicas->engines; engine < end_of(replicas); engine++) {
        part.counts = dsv4_engine_count(engine);
        for (size_t i = 0; i < DSV4_COUNT(sum.each); i++)
            sum.each[i] += part.each[i];
    }
    return sum.counts;
}

bool dsv4_replicas_are_idle(const dsv4_replicas *replicas)
{
    bool are_idle = true;
    for (dsv4_engine *engine = replicas->engines; engine < end_of(replicas); engine++)
        are_idle &= dsv4_engine_is_idle(engine);
    return are_idle;
}

bool dsv4_replicas_want_more(const dsv4_replicas *replicas)
{
    enum { LEAST_QUEUE = 64 };
    ptrdiff_t room = 0;
    for (dsv4_engine *engine = replicas->engines; engine < end_of(replicas); engine++)
        room += free_slots(engine) + LEAST_QUEUE;
    return room > 0;
}

void dsv4_replicas_free(const dsv4_replicas *replicas)
{
    for (size_t i = 0; i < replicas->count; i++)
        dsv4_engine_free(&replicas->engines[i]);
}
