#include "launcher/plan/report.h"

#include <stdio.h>

#include "base/log.h"
#include "io/json_build.h"

static uint64_t stored_bytes(const dsv4_weight_sizes *sizes)
{
    return dsv4_resident_bytes(sizes, DSV4_UPLOAD_TO_GPU);
}

static uint64_t trunk_bytes(const dsv4_model_sizes *model)
{
    const dsv4_weight_sizes all = dsv4_stage_sizes(model, 0, model->layer_count);
    return stored_bytes(&all) - stored_bytes(&model->drafter);
}

static uint64_t engram_bytes(const dsv4_model_sizes *model)
{
    return dsv4_stage_sizes(model, 0, model->layer_count).bytes[DSV4_USE_IN_FILE];
}

static uint64_t needed_bytes(const dsv4_gpu_budget *budget)
{
    return budget->weights + budget->working + budget->overhead;
}

/* ---- Text ---- */

static void print_assumptions(const dsv4_plan_question *q, const dsv4_plan_outcome *outcome)
{
    const dsv4_limits *limits = &outcome->limits;
    const dsv4_checkpoint *checkpoint = &q->model.checkpoint;
    const dsv4_drafter_kind drafter = checkpoint->config.drafter.kind;
    printf("Model: %zu layers, %s", checkpoint->config.layer_count,
           DSV4_AMOUNT(trunk_bytes(&q->model.sizes)));
    if (drafter)
        printf(", and %s for the %s drafter", DSV4_AMOUNT(stored_bytes(&q->model.sizes.drafter)),
               dsv4_drafter_names[drafter]);
    if (engram_bytes(&q->model.sizes) > 0)
        printf("\nDisk:  %s of Engram tables stay in their files, and need no memory",
               DSV4_AMOUNT(engram_bytes(&q->model.sizes)));
    if (checkpoint->config_only)
        printf("\nSizes: from the config alone, with routed experts in %s and projections in %s",
               dsv4_dtypes[checkpoint->storage.experts].name,
               dsv4_dtypes[checkpoint->storage.dense].name);
    printf("\nJob:   %s -c %zu -ub %zu", q->mode, limits->positions, outcome->chunk);
    if (!q->single)
        printf(" --parallel %zu --cache-tokens %zu", dsv4_most_sequences(limits),
               limits->total_positions);
    char grid[DSV4_GRID_TEXT_BYTES];
    printf("\nGrid:  %s\n%s\n\n", dsv4_grid_text(outcome->layout.grid, grid),
           !q->cluster.has_gpus ? "CPUs:  each size counts as a NUMA node's free memory"
           : q->cluster.devices[0]
               ? "GPUs:  97% of a card's memory is taken to be free"
               : "GPUs:  each size counts as free memory, of which a real card has somewhat less");
}

static void print_ranks(const dsv4_plan_question *q, const dsv4_layout *layout)
{
    const bool has_gpus = q->cluster.has_gpus;
    printf("rank  node   layers %11s    weights     caches   overhead      spare%s\n",
           has_gpus ? "free on GPU" : "free", has_gpus ? "  experts on host" : "");
    for (size_t rank = 0; rank < dsv4_grid_ranks(layout->grid); rank++) {
        const dsv4_gpu_budget *budget = &layout->ranks[rank].budget;
        const size_t on_host = layout->ranks[rank].host_expert_layers;
        const dsv4_part own = dsv4_layers_of(layout, rank);
        char layers[48], spare[DSV4_AMOUNT_BYTES + 1];
        snprintf(layers, sizeof layers, "%zu-%zu", own.first, own.first + own.count - 1);
        snprintf(spare, sizeof spare, "%s%s", budget->gpu_shortfall ? "-" : "",
                 DSV4_AMOUNT(budget->gpu_shortfall ? budget->gpu_shortfall
                                                   : budget->room - needed_bytes(budget)));
        printf("%4zu %5zu %8s %11s %10s %10s %10s %10s", rank, rank / q->cluster.per_node, layers,
               DSV4_AMOUNT(budget->room), DSV4_AMOUNT(budget->weights),
               DSV4_AMOUNT(budget->working), DSV4_AMOUNT(budget->overhead), spare);
        if (on_host == 0 && has_gpus)
            printf("  none");
        else if (has_gpus)
            printf("  %zu layer%s, %s", on_host, on_host > 1 ? "s" : "",
                   DSV4_AMOUNT(budget->pinned));
        if (budget->host_shortfall)
            printf(" (%s too much)", DSV4_AMOUNT(budget->host_shortfall));
        if (budget->expert_cache > 0)
            printf("; %s cached", DSV4_AMOUNT(budget->expert_cache));
        putchar('\n');
    }
    putchar('\n');
}

