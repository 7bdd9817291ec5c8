#include "rank/model/load/config_v41.h"

enum { LARGEST_RATIO = 2, SCALED_RUN = 32 };

static bool lists(const dsv4_layer_list *list, size_t layer)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->layers[i] == layer)
            return true;
    return false;
}

static dsv4_status check_list(const dsv4_layer_list *list, size_t layer_count, dsv4_error *err)
{
    for (size_t i = 0; i < list->count; i++) {
        if (list->layers[i] >= layer_count)
            return DSV4_REFUSE(err, "%s names layer %zu, but the model's last is %zu", list->key,
                               list->layers[i], layer_count - 1);
        if (i > 0 && list->layers[i] <= list->layers[i - 1])
            return DSV4_REFUSE(err, "%s must ascend, but has %zu after %zu", list->key,
                               list->layers[i], list->layers[i - 1]);
    }
    return DSV4_OK;
}

static dsv4_status check_sharing(const dsv4_v41_pattern *pattern, size_t layer_count,
                                 dsv4_error *err)
{
    const dsv4_layer_list *entries = &pattern->entry_sources,
                          *topk_indices = &pattern->topk_sources;
    size_t source = SIZE_MAX;
    for (size_t l = 0; l < layer_count; l++) {
        const size_t ratio = pattern->ratios[l];
        if (ratio > LARGEST_RATIO)
            return DSV4_REFUSE(err, "%s has %zu for layer %zu; V4.1 knows 0, 1 and 2",
                               pattern->ratios_key, ratio, l);
        if (lists(entries, l))
            source = l;
        if (ratio == 0 && (source == l || lists(topk_indices, l)))
            return DSV4_REFUSE(err, "%s names layer %zu, whose compression ratio is 0",
                               (source == l ? entries : topk_indices)->key, l);
        if (source == l && !lists(topk_indices, l))
            return DSV4_REFUSE(err, "layer %zu is in %s, so it must be in %s too", l, entries->key,
                               topk_indices->key);
        if (ratio > 0 && source == SIZE_MAX)
            return DSV4_REFUSE(err, "layer %zu is compressed, but %s has no layer at or before it",
                               l, entries->key);
        if (ratio > 0 && ratio != pattern->ratios[source])
            return DSV4_REFUSE(err,
                               "layer %zu has compression ratio %zu, but its KV source, layer %zu, "
                               "has %zu",
                               l, ratio, source, pattern->ratios[source]);
    }
    return DSV4_OK;
}

static dsv4_status check_candidates(const dsv4_v41_pattern *pattern, const dsv4_shape *shape,
                                    dsv4_error *err)
{
    const dsv4_layer_list *entries = &pattern->entry_sources, *source = &pattern->candidate_source;
    if (source->count == 0)
        return DSV4_OK;
    if (entries->count == 0 || source->layers[0] != entries->layers[entries->count - 1])
        return DSV4_REFUSE(err, "%s is %zu, but must be the last of %s", source->key,
                           source->layers[0], entries->key);
    /* The newest block is always a candidate, and may have a single entry. */
    const size_t fewest = (shape->candidate_blocks - 1) * shape->candidate_size + 1;
    if (fewest < shape->index_topk)
        return DSV4_REFUSE(err,
                           "%zu candidate blocks of %zu may hold only %zu entries, but the indexer "
                           "picks %zu",
                           shape->candidate_blocks, shape->candidate_size, fewest,
                           shape->index_topk);
    return DSV4_OK;
}

static dsv4_status check_widths(const dsv4_config *config, dsv4_error *err)
{
    const struct {
        const char *name;
        size_t size;
    } widths[] = {
        {"the head size", config->shape.head_size},
        {"the indexer's head size", config->shape.index_size},
        {"the output rank", config->shape.out_rank},
        {"the Engram head size", config->engram.row_size},
    };
    for (size_t i = 0; i < DSV4_COUNT(widths); i++)
        if (widths[i].size % SCALED_RUN != 0)
            return DSV4_REFUSE(err, "%s is %zu; V4.1 needs a multiple of %d", widths[i].name,
                               widths[i].size, SCALED_RUN);
    return DSV4_OK;
}

dsv4_status dsv4_config_apply_v41(const dsv4_v41_pattern *pattern, dsv4_config *config,
                                  dsv4_error *err)
{
    DSV4_TRY(check_list(&pattern->entry_sources, config->layer_count, err));
    DSV4_TRY(check_list(&pattern->topk_sources, config->layer_count, err));
    DSV4_TRY(check_list(&pattern->engram, config->layer_count, err));
    DSV4_TRY(check_sharing(pattern, config->layer_count, err));
    DSV4_TRY(check_candidates(pattern, &config->shape, err));
    DSV4_TRY(check_widths(config, err));

    config->traits = dsv4_v41_traits;
    for (size_t l = 0; l < config->layer_count; l++)
        config->layers[l] = (dsv4_layer_config){
            .ratio = pattern->ratios[l],
            .indexed = pattern->ratios[l] > 0,
            .makes_compressed_kv = lists(&pattern->entry_sources, l),
            .makes_topk = lists(&pattern->topk_sources, l),
            .makes_candidates = lists(&pattern->candidate_source, l),
        };
    for (size_t i = 0; i < pattern->engram.count; i++)
        config->layers[pattern->engram.layers[i]].engram_rows = pattern->engram_rows[i];
    if (pattern->engram.count > 0)
        config->shape.engram_width = dsv4_engram_columns(&config->engram) * config->engram.row_size;
    return DSV4_OK;
}
