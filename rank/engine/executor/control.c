#include "rank/engine/executor/control.h"

#include <string.h>

#include "rank/engine/executor/identity.h"
#include "rank/engine/executor/kv_transfer.h"
#include "rank/engine/executor/round_costs.h"

typedef struct {
    enum { LEAVE, SAVE, RESTORE } kind;
    dsv4_snapshot snapshot;
} command;

/* Collective over the stages. Rank 0's command holds. */
static dsv4_status obey(dsv4_executor *x, command *c, dsv4_state_file *file, dsv4_error *err)
{
    DSV4_TRY(dsv4_comm_rank(x->stages) == 0 ? dsv4_pipeline_close(&x->pipeline, err)
                                            : dsv4_pipeline_follow(&x->pipeline, err));
    DSV4_TRY(dsv4_comm_broadcast(x->stages, c, sizeof *c, err));
    if (c->kind == LEAVE)
        return DSV4_OK;
    return (c->kind == SAVE ? dsv4_kv_save : dsv4_kv_restore)(x->stages, x->stage, &c->snapshot,
                                                              file, err);
}

dsv4_status dsv4_executor_follow(dsv4_executor *executor, dsv4_error *err)
{
    command next = {0};
    do
        DSV4_TRY(obey(executor, &next, NULL, err));
    while (next.kind != LEAVE);
    return DSV4_OK;
}

dsv4_status dsv4_executor_release(dsv4_executor *executor, dsv4_status status, dsv4_error *err)
{
    if (status == DSV4_OK || status == DSV4_STOPPED)
        DSV4_TRY(obey(executor, &(command){LEAVE}, NULL, err));
    return status;
}

/* ---- the forward-step callback ---- */

static dsv4_pipeline *pipeline_of(dsv4_executor *executor)
{
    return &executor->pipeline;
}

static dsv4_status submit(void *executor, const dsv4_scheduled_step *step, dsv4_error *err)
{
    return dsv4_pipeline_submit(pipeline_of(executor), step, err);
}

static dsv4_status collect(void *executor, dsv4_step_output *out, dsv4_error *err)
{
    return dsv4_pipeline_collect(pipeline_of(executor), out, err);
}

/* Another rank's failure interrupts too. */
static dsv4_status poll_job(void *executor, dsv4_error *err)
{
    dsv4_comm *comm = pipeline_of(executor)->comm;
    const bool interrupted = dsv4_comm_interrupted(comm);
    DSV4_TRY(dsv4_comm_check(comm, err));
    return interrupted ? DSV4_STOPPED : DSV4_OK;
}

static void confirm(void *executor, dsv4_committed round)
{
    dsv4_pipeline_confirm(pipeline_of(executor), round);
}

static dsv4_status draft(void *executor, dsv4_committed round, int32_t *drafts, size_t *count,
                         dsv4_error *err)
{
    return dsv4_pipeline_draft(pipeline_of(executor), round, drafts, count, err);
}

static void price(void *context, size_t rounds, double costs[DSV4_MAX_DRAFTS + 1])
{
    const dsv4_executor *executor = context;
    dsv4_estimate_round_costs(&executor->sizes, &executor->layout, rounds, costs);
}

static dsv4_status save(void *executor, size_t slot, dsv4_state_file *file,
                        const dsv4_state_header *header, dsv4_error *err)
{
    return obey(executor, &(command){SAVE, {slot, header->length}}, file, err);
}

static dsv4_status restore(void *executor, size_t slot, dsv4_state_file *file,
                           const dsv4_state_header *header, dsv4_error *err)
{
    const size_t length = header->length;
    command c = {RESTORE, {slot, length, header->least}};
    for (size_t at = length - dsv4_min(length, DSV4_ENGRAM_HISTORY); at < length; at++)
        c.snapshot.recent[at % DSV4_ENGRAM_HISTORY] = header->tokens[at];
    return obey(executor, &c, file, err);
}

dsv4_status dsv4_executor_open_engine(dsv4_executor *executor, bool keeps_turns, dsv4_engine *out,
                                      dsv4_error *err)
{
    const dsv4_engine_config config = {
        .forward = {.context = executor,
                    .submit = submit,
                    .collect = collect,
                    .poll = poll_job,
                    .confirm = confirm,
                    .draft = draft,
                    .price = price,
                    .save = save,
                    .restore = restore},
        .scheduler = {.limits = executor->settings.limits,
                      .page_positions = dsv4_page_positions(&executor->checkpoint.config),
                      .stages = dsv4_comm_size(executor->stages),
                      .tail = executor->tail,
                      .keeps_turns = keeps_turns,
                      .tracks = &executor->tracks},
        .drafts = executor->drafts,
        .tokenizer = executor->tokenizer,
    };
    return dsv4_engine_open(&config, &executor->arena, out, err);
}

dsv4_status dsv4_state_origin_of(const dsv4_executor *executor, dsv4_state_origin *out,
                                 dsv4_error *err)
{
    dsv4_fingerprint fingerprint;
    DSV4_TRY(dsv4_model_fingerprint(&executor->checkpoint, &fingerprint, err));
    memcpy(out->model, fingerprint.hex, sizeof out->model);
    memcpy(out->v1_model, fingerprint.v1_hex, sizeof out->v1_model);
    out->files = fingerprint.files;
    return DSV4_OK;
}
