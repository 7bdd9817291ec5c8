#include "launcher/plan/fit.h"

#include "base/log.h"

static dsv4_status plan_limits(const dsv4_plan_question *q, dsv4_grid grid, dsv4_limits *out,
                               dsv4_error *err)
{
    const dsv4_config *config = &q->model.checkpoint.config;
    const size_t chunk = dsv4_choose_chunk(q->flags.chunk, q->cluster.has_gpus, grid.stages);
    const size_t drafts = dsv4_min(dsv4_usual_drafts(&config->drafter), chunk - 1);
    size_t context;
    DSV4_TRY(dsv4_choose_context(config, q->flags.context, &context, err));
    if (q->single) { /* the longest prompt asks for the most */
        *out = dsv4_one_reply_limits(context, context, chunk, drafts);
        return DSV4_OK;
    }
    const dsv4_capacity_facts facts = {.ranks = grid.stages,
                                       .context = context,
                                       .chunk = chunk,
                                       .vocabulary = config->shape.vocabulary,
                                       .most_drafts = drafts,
                                       .serves = q->serves};
    return dsv4_capacity_limits(&q->capacity, facts, out, err);
}

static dsv4_status measure_shard(const dsv4_plan_question *q, dsv4_sharding sharding,
                                 dsv4_model_sizes *out, dsv4_error *err)
{
    const dsv4_checkpoint *checkpoint = &q->model.checkpoint;
    *out = q->model.sizes;
    if (sharding.shards == 1)
        return DSV4_OK;
    DSV4_TRY(dsv4_measure_shard(checkpoint, sharding, out, err));
    return checkpoint->config.drafter.kind ? dsv4_measure_drafter(checkpoint, out, err) : DSV4_OK;
}

dsv4_status dsv4_plan_fit_on(const dsv4_plan_question *q, dsv4_site *sites, dsv4_grid grid,
                             dsv4_layout_wishes wishes, dsv4_plan_outcome *out, dsv4_error *err)
{
    dsv4_config config = q->model.checkpoint.config;
    dsv4_model_sizes *sizes = &out->sizes;
    DSV4_TRY(measure_shard(q, (dsv4_sharding){0, grid.shards, sites->gpu.present}, sizes, err));
    DSV4_TRY(plan_limits(q, grid, &out->limits, err));
    const dsv4_demands demands = {
        {.limits = out->limits,
         .cache_rounding = !q->flags.no_cache_rounding,
         .backend = {DSV4_BACKEND_CUDA, (dsv4_precision)q->flags.precision}},
        wishes,
        q->model.drafter_required,
        q->flags.chunk == 0,
    };
    const dsv4_status status =
        dsv4_fit(&config, sizes, &demands, sites, grid, &out->layout, &out->fate, err);
    out->chunk = out->layout.step_rows < out->limits.rows
                     ? out->layout.step_rows
                     : dsv4_choose_chunk(q->flags.chunk, q->cluster.has_gpus, grid.stages);
    out->layer_caches = 0;
    for (size_t l = 0; l < sizes->layer_count; l++)
        out->layer_caches += sizes->layers[l].working;
    if (!out->layout.lacks_room)
        return status;
    out->refusal = *err;
    return DSV4_OK;
}

/* A job would run, but it would page its weights from disk. */
static void budget_numa_nodes(const dsv4_cluster *cluster, dsv4_plan_outcome *out)
{
    uint64_t lack = 0;
    for (size_t rank = 0; rank < dsv4_grid_ranks(out->layout.grid); rank++) {
        dsv4_assignment *assigned = &out->layout.ranks[rank];
        dsv4_gpu_budget *budget = &assigned->budget;
        *budget = (dsv4_gpu_budget){dsv4_cluster_bytes(cluster, rank),
                                    dsv4_resident_bytes(&assigned->sizes, DSV4_REPACK_ALL),
                                    assigned->sizes.working + out->sizes.stage_working};
        const uint64_t needed =
            dsv4_max(budget->weights + budget->working,
                     (uint64_t)((double)budget->weights / DSV4_SHARE_FOR_WEIGHTS));
        budget->overhead = needed - budget->weights - budget->working;
        lack += budget->gpu_shortfall = needed - dsv4_min(needed, budget->room);
    }
    out->layout.lacks_room = lack > 0;
    dsv4_error_set(&out->refusal,
                   "the model does not fit: the NUMA nodes lack %s, so a job would page it from "
                   "disk; use more nodes",
                   DSV4_AMOUNT(lack));
}

