#include "rank/api/driver.h"

static dsv4_status emit(void *context, dsv4_sequence *sequence, int32_t token, dsv4_error *err)
{
    const dsv4_driver *driver = context;
    if (driver->drew)
        driver->drew(driver->context, (dsv4_drawing *)sequence);
    return dsv4_drawing_emit((dsv4_drawing *)sequence, token, err);
}

static dsv4_status draft(void *context, dsv4_sequence *sequence, const dsv4_round_result *outcome,
                         int32_t *drafts, size_t *count, dsv4_error *err)
{
    const dsv4_draft_subject subject = {&sequence->reply, &((dsv4_drawing *)sequence)->lookup,
                                        sequence->slot, outcome};
    return dsv4_speculation_draft(((dsv4_driver *)context)->speculation, subject, drafts, count,
                                  err);
}

static dsv4_status finish(void *context, dsv4_sequence *sequence, dsv4_error *err)
{
    const dsv4_driver *driver = context;
    dsv4_choice *choice = ((dsv4_drawing *)sequence)->choice;
    DSV4_TRY(dsv4_drawing_conclude(choice->drawing, err));
    driver->finished(driver->context, choice);
    return DSV4_OK;
}

static void rate(void *context, dsv4_sequence *sequence, size_t position, const dsv4_logprobs *row)
{
    (void)context;
    dsv4_record_put(&((dsv4_drawing *)sequence)->choice->prompt_record, position, row);
}

dsv4_status dsv4_driver_open(dsv4_driver *driver, dsv4_error *err)
{
    dsv4_executor *executor = driver->executor;
    const dsv4_scheduler_options options = {
        .limits = executor->pipeline.limits,
        .page_positions = dsv4_page_positions(&executor->checkpoint.config),
        .stages = dsv4_comm_size(executor->comm),
        .replies = executor->pipeline.worker.replies,
        .draft_length = driver->speculation->source ? &driver->speculation->draft_length : NULL,
        .hooks = {driver, emit, draft, finish, rate},
        .tail = executor->tail,
        .keeps_turns = driver->keeps_turns,
    };
    return dsv4_scheduler_open(&options, &executor->arena, &driver->scheduler, err);
}

dsv4_status dsv4_driver_add(dsv4_driver *driver, dsv4_drawing *drawing, dsv4_error *err)
{
    dsv4_sequence *sequence = &drawing->sequence;
    sequence->scope = drawing->choice->completion->cache_scope;
    if (sequence->reply.finish != DSV4_UNFINISHED && !sequence->scores)
        return finish(driver, sequence, err);
    DSV4_TRY(
        dsv4_speculation_prepare(driver->speculation, &sequence->reply, &drawing->lookup, err));
    dsv4_scheduler_add(driver->scheduler, sequence);
    return DSV4_OK;
}

static dsv4_status settle_step(dsv4_driver *driver, dsv4_error *err)
{
    dsv4_pipeline *pipeline = &driver->executor->pipeline;
    DSV4_TRY(dsv4_pipeline_collect(pipeline, err));
    return dsv4_scheduler_settle(driver->scheduler, &pipeline->answer, err);
}

dsv4_status dsv4_driver_advance(dsv4_driver *driver, dsv4_error *err)
{
    const dsv4_scheduler_counts counts = dsv4_scheduler_count(driver->scheduler);
    dsv4_speculation_price(driver->speculation, counts.share);
    dsv4_scheduled_step order;
    if (dsv4_scheduler_plan(driver->scheduler, &order)) {
        if (driver->speculation->source != DSV4_DRAFTS_BY_MODEL)
            order.next_drafts = 0;
        return dsv4_pipeline_submit(&driver->executor->pipeline, &order, err);
    }
    if (counts.steps_in_flight > 0)
        return settle_step(driver, err);
    return counts.share == 0 ? DSV4_OK
                             : DSV4_FAIL(err, "the scheduler can run none of its %zu sequences",
                                         counts.running + counts.waiting);
}

dsv4_status dsv4_driver_drain(dsv4_driver *driver, dsv4_error *err)
{
    while (!dsv4_pipeline_is_empty(&driver->executor->pipeline))
        DSV4_TRY(settle_step(driver, err));
    return DSV4_OK;
}
