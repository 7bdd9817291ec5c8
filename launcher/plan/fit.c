#include "launcher/plan/fit.h"

static dsv4_status plan_limits(const dsv4_plan_question *q, size_t ranks, dsv4_limits *out,
                               dsv4_error *err)
{
    const dsv4_config *config = &q->model.checkpoint.config;
    const size_t chunk = dsv4_choose_chunk(q->flags.chunk, q->cluster.gpus > 0, ranks);
    const size_t drafts = dsv4_min(dsv4_usual_drafts(&config->drafter), chunk - 1);
    size_t context;
    DSV4_TRY(dsv4_choose_context(config, q->flags.context, &context, err));
    if (q->single) { /* the longest prompt asks for the most */
        *out = dsv4_one_reply_limits(context, context, chunk, drafts);
        return DSV4_OK;
    }
    const dsv4_capacity_facts facts = {.ranks = ranks,
                                       .context = context,
                                       .chunk = chunk,
                                       .vocabulary = config->shape.vocabulary,
                                       .most_drafts = drafts,
                                       .serves = q->serves};
    return dsv4_capacity_limits(&q->capacity, facts, out, err);
}

dsv4_status dsv4_plan_fit_on(const dsv4_plan_question *q, dsv4_site *sites, size_t ranks,
                             dsv4_layout_wishes wishes, dsv4_plan_outcome *out, dsv4_error *err)
{
    dsv4_config config = q->model.checkpoint.config;
    dsv4_model_sizes sizes = q->model.sizes;
    DSV4_TRY(dsv4_check_rank_count(ranks, config.layer_count, err));
    DSV4_TRY(plan_limits(q, ranks, &out->limits, err));
    const dsv4_demands demands = {
        {.limits = out->limits,
         .cache_rounding = !q->flags.no_cache_rounding,
         .backend = {DSV4_BACKEND_CUDA, (dsv4_precision)q->flags.precision}},
        wishes,
        q->model.drafter_required,
        q->flags.chunk == 0,
    };
    const dsv4_status status =
        dsv4_fit(&config, &sizes, &demands, sites, ranks, &out->layout, &out->fate, err);
    out->chunk = out->layout.step_rows < out->limits.rows
                     ? out->layout.step_rows
                     : dsv4_choose_chunk(q->flags.chunk, q->cluster.gpus > 0, ranks);
    out->layer_caches = 0;
    for (size_t l = 0; l < sizes.layer_count; l++)
        out->layer_caches += sizes.layers[l].working;
    if (!out->layout.lacks_room)
        return status;
    out->refusal = *err;
    return DSV4_OK;
}

static dsv4_status fit(const dsv4_plan_question *q, size_t ranks, dsv4_layout_wishes wishes,
                       dsv4_plan_outcome *out, dsv4_error *err)
{
    dsv4_site sites[DSV4_MAX_LAYERS];
    dsv4_cluster_sites(&q->cluster, ranks, sites);
    return dsv4_plan_fit_on(q, sites, ranks, wishes, out, err);
}

dsv4_status dsv4_plan_fit(const dsv4_plan_question *q, dsv4_plan_outcome *out, dsv4_error *err)
{
    const dsv4_layout_wishes wishes = {q->flags.split, q->flags.host_expert_layers};
    return fit(q, q->cluster.gpus, wishes, out, err);
}

/* No bisection, since each further rank brings overhead, and by default more sequences. */
dsv4_status dsv4_plan_count(const dsv4_plan_question *q, dsv4_plan_counts *out, dsv4_error *err)
{
    const dsv4_config *config = &q->model.checkpoint.config;
    dsv4_plan_outcome trial = {0};
    uint64_t room = 0;
    *out = (dsv4_plan_counts){0};
    for (size_t ranks = 1; ranks <= config->layer_count; ranks++) {
        room += dsv4_cluster_gpu_bytes(&q->cluster, ranks - 1);
        if (room < trial.layer_caches) /* hopeless, and vast caches are slow to measure */
            continue;
        if (!out->to_fit || (config->drafter.kind && !out->with_drafter)) {
            DSV4_TRY(fit(q, ranks, (dsv4_layout_wishes){NULL, q->flags.host_expert_layers}, &trial,
                         err));
            if (!trial.layout.lacks_room && !out->to_fit)
                out->to_fit = ranks;
            if (!trial.layout.lacks_room && trial.layout.drafter.kind)
                out->with_drafter = ranks;
        }
        if (!out->without_host_experts) {
            DSV4_TRY(fit(q, ranks, (dsv4_layout_wishes){NULL, 0}, &trial, err));
            out->without_host_experts = trial.layout.lacks_room ? 0 : ranks;
        }
    }
    return DSV4_OK;
}
