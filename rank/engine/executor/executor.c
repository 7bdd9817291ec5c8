#include "rank/engine/executor/executor.h"

#include <string.h>

#include "base/log.h"
#include "rank/engine/executor/identity.h"
#include "rank/engine/executor/load_watch.h"
#include "rank/engine/executor/sites.h"
#include "rank/engine/executor/stage_reports.h"
#include "rank/engine/placement/fitting.h"
#include "rank/model/kv_cache/tail.h"

dsv4_status dsv4_engine_open(dsv4_comm *comm, const dsv4_engine_flags *flags, dsv4_engine *out,
                             dsv4_error *err)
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
    DSV4_TRY(dsv4_check_rank_count(dsv4_comm_size(comm), config->layer_count, err));
    DSV4_TRY(dsv4_choose_context(config, flags->context, &out->context, err));
    out->tail = flags->no_exact_tail ? 0 : dsv4_exact_tail(config);
    DSV4_TRY(dsv4_agree_on_model(comm, &out->checkpoint, err));
    if (dsv4_engine_leads(out))
        DSV4_TRY(dsv4_measure_model(&out->checkpoint, &out->sizes, err));
    return dsv4_claim_site(comm, flags->backend, &config->shape, &out->site, err);
}

dsv4_status dsv4_engine_offer_drafter(dsv4_engine *engine, const dsv4_drafter_config *drafter,
                                      bool required, dsv4_error *err)
{
    engine->drafter_required = required;
    return dsv4_add_drafter(&engine->checkpoint, drafter, &engine->sizes, err);
}

dsv4_backend_options dsv4_engine_backend(const dsv4_engine *engine)
{
    const dsv4_engine_flags *flags = engine->flags;
    const dsv4_backend_kind kind = engine->site.gpu.present            ? DSV4_BACKEND_CUDA
                                   : flags->backend == DSV4_CHOICE_REF ? DSV4_BACKEND_REF
                                                                       : DSV4_BACKEND_CPU;
    return (dsv4_backend_options){kind, (dsv4_precision)flags->precision, (dsv4_isa)flags->isa,
                                  engine->threads, .no_graphs = flags->no_graphs};
}

static dsv4_stage_options stage_options(const dsv4_engine *engine)
{
    dsv4_stage_options options = {.limits = engine->settings.limits,
                                  .cache_rounding = engine->settings.cache_rounding,
                                  .backend = dsv4_engine_backend(engine)};
    options.backend.precision = engine->settings.precision;
    options.backend.profile = engine->profile;
    return options;
}

/* No disk stands behind made-up weights. */
static dsv4_status check_room_to_make_up(const dsv4_engine *engine, const dsv4_site *sites,
                                         dsv4_error *err)
{
    for (size_t rank = 0; rank < engine->layout.split.ranks; rank++) {
        char has[DSV4_AMOUNT_BYTES], needs[DSV4_AMOUNT_BYTES];
        const dsv4_weight_sizes all =
            dsv4_stage_sizes(&engine->sizes, 0, engine->sizes.layer_count);
        if (engine->layout.ranks[rank].adoption < DSV4_ADOPT_ALL)
            return DSV4_REFUSE(
                err,
                "the model does not fit: %s has %s of weights, and %s has only %s for its share; "
                "use more nodes, or cut it down with --layers and --experts",
                engine->checkpoint.path.text,
                dsv4_bytes_text((double)dsv4_adopted_bytes(&all, DSV4_ADOPT_TO_GPU), needs),
                dsv4_comm_host(engine->comm, rank),
                dsv4_bytes_text((double)sites[rank].machine.memory, has));
    }
    return DSV4_OK;
}

/* On rank 0. */
static dsv4_status lay_out(dsv4_engine *engine, dsv4_site *sites, dsv4_error *err)
{
    const dsv4_layout_wishes wishes = {engine->flags->split, engine->flags->host_expert_layers};
    const dsv4_demands demands = {stage_options(engine), wishes, engine->drafter_required};
    dsv4_drafter_fate fate;
    DSV4_TRY(dsv4_fit(&engine->checkpoint.config, &engine->sizes, &demands, sites,
                      dsv4_comm_size(engine->comm), &engine->layout, &fate, err));
    if (fate != DSV4_DRAFTER_AS_OFFERED)
        dsv4_log("note: the model's %s drafter is left out for lack of memory%s",
                 dsv4_drafter_names[engine->settings.drafter.kind],
                 fate == DSV4_DRAFTER_DISPLACES ? "; naming its type in --spec-type would load it"
                                                : "");
    if (engine->checkpoint.synthetic)
        DSV4_TRY(check_room_to_make_up(engine, sites, err));
    DSV4_TRY(dsv4_check_transport(engine->settings.transport, &engine->layout, err));
    dsv4_note_sites(engine->comm, sites, &engine->layout, wishes);
    return DSV4_OK;
}

