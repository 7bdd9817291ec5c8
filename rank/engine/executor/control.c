#include "rank/engine/executor/control.h"

#include <pthread.h>
#include <string.h>

#include "rank/engine/executor/identity.h"
#include "rank/engine/executor/kv_transfer.h"
#include "rank/engine/executor/round_costs.h"

typedef struct {
    enum { LEAVE, SAVE, RESTORE } kind;
    dsv4_snapshot snapshot;
} command;

/* Collective over a replica. Rank 0's command holds. */
static dsv4_status obey(dsv4_pipeline *p, command *c, dsv4_state_file *file, dsv4_error *err)
{
    const bool is_first_shard = !p->shards || dsv4_comm_rank(p->shards) == 0;
    DSV4_TRY(is_first_shard && dsv4_comm_rank(p->comm) == 0 ? dsv4_pipeline_close(p, err)
                                                            : dsv4_pipeline_follow(p, err));
    if (is_first_shard)
        DSV4_TRY(dsv4_comm_broadcast(p->comm, c, sizeof *c, err));
    if (p->shards)
        DSV4_TRY(dsv4_comm_broadcast(p->shards, c, sizeof *c, err));
    if (c->kind == LEAVE)
        return DSV4_OK;
    return (c->kind == SAVE ? dsv4_kv_save : dsv4_kv_restore)(p, &c->snapshot, file, err);
}

static dsv4_status follow(dsv4_executor *executor, dsv4_error *err)
{
    command next = {0};
    do
        DSV4_TRY(obey(&executor->pipeline, &next, NULL, err));
    while (next.kind != LEAVE);
    return DSV4_OK;
}

typedef struct {
    dsv4_executor *executor;
    dsv4_lead *lead;
    void *context;
    dsv4_status status;
    dsv4_error error;
    bool has_released;
} leader;

static dsv4_status lead_and_release(leader *l, dsv4_error *err)
{
    const dsv4_status status = l->lead(l->context, err);
    if (status != DSV4_OK && status != DSV4_STOPPED)
        return status;
    for (size_t i = 0; i < l->executor->grid.replicas; i++)
        DSV4_TRY(obey(&l->executor->led[i], &(command){LEAVE}, NULL, err));
    l->has_released = true;
    return status;
}

/* Either thread's failure must end the other's waits. */
static void *lead_on_thread(void *context)
{
    leader *l = context;
    dsv4_set_thread_polling(l->executor->site.gpu.present ? DSV4_POLL_BRIEFLY : DSV4_POLL_NEVER);
    l->status = lead_and_release(l, &l->error);
    if (!l->has_released)
        dsv4_comm_conclude(l->executor->comm, l->status, &l->error);
    return NULL;
}

/* The job's thread has the GPU and the binding, so it is the one that computes. */
static dsv4_status lead_and_follow(leader *l, dsv4_error *err)
{
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, DSV4_JOB_STACK_BYTES);
    const int fault = pthread_create(&thread, &attributes, lead_on_thread, l);
    pthread_attr_destroy(&attributes);
    if (fault)
        return DSV4_FAIL(err, "cannot start a thread: %s", strerror(fault));
    const dsv4_status status = follow(l->executor, err);
    if (status != DSV4_OK)
        dsv4_comm_conclude(l->executor->comm, status, err);
    pthread_join(thread, NULL);
    DSV4_TRY(status);
    *err = l->error;
    return l->status;
}

dsv4_status dsv4_executor_run(dsv4_executor *executor, dsv4_lead *lead, void *context,
                              dsv4_error *err)
{
    if (!dsv4_executor_leads(executor))
        return follow(executor, err);
    leader l = {executor, lead, context};
    return (executor->grid.replicas > 1 ? lead_and_follow : lead_and_release)(&l, err);
}

/* ---- the forward-step callback ---- */

typedef struct {
    const dsv4_executor *executor;
    dsv4_pipeline *pipeline;
} replica;

static dsv4_pipeline *pipeline_of(const replica *r)
{
    return r->pipeline;
}

static dsv4_status submit(void *context, const dsv4_scheduled_step *step, dsv4_error *err)
{
    return dsv4_pipeline_submit(pipeline_of(context), step, err);
}

