#include "rank/engine/predict/cost.h"

#include <math.h>

#include "rank/engine/predict/launches.h"
#include "rank/model/cut.h"
#include "rank/model/kv_cache/tail.h"

void dsv4_cost_model(const dsv4_checkpoint *checkpoint, dsv4_costed_model *out)
{
    out->config = checkpoint->config;
    out->config.drafter = (dsv4_drafter_config){0};
    out->context = out->config.context;
    dsv4_take_census(checkpoint, out->census);
}

dsv4_dtype dsv4_unmeasured_type(const dsv4_costed_model *model, const dsv4_speeds *speeds)
{
    for (size_t l = 0; l <= model->config.layer_count; l++)
        for (dsv4_dtype type = 0; type < DSV4_DTYPE_COUNT; type++)
            if (model->census[l].dense[type] + model->census[l].routed[type] > 0 &&
                speeds->products[type].count == 0)
                return type;
    return DSV4_DTYPE_COUNT;
}

static double time_of(const dsv4_curve *curve, size_t rows, bool alone)
{
    return alone && rows == 1 ? curve->alone : dsv4_curve_at(curve, (double)rows);
}

/* The mean over experts, each of which each token chooses with the same `chance`. */
static double routed_time(const dsv4_curve *curve, size_t rows, double chance, bool alone)
{
    if (chance >= 1)
        return time_of(curve, rows, alone);
    const double n = (double)rows, reach = 6 * sqrt(n * chance) + 6;
    double sum = 0;
    for (size_t got = (size_t)fmax(1, n * chance - reach);
         (double)got <= fmin(n, n * chance + reach); got++) {
        const double k = (double)got;
        sum += exp(lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1) + k * log(chance) +
                   (n - k) * log1p(-chance)) *
               time_of(curve, got, alone);
    }
    return sum;
}

static double products_time(const dsv4_costed_model *model, const dsv4_speeds *speeds, size_t layer,
                            size_t rows, bool alone)
{
    const dsv4_shape *shape = &model->config.shape;
    const dsv4_census *weights = &model->census[layer];
    const double chance = (double)shape->active_experts / (double)shape->experts;
    double sum = 0;
    for (size_t type = 0; type < DSV4_DTYPE_COUNT; type++) {
        const dsv4_curve *curve = &speeds->products[type];
        if (weights->dense[type] > 0)
            sum += weights->dense[type] * time_of(curve, rows, alone);
        if (weights->routed[type] > 0)
            sum += weights->routed[type] * routed_time(curve, rows, chance, alone);
    }
    return sum;
}

static double ratio_of(size_t mine, size_t probed)
{
    return (double)mine / (double)probed;
}

static double part_time(const dsv4_speeds *speeds, dsv4_probe_kind kind, dsv4_step_outline step)
{
    return time_of(&speeds->parts[kind], step.rows, step.alone);
}

/* A straight line in the number of vectors seen, through the two that were probed. */
static double attention_time(const dsv4_shape *s, const dsv4_layer_config *layer,
                             const dsv4_speeds *speeds, dsv4_step_outline step)
{
    const dsv4_shape *probed = &dsv4_probed_shape;
    const size_t entries = layer->ratio > 0 ? (step.position + 1) / layer->ratio : 0;
    const size_t seen = dsv4_min(step.position + 1, s->window) +
                        (layer->indexed ? dsv4_min(entries, s->index_topk) : entries);
    const double window = part_time(speeds, DSV4_PROBE_WINDOW, step);
    const double each = fmax(0, part_time(speeds, DSV4_PROBE_ATTENTION, step) - window) /
                        (double)probed->index_topk;
    return ratio_of(s->heads * s->head_size, probed->heads * probed->head_size) *
           fmax(0, window + each * ((double)seen - (double)probed->window));
}

static double selection_time(const dsv4_config *config, size_t layer, const dsv4_speeds *speeds,
                             dsv4_step_outline step)
{
    const dsv4_shape *s = &config->shape, *probed = &dsv4_probed_shape;
    if (!config->layers[layer].makes_topk)
        return 0;
    size_t keys = (step.position + 1) / config->layers[layer].ratio;
    if (keys <= s->index_topk)
        return 0;
    if (dsv4_sharing_at(config, layer).candidates)
        keys = dsv4_min(keys, s->candidate_blocks * s->candidate_size);
    return ratio_of(s->index_heads * s->index_size, probed->index_heads * probed->index_size) *
           ratio_of(keys, DSV4_PROBED_KEYS) * part_time(speeds, DSV4_PROBE_SELECTION, step);
}

static double launches_time(const dsv4_costed_model *model, const dsv4_speeds *speeds, size_t layer,
                            size_t rows)
{
    return speeds->launch *
           (double)dsv4_layer_launches(&model->config, model->context, layer, rows);
}

double dsv4_layer_seconds(const dsv4_costed_model *model, const dsv4_speeds *speeds, size_t layer,
                          dsv4_step_outline step)
{
    const dsv4_config *config = &model->config;
    const dsv4_shape *s = &config->shape, *probed = &dsv4_probed_shape;
    if (layer == config->layer_count)
        return launches_time(model, speeds, layer, step.logit_rows) +
               products_time(model, speeds, layer, step.logit_rows, step.alone);
    if (step.shallow && layer >= dsv4_last_source(config))
        return 0;
    return launches_time(model, speeds, layer, step.rows) +
           products_time(model, speeds, layer, step.rows, step.alone) +
           2 * ratio_of(s->hidden, probed->hidden) * part_time(speeds, DSV4_PROBE_STREAMS, step) +
           ratio_of(s->head_size, probed->head_size) * part_time(speeds, DSV4_PROBE_CACHES, step) +
           attention_time(s, &config->layers[layer], speeds, step) +
           selection_time(config, layer, speeds, step);
}

/* Packed entries and keys take at most a byte for each value. */
size_t dsv4_crossing_bytes(const dsv4_costed_model *model, size_t layer, dsv4_step_outline step)
{
    const dsv4_shape *s = &model->config.shape;
    const dsv4_shared_cache cache = {{.item_bytes = s->head_size}, {.item_bytes = s->index_size}};
    const dsv4_cut cut = dsv4_cut_before(&model->config, layer, cache);
    const dsv4_segment segment = {
        .position = (uint32_t)step.position, .count = (uint32_t)step.rows, .shallow = step.shallow};
    return dsv4_cut_size(&cut, &(dsv4_step){&segment, 1});
}
