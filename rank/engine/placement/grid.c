#include "rank/engine/placement/grid.h"

#include <stdio.h>

#include "kernels/shards.h"

size_t dsv4_most_shards(const dsv4_config *config)
{
    return dsv4_min(config->shape.out_groups, DSV4_MAX_SHARDS);
}

size_t dsv4_shards_within(const dsv4_config *config, size_t ranks, size_t replicas, size_t per_host)
{
    size_t shards = dsv4_most_shards(config);
    while (shards > 1 && (ranks % (shards * replicas) != 0 || per_host % shards != 0))
        shards--;
    return shards;
}

dsv4_status dsv4_choose_grid(const dsv4_config *config, size_t ranks, size_t replicas,
                             size_t shards, dsv4_grid *out, dsv4_error *err)
{
    *out = (dsv4_grid){replicas, ranks / replicas / shards, shards};
    const size_t layers = config->layer_count;
    if (ranks > DSV4_MAX_RANKS)
        return DSV4_REFUSE(err, "a job has at most %d ranks, not %zu", DSV4_MAX_RANKS, ranks);
    if (shards > dsv4_most_shards(config))
        return DSV4_REFUSE(err,
                           "-tp %zu is more than the model's %zu groups of heads can be shared "
                           "among; use -tp %zu or less",
                           shards, config->shape.out_groups, dsv4_most_shards(config));
    if (dsv4_grid_ranks(*out) != ranks)
        return DSV4_REFUSE(err,
                           "-tp %zu and -dp %zu need a multiple of %zu ranks, but the job has %zu",
                           shards, replicas, shards * replicas, ranks);
    if (out->stages > layers)
        return DSV4_REFUSE(
            err,
            "more %s (%zu) than the model has layers (%zu); start at most %zu ranks, "
            "or use the others as shards (-tp) or replicas (-dp)",
            out->stages == ranks ? "ranks" : "stages", out->stages, layers,
            layers * shards * replicas);
    return DSV4_OK;
}

const char *dsv4_grid_text(dsv4_grid grid, char text[DSV4_GRID_TEXT_BYTES])
{
    const size_t sizes[] = {grid.replicas, grid.stages, grid.shards};
    static const char *const NAMES[] = {"replicas", "stages", "shards"};
    char *end = text;
    snprintf(text, DSV4_GRID_TEXT_BYTES, "1 rank");
    for (size_t i = 0; i < DSV4_COUNT(sizes); i++)
        if (sizes[i] > 1)
            end += sprintf(end, "%s%zu %s", end > text ? " x " : "", sizes[i], NAMES[i]);
    return text;
}
