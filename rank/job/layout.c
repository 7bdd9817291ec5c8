#include "rank/job/layout.h"

#include <math.h>
#include <string.h>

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
    return (size_t)fmax(1, fmin(by_mask, by_quota));
}

static dsv4_weight_sizes weights_on_host(const dsv4_layout *layout, const dsv4_site *sites,
                                         size_t host)
{
    dsv4_weight_sizes sum = {0};
    for (size_t rank = 0; rank < layout->split.ranks; rank++)
        if (sites[rank].host == host)
            dsv4_add_sizes(&sum, &layout->ranks[rank].sizes);
    return sum;
}

dsv4_status dsv4_lay_out(const dsv4_model_sizes *model, const dsv4_site *sites, size_t ranks,
                         const char *split, dsv4_layout *out, dsv4_error *err)
{
    memset(out, 0, sizeof *out);
    DSV4_TRY(dsv4_check_rank_count(ranks, model->layer_count, err));
    if (split) {
        DSV4_TRY(dsv4_split_parse(split, ranks, model->layer_count, &out->split, err));
    } else {
        uint64_t memory[DSV4_MAX_LAYERS];
        for (size_t rank = 0; rank < ranks; rank++)
            memory[rank] = sites[rank].machine.memory /
                           dsv4_max(ranks_on_host(sites, ranks, sites[rank].host), 1);
        out->split = dsv4_split_balance(model, ranks, memory);
    }

    const size_t *cuts = out->split.cuts;
    for (size_t rank = 0; rank < ranks; rank++)
        out->ranks[rank].sizes = dsv4_stage_sizes(model, cuts[rank], cuts[rank + 1]);
    for (size_t rank = 0; rank < ranks; rank++) {
        const dsv4_weight_sizes together = weights_on_host(out, sites, sites[rank].host);
        out->ranks[rank].adoption = dsv4_choose_adoption(&together, sites[rank].machine.memory);
        out->ranks[rank].threads = share_of_cpus(sites, ranks, &sites[rank]);
    }
    return DSV4_OK;
}
