#include "rank/engine/placement/layout.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"

static size_t ranks_on_host(const dsv4_site *sites, size_t ranks, size_t host)
{
    size_t count = 0;
    for (size_t rank = 0; rank < ranks; rank++)
        count += sites[rank].host == host;
    return count;
}

/* Ranks whose affinity masks overlap divide the CPUs, and all on a host divide its quota. */
static size_t share_of_cpus(const dsv4_site *sites, size_t ranks, const dsv4_site *site)
{
    size_t sharers = 0;
    for (const dsv4_site *other = sites; other < sites + ranks; other++) {
        cpu_set_t both;
        CPU_AND(&both, &site->machine.cpus, &other->machine.cpus);
        sharers += other->host == site->host && CPU_COUNT(&both) > 0;
    }
    const double by_mask = CPU_COUNT(&site->machine.cpus) / (double)dsv4_max(sharers, 1);
    const double by_quota =
        site->machine.cpu_quota / (double)ranks_on_host(sites, ranks, site->host);
    return (size_t)fmin(by_mask, by_quota);
}

static bool same_gpu(const dsv4_site *a, const dsv4_site *b)
{
    return a->gpu.present && b->gpu.present &&
           memcmp(a->gpu.uuid, b->gpu.uuid, sizeof a->gpu.uuid) == 0;
}

static bool has_own_memory(const dsv4_site *site)
{
    return site->gpu.present && !site->gpu.integrated;
}

static uint64_t room_of(const dsv4_site *sites, size_t ranks, const dsv4_site *site)
{
    uint64_t bytes = site->gpu.present ? site->gpu.free_bytes : site->machine.memory;
    size_t sharers = 0;
    for (const dsv4_site *other = sites; other < sites + ranks; other++)
        if (same_gpu(site, other)) {
            sharers++;
            bytes = dsv4_min(bytes, other->gpu.free_bytes); /* the last to look saw every context */
        } else if (!has_own_memory(site) && !has_own_memory(other) && other->host == site->host) {
            sharers++;
        }
    return bytes / dsv4_max(sharers, 1);
}

typedef struct {
    const dsv4_model_sizes *model;
    const dsv4_site *sites;
    dsv4_layout *layout;
    size_t ranks;
} draft;

static uint64_t pinned_bytes(const draft *d, size_t rank)
{
    const size_t first = dsv4_layers_of(d->layout, rank).first;
    const size_t end = first + d->layout->ranks[rank].host_expert_layers;
    uint64_t bytes = 0;
    for (size_t l = first; l < end; l++)
        bytes += d->model->layers[l].bytes[DSV4_USE_IF_ROUTED];
    return dsv4_bytes_as_tiles(bytes);
}

/* But for the shortfalls. */
static dsv4_gpu_budget budget_of(const draft *d, size_t rank)
{
    const dsv4_weight_sizes *sizes = &d->layout->ranks[rank].sizes;
    const uint64_t working = sizes->working + d->model->stage_working;
    const uint64_t pinned = pinned_bytes(d, rank);
    return (dsv4_gpu_budget){
        .room = room_of(d->sites, d->ranks, &d->sites[rank]),
        .weights = dsv4_gpu_bytes(d->model, sizes) - working - pinned,
        .working = working,
        .overhead = d->sites[rank].gpu_overhead,
        .pinned = pinned,
    };
}

/* Negative if the rank's GPU has room to spare. */
static double shortfall(const draft *d, size_t rank)
{
    const dsv4_gpu_budget budget = budget_of(d, rank);
    return (double)(budget.weights + budget.working + budget.overhead) - (double)budget.room;
}

/* What a step's missing experts pass through. */
static double least_expert_cache(const draft *d, size_t rank)
{
    const size_t layers = d->layout->ranks[rank].host_expert_layers;
    return layers > 0 ? (double)pinned_bytes(d, rank) / (double)(DSV4_CUDA_WAVES * layers) : 0;
}

static uint64_t pinned_on_host(const draft *d, size_t host)
{
    uint64_t sum = 0;
    for (size_t rank = 0; rank < d->ranks; rank++)
        sum += d->sites[rank].host == host ? pinned_bytes(d, rank) : 0;
    return sum;
}

