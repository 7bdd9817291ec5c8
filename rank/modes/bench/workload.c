#include "rank/modes/bench/workload.h"

#include <stdlib.h>
#include <string.h>

#include <math.h>

#include "base/log.h"
#include "base/progress.h"
#include "base/random.h"

dsv4_status dsv4_workload_limits(const dsv4_executor *executor, const dsv4_suite *suite,
                                 dsv4_limits *out, dsv4_error *err)
{
    size_t rows = 0, logit_rows = 0, positions = 0, depth = 0, length = 0, parallel = 0;
    for (const dsv4_test *test = suite->tests; test < suite->tests + suite->count; test++) {
        const size_t added = test->prompt + test->generated;
        char name[DSV4_TEST_NAME_BYTES];
        if (test->depth + added > executor->context)
            return DSV4_REFUSE(err, "the test %s needs %zu tokens, but the context is %zu",
                               dsv4_test_name(test, name), test->depth + added, executor->context);
        const size_t ready = dsv4_max(test->depth, test->parallel * dsv4_max(test->prompt, 1));
        rows = dsv4_max(rows, dsv4_min(ready, dsv4_test_step_rows(test)));
        logit_rows = dsv4_max(logit_rows,
                              test->parallel * (test->all_logits ? dsv4_max(test->prompt, 1) : 1));
        positions = dsv4_max(positions, test->depth + added);
        depth = dsv4_max(depth, test->depth);
        length = dsv4_max(length, added);
        parallel = dsv4_max(parallel, test->parallel);
    }
    /* The forks share the prefix's full pages, and each copies the last one. */
    const size_t page = dsv4_page_positions(&executor->checkpoint.config);
    *out = (dsv4_limits){
        .rows = rows,
        .logit_rows = dsv4_min(logit_rows, rows),
        .slots = 1 + parallel,
        .prefixes = 1,
        .serialized_bytes =
            parallel * dsv4_round_up(sizeof(dsv4_reply) + (positions + 1) * sizeof(int32_t), 8),
        .positions = positions,
        .total_positions = dsv4_round_up(depth, page) + parallel * (page + length),
    };
    return DSV4_OK;
}

dsv4_status dsv4_workload_open(dsv4_executor *executor, dsv4_workload *out, dsv4_error *err)
{
    const dsv4_limits *limits = &executor->settings.limits;
    dsv4_arena *arena = &executor->arena;
    const size_t capacity = executor->grid.replicas * limits->slots;
    *out = (dsv4_workload){
        .capacity = capacity,
        .scratch.vocabulary = executor->checkpoint.config.shape.vocabulary,
        .tokens = dsv4_arena_take(arena, limits->positions + 1, sizeof *out->tokens),
        .sequences = dsv4_arena_take(arena, capacity, sizeof *out->sequences),
        .waiting_since = dsv4_arena_take(arena, capacity, sizeof *out->waiting_since)};
    return dsv4_executor_open_engines(executor, false, &out->replicas, err);
}

void dsv4_workload_close(dsv4_workload *work)
{
    for (size_t i = 0; work->sequences && i < work->capacity; i++)
        dsv4_reply_free(&work->sequences[i].reply);
    dsv4_buffer_free(&work->first_token.waits);
    dsv4_buffer_free(&work->next_token.waits);
}

static void note_wait(dsv4_sequence *sequence, dsv4_latencies *waits)
{
    dsv4_workload *work = sequence->owner;
    double *since = &work->waiting_since[sequence - work->sequences];
    const double now = dsv4_now();
    dsv4_latencies_add(waits, now - fmax(*since, work->started));
    *since = now;
}

static dsv4_status on_token(dsv4_sequence *sequence, dsv4_error *err)
{
    (void)err;
    note_wait(sequence, &((dsv4_workload *)sequence->owner)->next_token);
    return DSV4_OK;
}