static dsv4_status fit(const dsv4_plan_question *q, dsv4_grid grid, dsv4_layout_wishes wishes,
                       dsv4_plan_outcome *out, dsv4_error *err)
{
    dsv4_site sites[DSV4_MAX_RANKS];
    dsv4_cluster_sites(&q->cluster, dsv4_grid_ranks(grid), sites);
    DSV4_TRY(dsv4_plan_fit_on(q, sites, grid, wishes, out, err));
    if (!q->cluster.has_gpus)
        budget_numa_nodes(&q->cluster, out);
    return DSV4_OK;
}

size_t dsv4_plan_unlike_rank(const dsv4_plan_question *q, dsv4_grid grid)
{
    for (size_t rank = 0; rank < dsv4_grid_ranks(grid); rank++) {
        const dsv4_device *const *cards = q->cluster.devices;
        const size_t first = dsv4_place_of(grid, rank).stage * grid.shards;
        if (cards[rank] && cards[first] && cards[rank]->architecture != cards[first]->architecture)
            return rank;
    }
    return 0;
}

dsv4_status dsv4_plan_fit(const dsv4_plan_question *q, dsv4_plan_outcome *out, dsv4_error *err)
{
    const dsv4_config *config = &q->model.checkpoint.config;
    const size_t replicas = (size_t)q->flags.replicas;
    /* As `dsv4 run` does, it leaves out the devices for which there is no layer. */
    const bool has_stages_alone = replicas == 1 && q->flags.shards == 1;
    const size_t ranks =
        dsv4_min(q->cluster.count, has_stages_alone ? config->layer_count : SIZE_MAX);
    const size_t shards =
        q->flags.shards > 0
            ? (size_t)q->flags.shards
            : dsv4_shards_within(config, ranks, replicas, dsv4_min(ranks, q->cluster.per_node));
    dsv4_grid grid;
    DSV4_TRY(dsv4_choose_grid(config, ranks, replicas, shards, &grid, err));
    const size_t unlike = dsv4_plan_unlike_rank(q, grid);
    if (unlike > 0)
        return DSV4_REFUSE(err,
                           "the shards and replicas of a stage must give the same bits, but rank "
                           "%zu's %s has another architecture than the others",
                           unlike, q->cluster.devices[unlike]->name);
    return fit(q, grid, (dsv4_layout_wishes){q->flags.split, q->flags.host_expert_layers}, out,
               err);
}

dsv4_status dsv4_plan_fit_grid(const dsv4_plan_question *q, dsv4_grid grid, dsv4_plan_outcome *out,
                               dsv4_error *err)
{
    return fit(q, grid, (dsv4_layout_wishes){NULL, q->flags.host_expert_layers}, out, err);
}

uint64_t dsv4_pinned_bytes(const dsv4_layout *layout)
{
    uint64_t sum = 0;
    for (size_t rank = 0; rank < dsv4_grid_ranks(layout->grid); rank++)
        sum += layout->ranks[rank].budget.pinned;
    return sum;
}

/* No bisection, since each further stage brings overhead, and by default more sequences. */
dsv4_status dsv4_plan_count(const dsv4_plan_question *q, dsv4_grid grid, dsv4_plan_counts *out,
                            dsv4_error *err)
{
    const dsv4_config *config = &q->model.checkpoint.config;
    dsv4_plan_outcome trial = {0};
    uint64_t room = 0;
    *out = (dsv4_plan_counts){0};
    for (grid.stages = 1;
         grid.stages <= config->layer_count && dsv4_grid_ranks(grid) <= DSV4_MAX_RANKS;
         grid.stages++) {
        const size_t ranks = dsv4_grid_ranks(grid);
        room += dsv4_cluster_bytes(&q->cluster, (grid.stages - 1) * grid.shards);
        if (room < trial.layer_caches) /* hopeless, and vast caches are slow to measure */
            continue;
        if (!out->to_fit || (config->drafter.kind && !out->with_drafter)) {
            DSV4_TRY(dsv4_plan_fit_grid(q, grid, &trial, err));
            if (!trial.layout.lacks_room && !out->to_fit) {
                out->to_fit = ranks;
                out->host_bytes_to_fit = dsv4_pinned_bytes(&trial.layout);
            }
            if (!trial.layout.lacks_room && trial.layout.drafter.kind)
                out->with_drafter = ranks;
        }
        if (!out->without_host_experts) {
            DSV4_TRY(fit(q, grid, (dsv4_layout_wishes){NULL, 0}, &trial, err));
            out->without_host_experts = trial.layout.lacks_room ? 0 : ranks;
        }
    }
    return DSV4_OK;
}