static bool host_takes_another_layer(const draft *d, size_t rank)
{
    const dsv4_site *site = &d->sites[rank];
    const size_t next =
        dsv4_layers_of(d->layout, rank).first + d->layout->ranks[rank].host_expert_layers;
    const uint64_t bytes = dsv4_bytes_as_tiles(d->model->layers[next].bytes[DSV4_USE_IF_ROUTED]);
    return (double)(pinned_on_host(d, site->host) + bytes) <=
           DSV4_MOST_PINNED * (double)site->machine.memory;
}

/* Along the stages that begin with `first`: layer by layer, each from the GPU that is shortest of
 * memory. */
static void move_experts_to_hosts(const draft *d, size_t first, int64_t layers)
{
    const dsv4_grid grid = d->layout->grid;
    for (int64_t moved = 0; moved != layers; moved++) {
        dsv4_assignment *neediest = NULL;
        double worst = layers < 0 ? 0 : -INFINITY;
        for (size_t stage = 0; stage < grid.stages; stage++) {
            const size_t rank = first + stage * grid.shards;
            dsv4_assignment *assigned = &d->layout->ranks[rank];
            const bool has_more =
                has_own_memory(&d->sites[rank]) &&
                assigned->host_expert_layers < dsv4_layers_of(d->layout, rank).count;
            if (!has_more)
                continue;
            const double lack =
                shortfall(d, rank) +
                (host_takes_another_layer(d, rank) ? least_expert_cache(d, rank) : 0);
            if (lack > worst) {
                worst = lack;
                neediest = assigned;
            }
        }
        if (!neediest)
            return;
        neediest->host_expert_layers++;
    }
}

static dsv4_gpu_budget final_budget(const draft *d, size_t rank)
{
    const dsv4_site *site = &d->sites[rank];
    dsv4_gpu_budget budget = budget_of(d, rank);
    budget.gpu_shortfall = (uint64_t)fmax(0, shortfall(d, rank));
    budget.expert_cache = dsv4_min((uint64_t)fmax(0, -shortfall(d, rank)), budget.pinned);
    budget.lacks_cache = (double)budget.expert_cache < least_expert_cache(d, rank);
    /* Ranks on a host share its lack as they share its pinned memory. */
    const double pinned = (double)pinned_on_host(d, site->host);
    const double lack = fmax(0, pinned - DSV4_MOST_PINNED * (double)site->machine.memory);
    budget.host_shortfall = (uint64_t)ceil(lack * (double)budget.pinned / (pinned + 1));
    return budget;
}

static void add_shortfall(char *list, size_t capacity, size_t rank, uint64_t bytes,
                          const char *where)
{
    const size_t used = strlen(list);
    char amount[DSV4_AMOUNT_BYTES];
    if (bytes > 0)
        snprintf(list + used, capacity - used, "%srank %zu lacks %s %s", used ? ", " : "", rank,
                 dsv4_bytes_text((double)bytes, amount), where);
}

static dsv4_status check_fit(const draft *d, dsv4_error *err)
{
    char list[sizeof err->message - 400] = "";
    bool moved_some = false, could_move_more = false, taken = false;
    bool gpus_lack = false, hosts_lack = false;
    for (size_t rank = 0; rank < d->ranks; rank++) {
        const dsv4_site *site = &d->sites[rank];
        const dsv4_assignment *assigned = &d->layout->ranks[rank];
        add_shortfall(list, sizeof list, rank, assigned->budget.gpu_shortfall, "on its GPU");
        add_shortfall(list, sizeof list, rank, assigned->budget.host_shortfall, "on its host");
        gpus_lack |= assigned->budget.gpu_shortfall > 0;
        hosts_lack |= assigned->budget.host_shortfall > 0;
        moved_some |= assigned->host_expert_layers > 0;
        could_move_more |= assigned->budget.gpu_shortfall > 0 && has_own_memory(site) &&
                           assigned->host_expert_layers < dsv4_layers_of(d->layout, rank).count;
        taken |= site->gpu.present && site->gpu.free_bytes < site->gpu_overhead;
    }
    d->layout->lacks_room = list[0];
    if (!list[0])
        return DSV4_OK;
    return DSV4_REFUSE(
        err, "the model does not fit%s: %s; %s",
        could_move_more || !moved_some ? "" : ", even with experts in host memory", list,
        taken ? "a GPU has less free than a rank needs with no weights at all, so see what else "
                "uses it, or use --backend cpu"
        : !hosts_lack ? "use GPUs with more memory"
        : gpus_lack   ? "use GPUs and hosts with more memory"
                      : "use hosts with more memory");
}

