#include "rank/job/engine.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "rank/job/bus_error.h"
#include "rank/job/identity.h"

static size_t first_rank_on_host_of(const dsv4_comm *comm, size_t rank)
{
    size_t first = 0;
    while (strcmp(dsv4_comm_host(comm, first), dsv4_comm_host(comm, rank)) != 0)
        first++;
    return first;
}

static dsv4_status agree_on_layout(dsv4_engine *engine, dsv4_error *err)
{
    dsv4_comm *comm = engine->comm;
    const dsv4_site mine = {dsv4_describe_machine(),
                            first_rank_on_host_of(comm, dsv4_comm_rank(comm))};
    dsv4_site sites[DSV4_MAX_LAYERS];
    DSV4_TRY(dsv4_comm_gather(comm, &mine, sizeof mine, sites, err));
    if (dsv4_engine_leads(engine)) {
        dsv4_model_sizes sizes;
        DSV4_TRY(dsv4_measure_model(&engine->checkpoint, &sizes, err));
        DSV4_TRY(dsv4_lay_out(&sizes, sites, dsv4_comm_size(comm), engine->flags->split,
                              &engine->layout, err));
        for (size_t rank = 0; rank < dsv4_comm_size(comm); rank++)
            engine->pinned |= sites[rank].machine.pinned;
    }
    return dsv4_comm_broadcast(comm, &engine->layout, sizeof engine->layout, err);
}

dsv4_status dsv4_engine_open(dsv4_comm *comm, const dsv4_engine_flags *flags, dsv4_engine *out,
                             dsv4_error *err)
{
    memset(out, 0, sizeof *out);
    out->comm = comm;
    out->flags = flags;
    dsv4_comm_set_timeout(comm, flags->timeout);
    if (flags->backend == DSV4_CHOICE_CUDA)
        return DSV4_REFUSE(err, "this build has no CUDA back end; use --backend cpu");

    DSV4_TRY(dsv4_checkpoint_open(flags->model, &out->checkpoint, err));
    const dsv4_config *config = &out->checkpoint.config;
    DSV4_TRY(dsv4_check_rank_count(dsv4_comm_size(comm), config->layer_count, err));
    out->context = flags->context > 0 ? (size_t)flags->context : config->context;
    if (out->context > config->context)
        return DSV4_REFUSE(err, "-c %zu is beyond the model's context of %zu tokens", out->context,
                           config->context);
    DSV4_TRY(dsv4_agree_on_model(comm, &out->checkpoint, err));
    return agree_on_layout(out, err);
}

/* What rank 0 decides for all. */
typedef struct {
    dsv4_limits limits;
    dsv4_delivery delivery;
    dsv4_precision precision;
    bool cache_rounding;
} job_settings;

/* What each rank tells rank 0 once it has loaded. */
typedef struct {
    char backend[32], arithmetic[48];
    size_t threads;
} rank_report;

typedef struct {
    dsv4_comm *comm;
    dsv4_progress progress;
} load_watch;

static dsv4_status watch_load(void *context, uint64_t adopted, dsv4_error *err)
{
    load_watch *watch = context;
    dsv4_progress_update(&watch->progress, adopted);
    if (!dsv4_comm_interrupted(watch->comm))
        return DSV4_OK;
    dsv4_error_set(err, "stopped by a signal while loading the model");
    return DSV4_STOPPED;
}

static dsv4_status load_stage(dsv4_engine *engine, const job_settings *settings,
                              rank_report *report, dsv4_error *err)
{
    const dsv4_engine_flags *flags = engine->flags;
    const size_t rank = dsv4_comm_rank(engine->comm);
    const dsv4_assignment *mine = &engine->layout.ranks[rank];
    const bool ref = flags->backend == DSV4_CHOICE_REF;
    report->threads = ref ? 1 : flags->threads > 0 ? (size_t)flags->threads : mine->threads;
    engine->threads = report->threads;
    const dsv4_stage_options options = {
        .first_layer = engine->layout.split.cuts[rank],
        .end_layer = engine->layout.split.cuts[rank + 1],
        .limits = settings->limits,
        .cache_rounding = settings->cache_rounding,
        .backend = {ref ? DSV4_BACKEND_REF : DSV4_BACKEND_CPU, settings->precision,
                    (dsv4_isa)flags->isa, report->threads, .profile = engine->profile},
    };

    const dsv4_adoption adoption = flags->no_repack || ref ? DSV4_ADOPT_NONE : mine->adoption;
    char activity[48];
    snprintf(activity, sizeof activity, "rank %zu is loading", rank);
    load_watch watch = {engine->comm,
                        dsv4_progress_start(activity, dsv4_adopted_bytes(&mine->sizes, adoption))};
    const dsv4_loader loader = {.checkpoint = &engine->checkpoint,
                                .adoption = adoption,
                                .on_progress = watch_load,
                                .context = &watch,
                                .err = err};
    dsv4_explain_bus_errors(engine->comm, &engine->checkpoint.tensors);
    DSV4_TRY(dsv4_stage_load(loader, &options, &engine->stage));

    const dsv4_backend *backend = dsv4_stage_backend(engine->stage);
    snprintf(report->backend, sizeof report->backend, "%s", backend->name);
    snprintf(report->arithmetic, sizeof report->arithmetic, "%s%s", backend->arithmetic,
             settings->cache_rounding ? "+rounding" : "");
    return DSV4_OK;
}

