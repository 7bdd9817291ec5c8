/* An engine for each replica of the model, behind one queue. A reply does not depend on where it
 * runs, so the choice is a matter of speed alone. After a failure they are of no more use. */
#ifndef DSV4_RANK_ENGINE_REPLICAS_H
#define DSV4_RANK_ENGINE_REPLICAS_H

#include "rank/engine/engine.h"

typedef struct {
    dsv4_engine *engines;
    size_t count; /* at most DSV4_MAX_RANKS */
    /* If there are several: waits until one of the busy ones can collect a step, and says which. */
    dsv4_status (*await_any)(void *context, const bool *is_busy, size_t *out, dsv4_error *err);
    void *context;
} dsv4_replicas;

/* The engine that has most of the sequence's prompt, unless that one is much busier. */
dsv4_engine *dsv4_replicas_choose(const dsv4_replicas *replicas, const dsv4_sequence *sequence);

/* Submits a step if any engine can make one, or else settles the first that is through. An engine
 * with a free slot first takes over a sequence that waits for one elsewhere. */
dsv4_status dsv4_replicas_step(const dsv4_replicas *replicas, dsv4_error *err);

/* Steps until they are idle, and calls `before_step`, which may be NULL, before each. If the job is
 * asked to stop, it cancels all, drains, and returns DSV4_STOPPED without a message. */
dsv4_status dsv4_replicas_run(const dsv4_replicas *replicas,
                              dsv4_status (*before_step)(void *, dsv4_error *), void *context,
                              dsv4_error *err);

/* Whether more sequences should wait, to fill slots and to show what they share. */
bool dsv4_replicas_want_more(const dsv4_replicas *replicas);

/* These do for all what their namesakes do for one engine. */
dsv4_status dsv4_replicas_drain(const dsv4_replicas *replicas, dsv4_error *err);
dsv4_engine_counts dsv4_replicas_count(const dsv4_replicas *replicas);
bool dsv4_replicas_are_idle(const dsv4_replicas *replicas);
void dsv4_replicas_free(const dsv4_replicas *replicas);

static inline dsv4_status dsv4_replicas_poll(const dsv4_replicas *replicas, dsv4_error *err)
{
    return dsv4_engine_poll(replicas->engines, err);
}

#endif
