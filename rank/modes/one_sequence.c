#include "rank/modes/one_sequence.h"

#include "base/progress.h"

/* Progress is what rank 0 can see: its own share of the work, and results coming back. Filling the
 * pipeline is the later ranks' share, so each of them counts as one more chunk. */
typedef struct {
    dsv4_stage *stage;
    const dsv4_engine_counts *counts;
    dsv4_status (*before_step)(void *, dsv4_error *);
    void *context;
    dsv4_progress progress;
    size_t tokens, draining, sent;
} watch;

static void watch_stage(void *context, double share)
{
    watch *w = context;
    const double sending = (double)(w->counts->computed - w->sent);
    dsv4_progress_update(&w->progress, w->sent + (uint64_t)(share * sending));
}

static dsv4_status look(void *context, dsv4_error *err)
{
    watch *w = context;
    const size_t settled = w->counts->settled_rows;
    w->sent = w->counts->computed;
    if (w->stage)
        dsv4_stage_watch(w->stage, w->sent + 1 < w->tokens ? watch_stage : NULL, w);
    if (settled > 0 && settled < w->tokens)
        dsv4_progress_update(&w->progress, dsv4_max(w->sent, settled + w->draining));
    return w->before_step ? w->before_step(w->context, err) : DSV4_OK;
}

dsv4_status dsv4_run_with_progress(dsv4_executor *executor, dsv4_engine *engine, size_t tokens,
                                   dsv4_status (*before_step)(void *, dsv4_error *), void *context,
                                   dsv4_error *err)
{
    const dsv4_scheduler *s = &engine->scheduler;
    const size_t draining = (s->config.stages - 1) * dsv4_min(tokens, s->step_rows);
    /* With replicas, the stage is another thread's. */
    watch w = {executor->grid.replicas == 1 ? executor->stage : NULL,
               &s->counts,
               before_step,
               context,
               dsv4_progress_start("reading the prompt", tokens + draining),
               tokens,
               draining};
    const dsv4_status status = dsv4_replicas_run(&(dsv4_replicas){engine, 1}, look, &w, err);
    if (w.stage)
        dsv4_stage_watch(w.stage, NULL, NULL);
    return status;
}

typedef struct {
    dsv4_engine *engine;
    dsv4_sequence sequence;
    const size_t *step_rows;
} scoring;

static dsv4_status size_step(void *context, dsv4_error *err)
{
    (void)err;
    scoring *s = context;
    if (s->step_rows && dsv4_sequence_unfed(&s->sequence) > 0)
        dsv4_engine_limit_rows(s->engine, s->step_rows[s->engine->scheduler.counts.steps]);
    return DSV4_OK;
}

dsv4_status dsv4_score_tokens(dsv4_executor *executor, dsv4_engine *engine,
                              const dsv4_tokens *tokens, const size_t *step_rows,
                              const dsv4_sequence_hooks *hooks, void *owner, dsv4_error *err)
{
    scoring s = {.engine = engine,
                 .sequence = {.hooks = hooks, .owner = owner, .score_end = tokens->count},
                 .step_rows = step_rows};
    const dsv4_sampler unused = {.vocabulary = executor->checkpoint.config.shape.vocabulary};
    dsv4_status status = dsv4_reply_init(&s.sequence.reply, &(dsv4_reply_params){tokens->count},
                                         tokens->ids, &unused, err);
    if (status == DSV4_OK)
        status = dsv4_engine_add(engine, &s.sequence, err);
    if (status == DSV4_OK)
        status = dsv4_run_with_progress(executor, engine, tokens->count, size_step, &s, err);
    dsv4_reply_free(&s.sequence.reply);
    return status;
}