static dsv4_status on_scores(dsv4_sequence *sequence, size_t position, size_t rows,
                             const dsv4_round_output *output, dsv4_error *err)
{
    (void)output, (void)err;
    dsv4_workload *work = sequence->owner;
    sequence->keeps = position + rows == work->depth;
    if (sequence->keeps || dsv4_sequence_scores(sequence))
        return DSV4_OK;
    note_wait(sequence, &work->first_token);
    /* As in llama-batched-bench, decoding starts once all prompts are read. */
    sequence->is_paused = true;
    if (++work->prompts_read < work->count)
        return DSV4_OK;
    for (size_t i = 0; i < work->count; i++) {
        work->sequences[i].is_paused = false;
        work->waiting_since[i] = dsv4_now();
    }
    return DSV4_OK;
}

/* After `first` tokens of the prefix it has the test's prompt, and one more token to decode from.
 */
static dsv4_status add_sequence(dsv4_workload *work, dsv4_engine *engine, dsv4_sequence *sequence,
                                size_t first, const dsv4_test *test, uint64_t seed, dsv4_error *err)
{
    static const dsv4_sequence_hooks HOOKS = {.on_token = on_token, .on_scores = on_scores};
    const size_t end = first + test->prompt,
                 scored = test->all_logits ? test->prompt : test->prompt > 0;
    for (size_t i = first; i <= end; i++)
        work->tokens[i] = (int32_t)dsv4_random_below(&seed, work->scratch.vocabulary);
    const dsv4_reply_params params = {end + (test->generated > 0), test->generated, seed,
                                      .sampling.selector = DSV4_SELECT_UNIFORM};
    dsv4_reply_free(&sequence->reply);
    *sequence = (dsv4_sequence){
        .hooks = &HOOKS, .owner = work, .score_first = end - scored, .score_end = end};
    DSV4_TRY(dsv4_reply_init(&sequence->reply, &params, work->tokens, &work->scratch, err));
    return dsv4_engine_add(engine, sequence, err);
}

typedef struct {
    const dsv4_engine_counts *counts;
    size_t computed_before;
    dsv4_progress progress;
} filling;

static dsv4_status show_filling(void *context, dsv4_error *err)
{
    (void)err;
    filling *f = context;
    dsv4_progress_update(&f->progress, f->counts->computed - f->computed_before);
    return DSV4_OK;
}

static dsv4_status extend_prefix(dsv4_workload *work, size_t depth, dsv4_error *err)
{
    const size_t start = work->depth;
    const dsv4_engine_counts *counts = &work->replicas.engines->scheduler.counts;
    dsv4_log("filling the cache from depth %zu to %zu", start, depth);
    filling f = {counts, counts->computed, dsv4_progress_start("filling the cache", depth - start)};
    work->depth = depth;
    for (size_t i = 0; i < work->replicas.count; i++) {
        dsv4_engine *engine = &work->replicas.engines[i];
        dsv4_engine_limit_rows(engine, SIZE_MAX);
        dsv4_engine_limit_sequences(engine, 1);
        DSV4_TRY(add_sequence(work, engine, &work->sequences[i], start, &(dsv4_test){depth - start},
                              ~start, err));
    }
    return dsv4_replicas_run(&work->replicas, show_filling, &f, err);
}

dsv4_status dsv4_workload_prepare(dsv4_workload *work, const dsv4_test *test, unsigned seed,
                                  dsv4_error *err)
{
    if (work->depth < test->depth)
        DSV4_TRY(extend_prefix(work, test->depth, err));
    work->count = work->prompts_read = 0;
    for (size_t replica = 0; replica < work->replicas.count; replica++) {
        dsv4_engine *engine = &work->replicas.engines[replica];
        dsv4_engine_limit_rows(engine, dsv4_test_step_rows(test));
        dsv4_engine_limit_sequences(engine, test->parallel);
        for (size_t i = 0; i < test->parallel; i++, work->count++)
            DSV4_TRY(add_sequence(work, engine, &work->sequences[work->count], test->depth, test,
                                  (uint64_t)seed << 32 | work->count, err));
        dsv4_scheduler_plan_starts(&engine->scheduler);
        DSV4_TRY(dsv4_engine_run_planned(engine, err));
    }
    return DSV4_OK;
}

dsv4_status dsv4_workload_run(dsv4_workload *work, dsv4_error *err)
{
    work->started = dsv4_now();
    return dsv4_replicas_run(&work->replicas, NULL, NULL, err);
}
