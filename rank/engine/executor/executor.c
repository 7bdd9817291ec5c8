#include "rank/engine/executor/executor.h"

#include <inttypes.h>
#include <string.h>

#include "base/log.h"
#include "rank/engine/executor/identity.h"
#include "rank/engine/executor/load_watch.h"
#include "rank/engine/executor/sites.h"
#include "rank/engine/executor/stage_reports.h"
#include "rank/engine/placement/fitting.h"
#include "rank/model/kv_cache/tail.h"

enum { MOST_GPU_RATERS = 16 };

dsv4_status dsv4_executor_open(dsv4_comm *comm, const dsv4_executor_flags *flags,
                               dsv4_executor *out, dsv4_error *err)
{
    memset(out, 0, sizeof *out);
    out->comm = comm;
    out->flags = flags;
    dsv4_comm_set_timeout(comm, flags->timeout);
    const dsv4_grid grid = {
        {[DSV4_REPLICAS] = 1, [DSV4_STAGES] = dsv4_comm_size(comm), [DSV4_SHARDS] = 1}};
    DSV4_TRY(dsv4_comm_along(comm, grid, DSV4_STAGES, &out->stages, err));

    DSV4_TRY(dsv4_synthetic_check(&flags->synthetic, flags->model, err));
    DSV4_TRY(flags->synthetic.name
                 ? dsv4_checkpoint_open_synthetic(&flags->synthetic, &out->checkpoint, err)
                 : dsv4_checkpoint_open(flags->model, &out->checkpoint, err));
    out->checkpoint.checks_tails = true;
    const dsv4_config *config = &out->checkpoint.config;
    DSV4_TRY(dsv4_check_rank_count(dsv4_comm_size(out->stages), config->layer_count, err));
    DSV4_TRY(dsv4_choose_context(config, flags->context, &out->context, err));
    out->tail = flags->no_exact_tail ? 0 : dsv4_exact_tail(config);
    DSV4_TRY(dsv4_agree_on_model(comm, &out->checkpoint, err));
    if (dsv4_executor_leads(out))
        DSV4_TRY(dsv4_measure_model(&out->checkpoint, &out->sizes, err));
    DSV4_TRY(dsv4_claim_site(comm, flags->backend, &config->shape, &out->site, err));
    out->chunk =
        dsv4_choose_chunk(flags->chunk, out->site.gpu.present, dsv4_comm_size(out->stages));
    return DSV4_OK;
}

dsv4_status dsv4_executor_add_drafter(dsv4_executor *executor, const dsv4_drafter_config *drafter,
                                      bool required, dsv4_error *err)
{
    executor->drafter_required = required;
    return dsv4_add_drafter(&executor->checkpoint, drafter, &executor->sizes, err);
}

dsv4_backend_options dsv4_executor_backend(const dsv4_executor *executor)
{
    const dsv4_executor_flags *flags = executor->flags;
    const dsv4_backend_kind kind = executor->site.gpu.present          ? DSV4_BACKEND_CUDA
                                   : flags->backend == DSV4_CHOICE_REF ? DSV4_BACKEND_REF
                                                                       : DSV4_BACKEND_CPU;
    return (dsv4_backend_options){.kind = kind,
                                  .precision = (dsv4_precision)flags->precision,
                                  .isa = (dsv4_isa)flags->isa,
                                  .threads = executor->threads,
                                  .no_graphs = flags->no_graphs};
}

static dsv4_stage_options stage_options(const dsv4_executor *executor)
{
    dsv4_stage_options options = {.limits = executor->settings.limits,
                                  .cache_rounding = executor->settings.cache_rounding,
                                  .backend = dsv4_executor_backend(executor)};
    options.backend.precision = executor->settings.precision;
    options.backend.profile = executor->profile;
    return options;
}

/* No disk stands behind made-up weights. */
static dsv4_status check_room_to_make_up(const dsv4_executor *executor, const dsv4_site *sites,
                                         dsv4_error *err)
{
    for (size_t rank = 0; rank < executor->layout.split.ranks; rank++) {
        char has[DSV4_AMOUNT_BYTES], needs[DSV4_AMOUNT_BYTES];
        const dsv4_weight_sizes all =
            dsv4_stage_sizes(&executor->sizes, 0, executor->sizes.layer_count);
        if (executor->layout.ranks[rank].residency < DSV4_REPACK_ALL)
            return DSV4_REFUSE(
                err,
                "the model does not fit: %s has %s of weights, and %s has only %s for its share; "
                "use more nodes, or cut it down with --layers and --experts",
                executor->checkpoint.path.text,
                dsv4_bytes_text((double)dsv4_resident_bytes(&all, DSV4_UPLOAD_TO_GPU), needs),
                dsv4_comm_host(executor->comm, rank),
                dsv4_bytes_text((double)sites[rank].machine.memory, has));
    }
    return DSV4_OK;
}

