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

static size_t count_shards(const dsv4_executor *x)
{
    if (x->flags->shards > 0)
        return (size_t)x->flags->shards;
    const size_t ranks = dsv4_comm_size(x->comm);
    size_t per_host = ranks;
    for (size_t rank = 1; rank < ranks; rank++)
        if (strcmp(dsv4_comm_host(x->comm, rank), dsv4_comm_host(x->comm, rank - 1)) != 0)
            per_host = dsv4_gcd(per_host, rank);
    return dsv4_shards_within(&x->checkpoint.config, ranks, (size_t)x->flags->replicas, per_host);
}

static dsv4_status form_grid(dsv4_executor *x, dsv4_error *err)
{
    if (dsv4_executor_leads(x))
        DSV4_TRY(dsv4_choose_grid(&x->checkpoint.config, dsv4_comm_size(x->comm),
                                  (size_t)x->flags->replicas, count_shards(x), &x->grid, err));
    DSV4_TRY(dsv4_comm_broadcast(x->comm, &x->grid, sizeof x->grid, err));
    x->place = dsv4_place_of(x->grid, dsv4_comm_rank(x->comm));
    x->stages = dsv4_stages_group(x->comm, x->grid);
    x->shards = dsv4_shards_group(x->comm, x->grid);
    return x->stages && x->shards ? DSV4_OK : DSV4_NO_MEMORY(err);
}

static dsv4_sharding sharding_of(const dsv4_executor *executor, bool on_gpus)
{
    return (dsv4_sharding){executor->place.shard, executor->grid.shards, on_gpus};
}

dsv4_status dsv4_executor_open(dsv4_comm *comm, const dsv4_executor_flags *flags,
                               dsv4_executor *out, dsv4_error *err)
{
    memset(out, 0, sizeof *out);
    out->comm = comm;
    out->flags = flags;
    dsv4_comm_set_timeout(comm, flags->timeout);
    DSV4_TRY(dsv4_synthetic_check(&flags->synthetic, flags->model, err));
    DSV4_TRY(flags->synthetic.name
                 ? dsv4_checkpoint_open_synthetic(&flags->synthetic, &out->checkpoint, err)
                 : dsv4_checkpoint_open(flags->model, &out->checkpoint, err));
    out->checkpoint.checks_tails = true;
    const dsv4_config *config = &out->checkpoint.config;
    DSV4_TRY(form_grid(out, err));
    DSV4_TRY(dsv4_choose_context(config, flags->context, &out->context, err));
    out->tail = flags->no_exact_tail ? 0 : dsv4_exact_tail(config);
    DSV4_TRY(dsv4_agree_on_model(comm, &out->checkpoint, err));
    if (dsv4_executor_leads(out))
        DSV4_TRY(dsv4_measure_model(&out->checkpoint, &out->whole_sizes, err));
    out->sizes = out->whole_sizes;
    DSV4_TRY(dsv4_claim_site(comm, flags->backend, &config->shape, &out->site, err));
    const bool on_gpus = out->site.gpu.present;
    out->chunk = dsv4_choose_chunk(flags->chunk, on_gpus, out->grid.stages);
    if (dsv4_executor_leads(out) && out->grid.shards > 1)
        DSV4_TRY(dsv4_measure_shard(&out->checkpoint, sharding_of(out, on_gpus), &out->sizes, err));
    return DSV4_OK;
}

