/* The decode loop of every mode, on rank 0: the scheduler plans a step, the forward-step callback
 * runs it, and its tokens are committed. After a failure the engine is of no more use, but every
 * reply holds what was committed. */
#ifndef DSV4_RANK_ENGINE_ENGINE_H
#define DSV4_RANK_ENGINE_ENGINE_H

#include "io/text/tokenizer.h"
#include "rank/engine/draft_length.h"
#include "rank/engine/scheduler/scheduler.h"

/* Zero-initialised, there are none. */
typedef struct {
    enum {
        DSV4_NO_DRAFTS,
        DSV4_DRAFTS_BY_MODEL,
        DSV4_DRAFTS_BY_LOOKUP,
        DSV4_DRAFTS_BY_SCRIPT
    } source;
    size_t least, most; /* in a round */
    size_t most_forced; /* likewise, of those that a constraint forces */
    dsv4_tokens script; /* a guess at the whole reply */
} dsv4_draft_config;

typedef struct {
    dsv4_forward forward;
    dsv4_scheduler_config scheduler;
    dsv4_draft_config drafts;        /* borrowed */
    const dsv4_tokenizer *tokenizer; /* borrowed; without it no drafts are forced */
} dsv4_engine_config;

typedef struct dsv4_engine {
    dsv4_forward forward;
    dsv4_scheduler scheduler;
    dsv4_draft_config drafts;
    const dsv4_tokenizer *tokenizer;
    dsv4_draft_length draft_length;
    size_t priced_rounds; /* what its costs are for */
    size_t timed_rounds;  /* and its times */
    double last_decoded;  /* when the last step came back, if it only decoded; or 0 */
} dsv4_engine;

/* `out` must stay where it is. All its memory is the arena's. */
dsv4_status dsv4_engine_open(const dsv4_engine_config *config, dsv4_arena *arena, dsv4_engine *out,
                             dsv4_error *err);

/* Needed only if sequences had ratings, and before the arena goes. A zeroed one is allowed. */
void dsv4_engine_free(dsv4_engine *engine);

/* Borrows a sequence until it is finished, which may be at once. Its reply may have tokens. */
dsv4_status dsv4_engine_add(dsv4_engine *engine, dsv4_sequence *sequence, dsv4_error *err);
/* Finishes it at once, or when its rounds in flight are settled. */
dsv4_status dsv4_sequence_cancel(dsv4_sequence *sequence, dsv4_error *err);

/* Submits a step if one can be made, and then sets *has_submitted. */
dsv4_status dsv4_engine_submit(dsv4_engine *engine, bool *has_submitted, dsv4_error *err);
/* Waits for the oldest step in flight, and commits its tokens. */
dsv4_status dsv4_engine_settle(dsv4_engine *engine, dsv4_error *err);
/* The first of those if it can, or else the second if there is a step. */
dsv4_status dsv4_engine_step(dsv4_engine *engine, dsv4_error *err);
/* Settles all the steps in flight. */
dsv4_status dsv4_engine_drain(dsv4_engine *engine, dsv4_error *err);
/* Submits what the caller has had the scheduler plan, and drains. */
dsv4_status dsv4_engine_run_planned(dsv4_engine *engine, dsv4_error *err);

static inline dsv4_status dsv4_engine_poll(const dsv4_engine *engine, dsv4_error *err)
{
    return engine->forward.poll(engine->forward.context, err);
}

dsv4_engine_counts dsv4_engine_count(const dsv4_engine *engine);
bool dsv4_engine_is_idle(const dsv4_engine *engine);

/* For benchmarks: less than memory was planned for. The second needs an idle engine. */
void dsv4_engine_limit_rows(dsv4_engine *engine, size_t rows);
void dsv4_engine_limit_sequences(dsv4_engine *engine, size_t sequences);

#endif