/* What the CPU ranks of a host copy into memory must fit there together. */
static dsv4_residency residency_on_host(const draft *d, const dsv4_site *site)
{
    dsv4_weight_sizes together = {0};
    uint64_t taken = pinned_on_host(d, site->host);
    for (size_t rank = 0; rank < d->ranks; rank++) {
        const dsv4_site *other = &d->sites[rank];
        const dsv4_weight_sizes *sizes = &d->layout->ranks[rank].sizes;
        if (other->host != site->host || has_own_memory(other))
            continue;
        if (other->gpu.present)
            taken += dsv4_gpu_bytes(d->model, sizes) + other->gpu_overhead;
        else
            dsv4_add_sizes(&together, sizes);
    }
    const uint64_t memory = site->machine.memory;
    return dsv4_choose_residency(&together, memory - dsv4_min(memory, taken));
}

/* A stage has the room of its poorest rank. */
static dsv4_split balance(const draft *d, dsv4_layout_wishes wishes)
{
    const dsv4_grid grid = d->layout->grid;
    dsv4_room rooms[DSV4_MAX_LAYERS];
    for (size_t stage = 0; stage < grid.stages; stage++)
        rooms[stage] = (dsv4_room){UINT64_MAX, d->sites[stage * grid.shards].gpu.present,
                                   wishes.layer_seconds
                                       ? wishes.layer_seconds + stage * (d->model->layer_count + 1)
                                       : NULL};
    for (size_t rank = 0; rank < d->ranks; rank++) {
        const uint64_t bytes = room_of(d->sites, d->ranks, &d->sites[rank]);
        dsv4_room *room = &rooms[dsv4_place_of(grid, rank).stage];
        room->bytes = dsv4_min(room->bytes, bytes - dsv4_min(bytes, d->sites[rank].gpu_overhead));
    }
    return dsv4_split_balance(d->model, grid.stages, rooms,
                              dsv4_ceil_div(wishes.sequences, dsv4_max(grid.stages, 1)));
}

dsv4_status dsv4_lay_out(const dsv4_model_sizes *model, const dsv4_site *sites, dsv4_grid grid,
                         dsv4_layout_wishes wishes, dsv4_layout *out, dsv4_error *err)
{
    const size_t ranks = dsv4_grid_ranks(grid);
    const draft d = {model, sites, out, ranks};
    memset(out, 0, sizeof *out);
    out->grid = grid;
    if (wishes.split)
        DSV4_TRY(dsv4_split_parse(wishes.split, grid.stages, model->layer_count, &out->split, err));
    else
        out->split = balance(&d, wishes);

    dsv4_model_sizes of_further_shard = *model;
    of_further_shard.embedding = (dsv4_weight_sizes){0};
    for (size_t rank = 0; rank < ranks; rank++) {
        const dsv4_part layers = dsv4_layers_of(out, rank);
        out->ranks[rank].sizes = dsv4_stage_sizes(rank % grid.shards ? &of_further_shard : model,
                                                  layers.first, layers.first + layers.count);
    }
    for (size_t rank = 0; rank < ranks; rank++)
        if (dsv4_place_of(grid, rank).stage == 0)
            move_experts_to_hosts(&d, rank, wishes.host_expert_layers);
    for (size_t rank = 0; rank < ranks; rank++) {
        dsv4_assignment *assigned = &out->ranks[rank];
        assigned->residency =
            sites[rank].gpu.present ? DSV4_UPLOAD_TO_GPU : residency_on_host(&d, &sites[rank]);
        if (sites[rank].gpu.present)
            assigned->budget = final_budget(&d, rank);
        assigned->own_cpus = share_of_cpus(sites, ranks, &sites[rank]);
        assigned->threads = dsv4_max(1, assigned->own_cpus);
        while (assigned->gpu_owner < rank && !same_gpu(&sites[assigned->gpu_owner], &sites[rank]))
            assigned->gpu_owner++;
        while (strcmp(sites[assigned->nccl_host].nccl_host, sites[rank].nccl_host) != 0)
            assigned->nccl_host++;
    }
    return check_fit(&d, err);
}

bool dsv4_is_all_in_place(const dsv4_layout *layout, dsv4_layout_wishes wishes)
{
    for (size_t rank = 0; rank < dsv4_grid_ranks(layout->grid); rank++) {
        const dsv4_assignment *assigned = &layout->ranks[rank];
        if (assigned->residency < DSV4_REPACK_ALL ||
            (assigned->host_expert_layers > 0 && wishes.host_expert_layers < 0))
            return false;
    }
    return true;
}