/* On rank 0. */
static dsv4_status lay_out(dsv4_executor *executor, dsv4_site *sites, dsv4_error *err)
{
    const dsv4_layout_wishes wishes = {executor->flags->split, executor->flags->host_expert_layers};
    const dsv4_demands demands = {stage_options(executor), wishes, executor->drafter_required,
                                  executor->flags->chunk == 0 && !executor->needs_its_limits};
    dsv4_drafter_fate fate;
    DSV4_TRY(dsv4_fit(&executor->checkpoint.config, &executor->sizes, &demands, sites,
                      dsv4_comm_size(executor->comm), &executor->layout, &fate, err));
    if (fate != DSV4_DRAFTER_KEPT)
        dsv4_log("note: the model's %s drafter is left out for lack of memory%s",
                 dsv4_drafter_names[executor->settings.drafter.kind],
                 fate == DSV4_DRAFTER_DISPLACES ? "; naming its type in --spec-type would load it"
                                                : "");
    if (executor->checkpoint.synthetic)
        DSV4_TRY(check_room_to_make_up(executor, sites, err));
    DSV4_TRY(dsv4_check_transport(executor->settings.transport, &executor->layout, err));
    dsv4_note_sites(executor->comm, sites, &executor->layout, wishes);
    return DSV4_OK;
}

static dsv4_status agree_on_layout(dsv4_executor *executor, dsv4_error *err)
{
    dsv4_site sites[DSV4_MAX_LAYERS];
    DSV4_TRY(dsv4_comm_gather(executor->comm, &executor->site, sizeof executor->site, sites, err));
    if (dsv4_executor_leads(executor))
        DSV4_TRY(lay_out(executor, sites, err));
    return dsv4_comm_broadcast(executor->comm, &executor->layout, sizeof executor->layout, err);
}

static dsv4_status load_stage(dsv4_executor *executor, dsv4_error *err)
{
    const dsv4_executor_flags *flags = executor->flags;
    const size_t stage = dsv4_comm_rank(executor->stages);
    const dsv4_assignment *mine = &executor->layout.ranks[dsv4_comm_rank(executor->comm)];
    dsv4_stage_options options = stage_options(executor);
    const dsv4_backend_kind kind = options.backend.kind;
    options.first_layer = executor->layout.split.cuts[stage];
    options.end_layer = executor->layout.split.cuts[stage + 1];
    options.host_expert_layers = mine->host_expert_layers;
    options.expert_cache_bytes = mine->budget.expert_cache;

    const bool mapped = kind == DSV4_BACKEND_REF || (kind == DSV4_BACKEND_CPU && flags->no_repack);
    const dsv4_residency residency = mapped ? DSV4_REPACK_NONE : mine->residency;
    const dsv4_loader loader = {
        .checkpoint = &executor->checkpoint, .residency = residency, .err = err};
    return dsv4_stage_load_watched(executor->comm, loader,
                                   dsv4_resident_bytes(&mine->sizes, residency), &options,
                                   &executor->stage);
}

static size_t count_threads(const dsv4_executor *executor)
{
    if (dsv4_executor_backend(executor).kind != DSV4_BACKEND_CPU)
        return 1;
    return executor->flags->threads > 0
               ? (size_t)executor->flags->threads
               : executor->layout.ranks[dsv4_comm_rank(executor->comm)].threads;
}

dsv4_status dsv4_executor_lay_out(dsv4_executor *executor, dsv4_limits limits,
                                  dsv4_delivery delivery, dsv4_error *err)
{
    dsv4_job_settings *settings = &executor->settings;
    *settings = (dsv4_job_settings){limits,
                                    delivery,
                                    (dsv4_precision)executor->flags->precision,
                                    !executor->flags->no_cache_rounding,
                                    (dsv4_transport)executor->flags->transport,
                                    executor->checkpoint.config.drafter,
                                    executor->tokenizer != NULL,
                                    executor->capture};
    DSV4_TRY(dsv4_comm_broadcast(executor->comm, settings, sizeof *settings, err));
    executor->checkpoint.config.drafter = settings->drafter;
    dsv4_tracks_of(&executor->checkpoint.config, &settings->capture, &executor->tracks);
    DSV4_TRY(agree_on_layout(executor, err));
    settings->limits = dsv4_limit_steps(settings->limits, executor->layout.step_rows);
    executor->checkpoint.config.drafter = executor->layout.drafter;
    if (executor->drafts.source == DSV4_DRAFTS_BY_MODEL && !executor->layout.drafter.kind)
        executor->drafts.source = DSV4_NO_DRAFTS;
    executor->threads = count_threads(executor);
    if (executor->threads <= executor->layout.ranks[dsv4_comm_rank(executor->comm)].own_cpus)
        dsv4_comm_allow_polling(executor->comm);
    dsv4_comm_catch_signals();
    return DSV4_OK;
}