static void print_fit(const dsv4_plan_question *q, const dsv4_layout *layout)
{
    uint64_t on_gpus = 0, on_hosts = 0;
    size_t host_layers = 0;
    for (const dsv4_assignment *a = layout->ranks;
         a < layout->ranks + dsv4_grid_ranks(layout->grid); a++) {
        on_gpus += a->budget.gpu_shortfall;
        on_hosts += a->budget.host_shortfall;
        const dsv4_place place = dsv4_place_of(layout->grid, (size_t)(a - layout->ranks));
        host_layers += place.replica + place.shard == 0 ? a->host_expert_layers : 0;
    }
    if (on_gpus && on_hosts)
        printf("It does not fit: %s of GPU memory and %s of host memory are lacking.\n",
               DSV4_AMOUNT(on_gpus), DSV4_AMOUNT(on_hosts));
    else if (layout->lacks_room)
        printf("It does not fit: %s of %s memory is lacking.\n", DSV4_AMOUNT(on_gpus + on_hosts),
               on_gpus && q->cluster.has_gpus ? "GPU" : "host");
    else if (dsv4_pinned_bytes(layout) > 0)
        printf("It fits only with %s of host memory, for the routed experts of %zu layer%s.\n",
               DSV4_AMOUNT(dsv4_pinned_bytes(layout)), host_layers, host_layers > 1 ? "s" : "");
    else
        printf("It fits.\n");
    if (host_layers > 0 && !layout->lacks_room && q->cluster.host_bytes == UINT64_MAX)
        printf("The hosts are taken to have that; --host-memory checks it.\n");
}

static void print_drafter(const dsv4_plan_question *q, const dsv4_plan_outcome *outcome)
{
    const dsv4_drafter_kind kind = q->model.checkpoint.config.drafter.kind;
    if (!kind)
        return;
    if (outcome->fate == DSV4_DRAFTER_KEPT)
        printf("The %s drafter is included, on the last stage.\n", dsv4_drafter_names[kind]);
    else
        printf("The %s drafter is left out for lack of memory%s.\n", dsv4_drafter_names[kind],
               outcome->fate == DSV4_DRAFTER_DISPLACES
                   ? "; naming its type in --spec-type would load it"
                   : "");
}

static void print_count(const char *what, size_t count, uint64_t host_bytes, size_t layers)
{
    if (count == 0)
        printf("  %-28snone up to %zu stages, one for each layer\n", what, layers);
    else if (host_bytes > 0)
        printf("  %-28s%zu, with %s of host memory\n", what, count, DSV4_AMOUNT(host_bytes));
    else
        printf("  %-28s%zu\n", what, count);
}

static void print_counts(const dsv4_plan_question *q, const dsv4_plan_counts *counts)
{
    const dsv4_cluster *cluster = &q->cluster;
    const dsv4_config *config = &q->model.checkpoint.config;
    const uint64_t last = cluster->bytes[cluster->count - 1];
    bool even = true;
    for (size_t i = 0; i < cluster->count; i++)
        even &= cluster->bytes[i] == last;
    printf("\nFewest %s (%s %s%s):\n", cluster->has_gpus ? "GPUs" : "NUMA nodes",
           even ? "each of" : "in the order given, then more of", DSV4_AMOUNT(last),
           q->flags.split ? ", without --split" : "");
    print_count("to fit", counts->to_fit, counts->host_bytes_to_fit, config->layer_count);
    if (cluster->has_gpus)
        print_count("with no experts on a host", counts->without_host_experts, 0,
                    config->layer_count);
    if (config->drafter.kind && !q->model.drafter_required)
        print_count("with the drafter", counts->with_drafter, 0, config->layer_count);
}

static void print_grid(const char *what, dsv4_grid grid, double rate, const char *unit)
{
    char flags[96];
    snprintf(flags, sizeof flags, "--ranks %zu -dp %zu -tp %zu", dsv4_grid_ranks(grid),
             grid.replicas, grid.shards);
    if (rate > 0)
        printf("  %-16s%-26s%6.0f tokens/s %s\n", what, flags, rate, unit);
}

static void print_advice(const dsv4_plan_question *q, const dsv4_advice *advice)
{
    const dsv4_grid_speed *one = &advice->for_one_reply, *all = &advice->for_throughput,
                          *given = &advice->given;
    if (one->one_reply + all->all_replies == 0)
        return;
    printf("\nGrids for `dsv4 run`. Decoding is predicted, not measured, from %s:\n",
           !q->cluster.has_gpus    ? "a socket of 307 GB/s"
           : q->cluster.devices[0] ? "the data sheets"
                                   : "an H100's data sheet");
    print_grid("for one reply", one->grid, one->one_reply, "with generate");
    print_grid("for throughput", all->grid, all->all_replies, "in all");
    print_grid("as given", given->grid, q->single ? given->one_reply : given->all_replies,
               q->single ? "with generate" : "in all");
}

void dsv4_plan_print(const dsv4_plan_question *question, const dsv4_plan_outcome *outcome,
                     const dsv4_plan_counts *counts, const dsv4_advice *advice)
{
    print_assumptions(question, outcome);
    print_ranks(question, &outcome->layout);
    print_fit(question, &outcome->layout);
    print_drafter(question, outcome);
    print_counts(question, counts);
    print_advice(question, advice);
}

/* ---- JSON ---- */

/* json_pack fails on a NULL value, so one check at the end covers every allocation. */
static json_t *number(uint64_t value)
{
    return json_integer((json_int_t)value);
}

static json_t *count_or_null(size_t count)
{
    return count > 0 ? number(count) : json_null();
}