static dsv4_status agree_on_layout(dsv4_engine *engine, dsv4_error *err)
{
    dsv4_site sites[DSV4_MAX_LAYERS];
    DSV4_TRY(dsv4_comm_gather(engine->comm, &engine->site, sizeof engine->site, sites, err));
    if (dsv4_engine_leads(engine))
        DSV4_TRY(lay_out(engine, sites, err));
    return dsv4_comm_broadcast(engine->comm, &engine->layout, sizeof engine->layout, err);
}

static dsv4_status load_stage(dsv4_engine *engine, dsv4_error *err)
{
    const dsv4_engine_flags *flags = engine->flags;
    const size_t rank = dsv4_comm_rank(engine->comm);
    const dsv4_assignment *mine = &engine->layout.ranks[rank];
    dsv4_stage_options options = stage_options(engine);
    const dsv4_backend_kind kind = options.backend.kind;
    options.first_layer = engine->layout.split.cuts[rank];
    options.end_layer = engine->layout.split.cuts[rank + 1];
    options.host_expert_layers = mine->host_expert_layers;

    const bool mapped = kind == DSV4_BACKEND_REF || (kind == DSV4_BACKEND_CPU && flags->no_repack);
    const dsv4_adoption adoption = mapped ? DSV4_ADOPT_NONE : mine->adoption;
    const dsv4_loader loader = {
        .checkpoint = &engine->checkpoint, .adoption = adoption, .err = err};
    return dsv4_stage_load_watched(engine->comm, loader, dsv4_adopted_bytes(&mine->sizes, adoption),
                                   &options, &engine->stage);
}

static size_t count_threads(const dsv4_engine *engine)
{
    if (dsv4_engine_backend(engine).kind != DSV4_BACKEND_CPU)
        return 1;
    return engine->flags->threads > 0 ? (size_t)engine->flags->threads
                                      : engine->layout.ranks[dsv4_comm_rank(engine->comm)].threads;
}

dsv4_status dsv4_engine_lay_out(dsv4_engine *engine, dsv4_limits limits, dsv4_delivery delivery,
                                dsv4_error *err)
{
    dsv4_job_settings *settings = &engine->settings;
    *settings = (dsv4_job_settings){limits,
                                    delivery,
                                    (dsv4_precision)engine->flags->precision,
                                    !engine->flags->no_cache_rounding,
                                    (dsv4_transport)engine->flags->transport,
                                    engine->checkpoint.config.drafter};
    DSV4_TRY(dsv4_comm_broadcast(engine->comm, settings, sizeof *settings, err));
    engine->checkpoint.config.drafter = settings->drafter;
    DSV4_TRY(agree_on_layout(engine, err));
    engine->checkpoint.config.drafter = engine->layout.drafter;
    engine->threads = count_threads(engine);
    dsv4_comm_catch_signals();
    return DSV4_OK;
}

dsv4_status dsv4_engine_load(dsv4_engine *engine, dsv4_reply *reply, dsv4_error *err)
{
    const double started = dsv4_now();
    const dsv4_job_settings *settings = &engine->settings;
    if (dsv4_engine_leads(engine) && !engine->flags->model && !engine->checkpoint.synthetic)
        dsv4_log("using the built-in model, a toy that knows two-digit sums and a few stories; "
                 "-m names a real one");

    DSV4_TRY(load_stage(engine, err));
    DSV4_TRY(dsv4_links_open(engine->comm, settings->transport, &engine->layout,
                             dsv4_cut_bytes(&engine->checkpoint.config, &settings->limits),
                             dsv4_stage_backend(engine->stage)->stream, &engine->links, err));
    DSV4_TRY(dsv4_pipeline_open(engine->comm, engine->stage, engine->links, &settings->limits,
                                settings->delivery, reply, &engine->arena, &engine->pipeline, err));
    DSV4_TRY(dsv4_call_roll(engine, err));
    engine->load_seconds = dsv4_now() - started;
    return DSV4_OK;
}

dsv4_status dsv4_engine_start(dsv4_engine *engine, dsv4_limits limits, dsv4_delivery delivery,
                              dsv4_reply *reply, dsv4_error *err)
{
    DSV4_TRY(dsv4_engine_lay_out(engine, limits, delivery, err));
    return dsv4_engine_load(engine, reply, err);
}

void dsv4_engine_close(dsv4_engine *engine, dsv4_status status, const dsv4_error *err)
{
    if (engine->site.gpu.present && (status != DSV4_OK || engine->links.in || engine->links.out))
        dsv4_comm_conclude(engine->comm, status, err);
    dsv4_pipeline_free(&engine->pipeline);
    dsv4_links_close(&engine->links);
    dsv4_stage_free(engine->stage);
    dsv4_arena_free(&engine->arena);
    dsv4_buffer_free(&engine->arithmetic);
    dsv4_checkpoint_close(&engine->checkpoint);
}