/* Collective. Only rank 0 has read the tokenizer. */
static dsv4_status open_masker(dsv4_executor *executor, dsv4_error *err)
{
    dsv4_sampling_worker *worker = &executor->pipeline.worker;
    dsv4_buffer tokens = {0};
    if (dsv4_executor_leads(executor))
        dsv4_tokens_describe(executor->tokenizer, executor->checkpoint.config.shape.vocabulary,
                             &tokens);
    size_t size = tokens.size;
    dsv4_status status = dsv4_comm_broadcast(executor->comm, &size, sizeof size, err);
    if (status == DSV4_OK && !dsv4_buffer_reserve(&tokens, size - tokens.size))
        status = DSV4_NO_MEMORY(err);
    tokens.size = size;
    if (status == DSV4_OK)
        status = dsv4_comm_broadcast(executor->comm, tokens.data, size, err);
    if (status == DSV4_OK && (dsv4_executor_leads(executor) || worker->replies))
        status = dsv4_masker_open(&tokens, &executor->masker, err);
    worker->scratch.masker = &executor->masker;
    dsv4_buffer_free(&tokens);
    return status;
}

dsv4_status dsv4_executor_load(dsv4_executor *executor, dsv4_error *err)
{
    const double started = dsv4_now();
    const dsv4_job_settings *settings = &executor->settings;
    if (dsv4_executor_leads(executor) && !executor->flags->model && !executor->checkpoint.synthetic)
        dsv4_log("using the built-in model, a toy that knows two-digit sums and a few stories; "
                 "-m names a real one");

    DSV4_TRY(load_stage(executor, err));
    DSV4_TRY(dsv4_links_open(executor->stages, settings->transport, &executor->layout,
                             dsv4_cut_bytes(&executor->checkpoint.config, &settings->limits),
                             dsv4_stage_backend(executor->stage)->stream, &executor->links, err));
    DSV4_TRY(dsv4_pipeline_open(executor->stages, executor->stage, executor->links,
                                &settings->limits, settings->delivery, &executor->tracks,
                                &executor->arena, &executor->pipeline, err));
    /* A GPU's rank computes with one thread, and has its other cores to spare. */
    const dsv4_assignment *mine = &executor->layout.ranks[dsv4_comm_rank(executor->comm)];
    dsv4_pipeline_set_raters(
        &executor->pipeline,
        dsv4_max(executor->threads,
                 executor->site.gpu.present ? dsv4_min(mine->own_cpus, MOST_GPU_RATERS) : 1));
    if (settings->has_constraints)
        DSV4_TRY(open_masker(executor, err));
    const dsv4_stage_report report =
        dsv4_describe_stage(dsv4_stage_backend(executor->stage), &executor->site, executor->threads,
                            settings->cache_rounding);
    DSV4_TRY(
        dsv4_report_stages(executor->comm, &executor->layout, &report, &executor->arithmetic, err));
    executor->load_seconds = dsv4_now() - started;
    return DSV4_OK;
}

dsv4_status dsv4_executor_start(dsv4_executor *executor, dsv4_limits limits, dsv4_delivery delivery,
                                dsv4_error *err)
{
    DSV4_TRY(dsv4_executor_lay_out(executor, limits, delivery, err));
    return dsv4_executor_load(executor, err);
}

void dsv4_executor_close(dsv4_executor *executor, dsv4_status status, const dsv4_error *err)
{
    const dsv4_expert_counts experts = executor->pipeline.expert_counts;
    if (experts.misses > 0 && (status == DSV4_OK || status == DSV4_STOPPED))
        dsv4_log("the GPUs' caches had %.1f%% of the %" PRIu64
                 " experts that steps needed from a host",
                 100 * (double)experts.hits / (double)(experts.hits + experts.misses),
                 experts.hits + experts.misses);
    if (executor->site.gpu.present &&
        (status != DSV4_OK || executor->links.in || executor->links.out))
        dsv4_comm_conclude(executor->comm, status, err);
    dsv4_pipeline_free(&executor->pipeline);
    dsv4_masker_free(&executor->masker);
    dsv4_links_close(&executor->links);
    dsv4_stage_free(executor->stage);
    dsv4_arena_free(&executor->arena);
    dsv4_buffer_free(&executor->arithmetic);
    dsv4_tokens_free(&executor->drafts.script);
    dsv4_checkpoint_close(&executor->checkpoint);
}