static json_t *describe_rank(const dsv4_plan_question *q, const dsv4_layout *layout, size_t rank)
{
    const dsv4_assignment *assigned = &layout->ranks[rank];
    const dsv4_gpu_budget *budget = &assigned->budget;
    const dsv4_part layers = dsv4_layers_of(layout, rank);
    const dsv4_place place = dsv4_place_of(layout->grid, rank);
    const struct {
        const char *key;
        uint64_t value;
    } fields[] = {
        {"node", rank / q->cluster.per_node},
        {"replica", place.replica},
        {"shard", place.shard},
        {"first_layer", layers.first},
        {"layers", layers.count},
        {"stored_bytes", stored_bytes(&assigned->sizes)},
        {"gpu_bytes", budget->room},
        {"weight_bytes", budget->weights},
        {"cache_bytes", budget->working},
        {"overhead_bytes", budget->overhead},
        {"needed_bytes", needed_bytes(budget)},
        {"host_expert_layers", assigned->host_expert_layers},
        {"host_bytes", budget->pinned},
        {"expert_cache_bytes", budget->expert_cache},
        {"gpu_shortfall_bytes", budget->gpu_shortfall},
        {"host_shortfall_bytes", budget->host_shortfall},
    };
    json_t *object = json_object();
    for (size_t i = 0; i < DSV4_COUNT(fields); i++)
        object = dsv4_with_key(object, fields[i].key, number(fields[i].value));
    return object;
}

static json_t *describe_ranks(const dsv4_plan_question *q, const dsv4_layout *layout)
{
    json_t *ranks = json_array();
    for (size_t rank = 0; rank < dsv4_grid_ranks(layout->grid); rank++)
        ranks = dsv4_with_item(ranks, describe_rank(q, layout, rank));
    return ranks;
}

static json_t *describe_drafter(const dsv4_plan_model *model, const dsv4_layout *layout)
{
    const dsv4_drafter_kind kind = model->checkpoint.config.drafter.kind;
    if (!kind)
        return json_null();
    return json_pack("{s:s, s:o, s:b}", "type", dsv4_drafter_names[kind], "stored_bytes",
                     number(stored_bytes(&model->sizes.drafter)), "included",
                     layout->drafter.kind == kind);
}

static json_t *describe_grid(const dsv4_grid_speed *speed, bool one, bool all)
{
    if (speed->one_reply == 0)
        return json_null();
    return json_pack("{s:o, s:o, s:o, s:o*, s:o*}", "replicas", number(speed->grid.replicas),
                     "stages", number(speed->grid.stages), "shards", number(speed->grid.shards),
                     "predicted_one_reply_ts", one ? json_real(speed->one_reply) : NULL,
                     "predicted_all_replies_ts", all ? json_real(speed->all_replies) : NULL);
}

dsv4_status dsv4_plan_print_json(const dsv4_plan_question *q, const dsv4_plan_outcome *outcome,
                                 const dsv4_plan_counts *counts, const dsv4_advice *advice,
                                 dsv4_error *err)
{
    const dsv4_plan_model *model = &q->model;
    const dsv4_limits *limits = &outcome->limits;
    json_t *about = json_pack("{s:o, s:o, s:o, s:s}", "layers", number(model->sizes.layer_count),
                              "stored_bytes", number(trunk_bytes(&model->sizes)), "engram_bytes",
                              number(engram_bytes(&model->sizes)), "sizes_from",
                              model->checkpoint.config_only ? "config" : "headers");
    json_t *job = json_pack("{s:s, s:o, s:o, s:o, s:o}", "mode", q->mode, "ctx_size",
                            number(limits->positions), "ubatch_size", number(outcome->chunk),
                            "parallel", number(dsv4_most_sequences(limits)), "cache_tokens",
                            number(limits->total_positions));
    json_t *fewest = json_pack("{s:o, s:o, s:o}", "to_fit", count_or_null(counts->to_fit),
                               "without_host_experts", count_or_null(counts->without_host_experts),
                               "with_drafter", count_or_null(counts->with_drafter));
    json_t *plan =
        json_pack("{s:b, s:o, s:o, s:o, s:o, s:o}", "fits", !outcome->layout.lacks_room, "model",
                  about, "job", job, "drafter", describe_drafter(model, &outcome->layout), "ranks",
                  describe_ranks(q, &outcome->layout), "fewest_gpus", fewest);
    plan = dsv4_with_keys(
        plan, json_pack("{s:o, s:o, s:{s:o, s:o, s:o}}", "host_bytes",
                        number(dsv4_pinned_bytes(&outcome->layout)), "host_bytes_on_fewest_gpus",
                        number(counts->host_bytes_to_fit), "grids", "given",
                        describe_grid(&advice->given, true, !q->single), "for_one_reply",
                        describe_grid(&advice->for_one_reply, true, false), "for_throughput",
                        describe_grid(&advice->for_throughput, false, true)));
    if (!plan)
        return DSV4_NO_MEMORY(err);
    json_dumpf(plan, stdout, 0);
    putchar('\n');
    json_decref(plan);
    return DSV4_OK;
}