static void announce_ranks(const dsv4_engine *engine, const rank_report *reports)
{
    const dsv4_layout *layout = &engine->layout;
    for (size_t rank = 0; rank < layout->split.ranks; rank++) {
        const dsv4_assignment *assigned = &layout->ranks[rank];
        const double bytes = (double)(dsv4_adopted_bytes(&assigned->sizes, DSV4_ADOPT_ALL) +
                                      assigned->sizes.bytes[DSV4_USE_ONE_ROW]);
        dsv4_log("rank %zu on %s: layers %zu-%zu, %.1f %s%s, %s, %zu thread%s", rank,
                 dsv4_comm_host(engine->comm, rank), layout->split.cuts[rank],
                 layout->split.cuts[rank + 1] - 1, bytes / (bytes < 1e9 ? 1e6 : 1e9),
                 bytes < 1e9 ? "MB" : "GB",
                 assigned->adoption == DSV4_ADOPT_ALL ? "" : " (beyond memory: paged from disk)",
                 reports[rank].backend, reports[rank].threads,
                 reports[rank].threads > 1 ? "s" : "");
    }
    if (engine->pinned)
        dsv4_log("note: a rank is pinned to one core; `mpirun --bind-to none` frees it, and under "
                 "srun, --cpus-per-task gives it more");
}

/* Runs of layers are merged, so that the text does not depend on the split. */
static void describe_arithmetic(dsv4_engine *engine, const rank_report *reports)
{
    const dsv4_split *split = &engine->layout.split;
    for (size_t first = 0, end = 1; first < split->ranks; first = end++) {
        while (end < split->ranks &&
               strcmp(reports[end].arithmetic, reports[first].arithmetic) == 0)
            end++;
        char run[128];
        snprintf(run, sizeof run, "%s%zu-%zu:%s", first ? "," : "", split->cuts[first],
                 split->cuts[end] - 1, reports[first].arithmetic);
        dsv4_buffer_append_text(&engine->arithmetic, run);
    }
}

dsv4_status dsv4_engine_start(dsv4_engine *engine, dsv4_limits limits, dsv4_delivery delivery,
                              dsv4_reply *reply, dsv4_error *err)
{
    const double started = dsv4_now();
    job_settings settings = {limits, delivery, (dsv4_precision)engine->flags->precision,
                             !engine->flags->no_cache_rounding};
    DSV4_TRY(dsv4_comm_broadcast(engine->comm, &settings, sizeof settings, err));
    dsv4_comm_catch_signals();
    if (dsv4_engine_leads(engine) && !engine->flags->model)
        dsv4_log("using the built-in model, a toy that knows two-digit sums and a few stories; "
                 "-m names a real one");

    rank_report mine = {0}, reports[DSV4_MAX_LAYERS];
    DSV4_TRY(load_stage(engine, &settings, &mine, err));
    DSV4_TRY(dsv4_pipeline_open(engine->comm, engine->stage, &engine->checkpoint.config,
                                &settings.limits, settings.delivery, reply, &engine->arena,
                                &engine->pipeline, err));
    DSV4_TRY(dsv4_comm_gather(engine->comm, &mine, sizeof mine, reports, err));
    if (dsv4_engine_leads(engine)) {
        engine->load_seconds = dsv4_now() - started;
        announce_ranks(engine, reports);
        describe_arithmetic(engine, reports);
    }
    return engine->arithmetic.failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

void dsv4_engine_close(dsv4_engine *engine)
{
    dsv4_stage_free(engine->stage);
    dsv4_arena_free(&engine->arena);
    dsv4_buffer_free(&engine->arithmetic);
    dsv4_checkpoint_close(&engine->checkpoint);
}
