#include "rank/modes/bench/workload.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/progress.h"
#include "rank/model/kv_cache/tail.h"

enum { PREFIX_SLOT, FIRST_TEST_SLOT };

/* The sequences that get a token from a step in flight. */
typedef struct dsv4_awaited {
    size_t sequences;
    size_t group; /* SIZE_MAX for prompts */
} awaited;

static size_t ring_size(const dsv4_workload *work)
{
    return 2 * dsv4_comm_size(work->pipeline->comm);
}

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
        .slots = FIRST_TEST_SLOT + parallel,
        .positions = positions,
        .total_positions = dsv4_round_up(depth, page) + parallel * (page + length),
    };
    return DSV4_OK;
}

dsv4_status dsv4_workload_open(dsv4_executor *executor, dsv4_workload *out, dsv4_error *err)
{
    const dsv4_limits *limits = &executor->pipeline.limits;
    *out = (dsv4_workload){.pipeline = &executor->pipeline, .tail = executor->tail};
    out->segments = dsv4_arena_take(&executor->arena, limits->slots, sizeof *out->segments);
    out->tokens = dsv4_arena_take(&executor->arena, 2 * limits->rows, sizeof *out->tokens);
    out->awaited = dsv4_arena_take(&executor->arena, ring_size(out), sizeof *out->awaited);
    out->last_token = dsv4_arena_take(&executor->arena, limits->slots, sizeof *out->last_token);
    return executor->arena.failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

void dsv4_workload_close(dsv4_workload *work)
{
    dsv4_buffer_free(&work->first_token.waits);
    dsv4_buffer_free(&work->next_token.waits);
}

static void reseed(dsv4_workload *work, unsigned short purpose, size_t seed)
{
    work->random[0] = purpose;
    work->random[1] = (unsigned short)seed;
    work->random[2] = (unsigned short)(seed >> 16);
}

static dsv4_status collect(dsv4_workload *work, dsv4_error *err)
{
    const awaited step = work->awaited[work->pipeline->collected % ring_size(work)];
    DSV4_TRY(dsv4_pipeline_collect(work->pipeline, err));
    const double now = dsv4_now();
    if (step.group == SIZE_MAX) {
        dsv4_latencies_add(&work->first_token, now - work->started, step.sequences);
    } else {
        dsv4_latencies_add(&work->next_token, now - work->last_token[step.group], step.sequences);
        work->last_token[step.group] = now;
    }
    return DSV4_OK;
}

/* Collects results until at most `in_flight` steps are left. */
static dsv4_status drain(dsv4_workload *work, size_t in_flight, dsv4_error *err)
{
    while (work->pipeline->submitted - work->pipeline->collected > in_flight)
        DSV4_TRY(collect(work, err));
    return DSV4_OK;
}

static void draw_tokens(const dsv4_workload *work, unsigned short random[3], int32_t *out,
                        size_t count)
{
    for (size_t i = 0; i < count; i++)
        out[i] = (int32_t)((size_t)nrand48(random) % work->pipeline->vocabulary);
}

/* Gives the segments their tokens, and submits them once there is room. `to_come` is how many
 * tokens of prompts follow. */
static dsv4_status submit(dsv4_workload *work, size_t segment_count, size_t to_come, awaited by,
                          dsv4_error *err)
{
    dsv4_pipeline *pipeline = work->pipeline;
    if (dsv4_comm_interrupted(pipeline->comm)) {
        DSV4_TRY(drain(work, 0, err));
        return DSV4_STOPPED;
    }
    int32_t *next = work->tokens + pipeline->limits.rows;
    const dsv4_step step = {work->segments,
                            segment_count,
                            work->tokens,
                            {next, dsv4_min(to_come, pipeline->limits.rows)}};
    draw_tokens(work, work->random, work->tokens, dsv4_step_rows(&step));
    unsigned short ahead[3];
    draw_tokens(work, memcpy(ahead, work->random, sizeof ahead), next, step.prefetch.count);
    while (!dsv4_pipeline_has_room_for_chunk(pipeline))
        DSV4_TRY(collect(work, err));
    work->awaited[pipeline->submitted % ring_size(work)] = by;
    return dsv4_pipeline_submit(pipeline, &(dsv4_scheduled_step){step}, err);
}

static dsv4_segment segment(size_t slot, size_t position, size_t count, size_t logit_rows)
{
    return (dsv4_segment){(uint32_t)slot, (uint32_t)position, (uint32_t)count,
                          (uint32_t)logit_rows};
}

/* Up to `most` of a prompt's tokens from `position` on, which has `length` in all. */
static dsv4_segment chunk(size_t slot, size_t position, size_t length, size_t most, size_t tail)
{
    const size_t shallow = dsv4_shallow_tokens(tail, position, length);
    dsv4_segment out =
        segment(slot, position, dsv4_min(most, shallow > 0 ? shallow : length - position), 0);
    out.shallow = shallow > 0;
    return out;
}

static dsv4_status extend_prefix(dsv4_workload *work, size_t depth, dsv4_error *err)
{
    const size_t start = work->depth;
    dsv4_log("filling the cache from depth %zu to %zu", start, depth);
    dsv4_progress progress = dsv4_progress_start("filling the cache", depth - start);
    reseed(work, PREFIX_SLOT, start);
    while (work->depth < depth) {
        work->segments[0] =
            chunk(PREFIX_SLOT, work->depth, depth, work->pipeline->limits.rows, work->tail);
        work->depth += work->segments[0].count;
        DSV4_TRY(submit(work, 1, depth - work->depth, (awaited){0, SIZE_MAX}, err));
        dsv4_progress_update(&progress, work->depth - start);
    }
    return DSV4_OK;
}

dsv4_status dsv4_workload_prepare(dsv4_workload *work, const dsv4_test *test, dsv4_error *err)
{
    if (work->depth < test->depth)
        DSV4_TRY(extend_prefix(work, test->depth, err));
    for (size_t s = 0; s < test->parallel; s++)
        work->segments[s] = (dsv4_segment){.slot = (uint32_t)(FIRST_TEST_SLOT + s),
                                           .position = (uint32_t)test->depth,
                                           .forks = true,
                                           .parent = PREFIX_SLOT};
    DSV4_TRY(submit(work, test->parallel, 0, (awaited){0, SIZE_MAX}, err));
    return drain(work, 0, err);
}

/* The prompts stand end to end and are cut into steps, so short ones share a step. */
static dsv4_status read_prompts(dsv4_workload *work, const dsv4_test *test, dsv4_error *err)
{
    const size_t total = test->parallel * test->prompt;
    for (size_t sent = 0; sent < total;) {
        const size_t end = dsv4_min(sent + dsv4_test_step_rows(test), total);
        const size_t finished = sent / test->prompt;
        size_t count = 0;
        do {
            dsv4_segment *next = &work->segments[count++];
            *next =
                chunk(FIRST_TEST_SLOT + sent / test->prompt, test->depth + sent % test->prompt,
                      test->depth + test->prompt, end - sent, test->all_logits ? 0 : work->tail);
            sent += next->count;
            next->logit_rows = test->all_logits ? next->count : sent % test->prompt == 0;
        } while (sent < end && sent % test->prompt == 0);
        if (test->parallel > 1) /* as in a batch, which has one step in flight for each stage */
            DSV4_TRY(drain(work, dsv4_comm_size(work->pipeline->comm) - 1, err));
        DSV4_TRY(submit(work, count, total - sent,
                        (awaited){sent / test->prompt - finished, SIZE_MAX}, err));
    }
    return drain(work, 0, err);
}

static dsv4_status decode(dsv4_workload *work, const dsv4_test *test, dsv4_error *err)
{
    const size_t sequences = test->parallel, stages = dsv4_comm_size(work->pipeline->comm);
    const size_t groups = dsv4_test_groups(test, stages);
    for (size_t group = 0; group < groups; group++)
        work->last_token[group] = dsv4_now();
    for (size_t turn = 0; turn < test->generated * groups; turn++) {
        const size_t group = turn % groups, position = test->depth + test->prompt + turn / groups;
        const size_t first = group * sequences / groups, end = (group + 1) * sequences / groups;
        for (size_t s = first; s < end; s++)
            work->segments[s - first] = segment(FIRST_TEST_SLOT + s, position, 1, 1);
        /* Real tokens would be drawn from the group's last logits, so wait for those. */
        DSV4_TRY(drain(work, dsv4_min(groups, stages) - 1, err));
        DSV4_TRY(submit(work, end - first, 0, (awaited){end - first, group}, err));
    }
    return drain(work, 0, err);
}

dsv4_status dsv4_workload_run(dsv4_workload *work, const dsv4_test *test, unsigned seed,
                              dsv4_error *err)
{
    reseed(work, FIRST_TEST_SLOT, seed);
    work->started = dsv4_now();
    DSV4_TRY(read_prompts(work, test, err));
    return decode(work, test, err);
}
