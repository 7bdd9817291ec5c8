/* An engine of one stage and one sequence, around a forward step that a test gives. */
#ifndef DSV4_TESTS_UNIT_ENGINE_LONE_SEQUENCE_H
#define DSV4_TESTS_UNIT_ENGINE_LONE_SEQUENCE_H

#include "rank/engine/replicas.h"
#include "rank/engine/scheduler/capacity.h"
#include "tests/unit/unit.h"

/* Each draft costs 0.18 of a step, as on the benchmark's model. */
static inline void price_drafts(void *context, size_t rounds, double costs[DSV4_MAX_DRAFTS + 1])
{
    (void)context, (void)rounds;
    for (size_t k = 0; k <= DSV4_MAX_DRAFTS; k++)
        costs[k] = 1 + 0.18 * (double)k;
}

static inline dsv4_status never_stop(void *context, dsv4_error *err)
{
    (void)context, (void)err;
    return DSV4_OK;
}

/* The sequence has its reply, and its hooks. */
static inline dsv4_status run_alone(dsv4_sequence *sequence, dsv4_forward forward,
                                    dsv4_draft_config drafts, dsv4_engine_counts *counts)
{
    const dsv4_reply_params *params = &sequence->reply.params;
    const size_t positions = params->prompt_length + params->limit;
    forward.poll = forward.poll ? forward.poll : never_stop;
    forward.price = price_drafts;
    const dsv4_engine_config config = {
        forward,
        {dsv4_one_reply_limits(params->prompt_length, positions, SIZE_MAX, drafts.most), 8, 1},
        drafts};
    dsv4_arena arena = {0};
    dsv4_engine engine;
    dsv4_error err;
    assert_ok(dsv4_engine_open(&config, &arena, &engine, &err));
    assert_ok(dsv4_engine_add(&engine, sequence, &err));
    const dsv4_status status = dsv4_replicas_run(&(dsv4_replicas){&engine, 1}, NULL, NULL, &err);
    *counts = dsv4_engine_count(&engine);
    dsv4_arena_free(&arena);
    return status;
}

/* For the replies of one vocabulary. It lasts until this is called for another. */
static inline const dsv4_sampler *scratch_for(size_t vocabulary)
{
    enum { CONTEXT = 1 << 16 };
    static dsv4_sampler scratch;
    dsv4_error err;
    if (scratch.vocabulary != vocabulary) {
        dsv4_sampler_free(&scratch);
        assert_ok(dsv4_reply_scratch_init(&scratch, vocabulary, CONTEXT, &err));
    }
    return &scratch;
}

#endif