static dsv4_status collect(void *context, dsv4_step_output *out, dsv4_error *err)
{
    return dsv4_pipeline_collect(pipeline_of(context), out, err);
}

/* Another rank's failure interrupts too. */
static dsv4_status poll_job(void *context, dsv4_error *err)
{
    dsv4_comm *comm = pipeline_of(context)->comm;
    const bool interrupted = dsv4_comm_interrupted(comm);
    DSV4_TRY(dsv4_comm_check(comm, err));
    return interrupted ? DSV4_STOPPED : DSV4_OK;
}

static void confirm(void *context, dsv4_committed round)
{
    dsv4_pipeline_confirm(pipeline_of(context), round);
}

static dsv4_status draft(void *context, const dsv4_draft_job *jobs, size_t count, dsv4_error *err)
{
    return dsv4_pipeline_draft(pipeline_of(context), jobs, count, err);
}

static void price(void *context, size_t rounds, double costs[DSV4_MAX_DRAFTS + 1])
{
    const dsv4_executor *executor = ((const replica *)context)->executor;
    dsv4_estimate_round_costs(&executor->sizes, &executor->layout, rounds, costs);
}

static dsv4_status save(void *context, size_t slot, dsv4_state_file *file,
                        const dsv4_state_header *header, dsv4_error *err)
{
    return obey(pipeline_of(context), &(command){SAVE, {slot, header->length}}, file, err);
}

static dsv4_status restore(void *context, size_t slot, dsv4_state_file *file,
                           const dsv4_state_header *header, dsv4_error *err)
{
    const size_t length = header->length;
    command c = {RESTORE, {slot, length, header->least}};
    for (size_t at = length - dsv4_min(length, DSV4_ENGRAM_HISTORY); at < length; at++)
        c.snapshot.recent[at % DSV4_ENGRAM_HISTORY] = header->tokens[at];
    return obey(pipeline_of(context), &c, file, err);
}

static dsv4_status await_any(void *context, const bool *is_busy, size_t *out, dsv4_error *err)
{
    const dsv4_executor *executor = context;
    dsv4_channel *results[DSV4_MAX_RANKS];
    for (size_t i = 0; i < executor->grid.replicas; i++)
        results[i] = is_busy[i] ? executor->led[i].results_in : NULL;
    return dsv4_channel_await_any(results, executor->grid.replicas, out, err);
}

static dsv4_status open_engine(dsv4_executor *executor, replica *r, bool keeps_turns,
                               dsv4_engine *out, dsv4_error *err)
{
    const dsv4_engine_config config = {
        .forward = {.context = r,
                    .submit = submit,
                    .collect = collect,
                    .poll = poll_job,
                    .confirm = confirm,
                    .draft = draft,
                    .price = price,
                    .clock = dsv4_now,
                    .save = save,
                    .restore = restore},
        .scheduler = {.limits = executor->settings.limits,
                      .page_positions = dsv4_page_positions(&executor->checkpoint.config),
                      .stages = executor->grid.stages,
                      .tail = executor->tail,
                      .keeps_turns = keeps_turns,
                      .tracks = &executor->tracks},
        .drafts = executor->drafts,
        .tokenizer = executor->tokenizer,
    };
    return dsv4_engine_open(&config, &executor->arena, out, err);
}

dsv4_status dsv4_executor_open_engines(dsv4_executor *executor, bool keeps_turns,
                                       dsv4_replicas *out, dsv4_error *err)
{
    const size_t count = executor->grid.replicas;
    replica *all = dsv4_arena_take(&executor->arena, count, sizeof *all);
    dsv4_engine *engines = dsv4_arena_take(&executor->arena, count, sizeof *engines);
    if (!all || !engines)
        return DSV4_NO_MEMORY(err);
    *out = (dsv4_replicas){engines, count, await_any, executor};
    for (size_t i = 0; i < count; i++) {
        all[i] = (replica){executor, &executor->led[i]};
        DSV4_TRY(open_engine(executor, &all[i], keeps_turns, &engines[i], err));
    }
    return DSV4_OK;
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