dsv4_status dsv4_executor_check_alone(const dsv4_executor *executor, const char *mode,
                                      dsv4_error *err)
{
    if (executor->grid.replicas == 1)
        return DSV4_OK;
    return DSV4_REFUSE(err,
                       "%s has one sequence, so replicas would idle; use -tp to make it faster, or "
                       "-dp with batch or serve",
                       mode);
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
    for (size_t rank = 0; rank < dsv4_comm_size(executor->comm); rank++) {
        char has[DSV4_AMOUNT_BYTES], needs[DSV4_AMOUNT_BYTES];
        const dsv4_weight_sizes all =
            dsv4_stage_sizes(&executor->whole_sizes, 0, executor->sizes.layer_count);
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
    DSV4_TRY(dsv4_check_sites_alike(executor->comm, executor->grid, sites, err));
    const dsv4_status status = dsv4_fit(&executor->checkpoint.config, &executor->sizes, &demands,
                                        sites, executor->grid, &executor->layout, &fate, err);
    if (status != DSV4_OK && executor->layout.lacks_room)
        dsv4_error_append(err, "; `dsv4 plan` shows whether more GPUs would do");
    DSV4_TRY(status);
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
    dsv4_site sites[DSV4_MAX_RANKS];
    DSV4_TRY(dsv4_comm_gather(executor->comm, &executor->site, sizeof executor->site, sites, err));
    if (dsv4_executor_leads(executor))
        DSV4_TRY(lay_out(executor, sites, err));
    return dsv4_comm_broadcast(executor->comm, &executor->layout, sizeof executor->layout, err);
}

static dsv4_status load_stage(dsv4_executor *executor, dsv4_error *err)
{
    const dsv4_executor_flags *flags = executor->flags;
    const size_t stage = executor->place.stage;
    const dsv4_assignment *mine = &executor->layout.ranks[dsv4_comm_rank(executor->comm)];
    dsv4_stage_options options = stage_options(executor);
    const dsv4_backend_kind kind = options.backend.kind;
    options.first_layer = executor->layout.split.cuts[stage];
    options.end_layer = executor->layout.split.cuts[stage + 1];
    options.host_expert_layers = mine->host_expert_layers;
    options.expert_cache_bytes = mine->budget.expert_cache;
    options.backend.shard = executor->place.shard;
    options.backend.shards = executor->grid.shards;
    options.backend.exchange = executor->grid.shards > 1 ? &executor->exchange.exchange : NULL;

    const bool mapped = kind == DSV4_BACKEND_REF || (kind == DSV4_BACKEND_CPU && flags->no_repack);
    const dsv4_residency residency = mapped ? DSV4_REPACK_NONE : mine->residency;
    const dsv4_loader loader = {
        .checkpoint = &executor->checkpoint,
        .residency = residency,
        .sharding = sharding_of(executor, executor->layout.ranks->residency == DSV4_UPLOAD_TO_GPU),
        .err = err};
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
        dsv4_set_thread_polling(DSV4_POLL_LONG);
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

static dsv4_status open_led_pipelines(dsv4_executor *x, dsv4_pipeline_setup setup, dsv4_error *err)
{
    x->led = dsv4_arena_take(&x->arena, x->grid.replicas, sizeof *x->led);
    setup.shards = NULL;
    setup.stage = NULL;
    setup.links = (dsv4_links){0};
    for (size_t i = 0; i < x->grid.replicas; i++) {
        setup.comm = dsv4_replica_group(x->comm, x->grid, i, true);
        if (!setup.comm || !x->led)
            return DSV4_NO_MEMORY(err);
        DSV4_TRY(dsv4_pipeline_open(&setup, &x->arena, &x->led[i], err));
    }
    return DSV4_OK;
}

static dsv4_status open_pipelines(dsv4_executor *x, dsv4_error *err)
{
    const bool is_led = x->grid.replicas > 1 && x->place.shard == 0;
    const dsv4_pipeline_setup setup = {
        is_led ? dsv4_replica_group(x->comm, x->grid, x->place.replica, false) : x->stages,
        x->shards,
        x->stage,
        x->links,
        &x->checkpoint.config,
        x->settings.limits,
        x->settings.delivery,
        &x->tracks};
    if (!setup.comm)
        return DSV4_NO_MEMORY(err);
    DSV4_TRY(dsv4_pipeline_open(&setup, &x->arena, &x->pipeline, err));
    if (!dsv4_executor_leads(x))
        return DSV4_OK;
    x->led = &x->pipeline;
    return is_led ? open_led_pipelines(x, setup, err) : DSV4_OK;
}

dsv4_status dsv4_executor_load(dsv4_executor *executor, dsv4_error *err)
{
    const double started = dsv4_now();
    const dsv4_job_settings *settings = &executor->settings;
    if (dsv4_executor_leads(executor) && !executor->flags->model && !executor->checkpoint.synthetic)
        dsv4_log("using the built-in model, a toy that knows two-digit sums and a few stories; "
                 "-m names a real one");

    DSV4_TRY(dsv4_shard_exchange_open(executor->shards, settings->transport, &executor->layout,
                                      &executor->exchange, err));
    DSV4_TRY(load_stage(executor, err));
    DSV4_TRY(dsv4_links_open(executor->comm, executor->stages, settings->transport,
                             &executor->layout,
                             dsv4_cut_bytes(&executor->checkpoint.config, &settings->limits),
                             dsv4_stage_backend(executor->stage)->stream, &executor->links, err));
    DSV4_TRY(open_pipelines(executor, err));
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
                            executor->exchange.transport, settings->cache_rounding);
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
    dsv4_expert_counts experts = {0};
    for (size_t i = 0; executor->led && i < executor->grid.replicas && executor->load_seconds > 0;
         i++) {
        experts.hits += executor->led[i].expert_counts.hits;
        experts.misses += executor->led[i].expert_counts.misses;
    }
    if (experts.misses > 0 && (status == DSV4_OK || status == DSV4_STOPPED))
        dsv4_log("the GPUs' caches had %.1f%% of the %" PRIu64
                 " experts that steps needed from a host",
                 100 * (double)experts.hits / (double)(experts.hits + experts.misses),
                 experts.hits + experts.misses);
    if (executor->site.gpu.present && (status != DSV4_OK || executor->links.in ||
                                       executor->links.out || executor->exchange.on_gpus))
        dsv4_comm_conclude(executor->comm, status, err);
    dsv4_pipeline_free(&executor->pipeline);
    dsv4_masker_free(&executor->masker);
    dsv4_links_close(&executor->links);
    dsv4_stage_free(executor->stage);
    dsv4_shard_exchange_close(&executor->exchange);
    dsv4_arena_free(&executor->arena);
    dsv4_buffer_free(&executor->arithmetic);
    dsv4_tokens_free(&executor->drafts.script);
    dsv4_checkpoint_close(&executor->checkpoint);
}
