#include "rank/model/stage_internal.h"

#include <stdlib.h>

#include "kernels/create.h"
#include "kernels/tally.h"
#include "rank/model/kv_cache/tail.h"

static const float *upload_frequencies(dsv4_backend *backend, const dsv4_rope_config *rope)
{
    float frequencies[DSV4_MAX_HEAD_SIZE / 2];
    const size_t pairs = backend->shape.rope_size / 2;
    float *memory = backend->ops.allocate(backend, pairs, sizeof(float));
    dsv4_rope_frequencies(rope, backend->shape.rope_size, frequencies);
    if (memory)
        backend->ops.upload(backend, memory, frequencies, pairs * sizeof(float));
    return memory;
}

static size_t most_index_keys(const dsv4_config *config, size_t positions)
{
    size_t most = 0;
    for (size_t l = 0; l < config->layer_count; l++)
        if (config->layers[l].indexed)
            most = dsv4_max(most, positions / config->layers[l].ratio);
    return most;
}

dsv4_shape dsv4_stage_backend_shape(const dsv4_config *config)
{
    dsv4_shape shape = config->shape;
    shape.experts = dsv4_max(shape.experts, config->drafter.experts);
    shape.active_experts = dsv4_max(shape.active_experts, config->drafter.active_experts);
    return shape;
}

dsv4_backend_options dsv4_stage_backend_options(const dsv4_config *config,
                                                const dsv4_stage_options *options)
{
    dsv4_backend_options out = options->backend;
    out.max_rows = dsv4_max(options->limits.rows, config->drafter.block);
    out.max_entries = most_index_keys(config, options->limits.positions);
    return out;
}

static dsv4_stage outline(const dsv4_config *config, const dsv4_stage_options *options)
{
    return (dsv4_stage){
        .limits = options->limits,
        .config = config,
        .first_layer = options->first_layer,
        .stream_floats = DSV4_STREAMS * config->shape.hidden,
        .last_source = dsv4_last_source(config),
        .is_first = options->first_layer == 0,
        .is_last = options->end_layer == config->layer_count,
        .layer_count = options->end_layer - options->first_layer,
    };
}

/* Entries cross cuts as they are stored, so `ref` packs like its neighbours if that loses nothing.
 */
static bool packs_caches(const dsv4_stage *stage, const dsv4_stage_options *options)
{
    const bool lossless = stage->config->traits.narrow_rounding;
    return (lossless ? options->backend.precision : stage->backend->precision) ==
           DSV4_PRECISION_FAST;
}

static dsv4_status plan_memory(dsv4_stage *stage, const dsv4_config *config,
                               const dsv4_stage_options *options, dsv4_error *err)
{
    const dsv4_limits *limits = &options->limits;
    dsv4_backend *backend = stage->backend;
    dsv4_cache_formats formats;
    DSV4_TRY(dsv4_choose_formats(config, options->cache_rounding, packs_caches(stage, options),
                                 &formats, err));
    DSV4_TRY(dsv4_kv_cache_plan(config, options->first_layer, options->end_layer, limits, formats,
                                backend, &stage->arena, &stage->kv, err));
    stage->before = dsv4_cut_before(config, options->first_layer, stage->kv.received);
    stage->after = dsv4_cut_before(config, options->end_layer, stage->kv.passed);
    DSV4_TRY(dsv4_workspace_plan(config, backend, dsv4_max(limits->rows, config->drafter.block),
                                 dsv4_most_cut_bytes(config), &stage->arena, &stage->work, err));
    const dsv4_drafter_home home = {config, &stage->kv, stage->kv.layers + stage->layer_count,
                                    &stage->work, limits->rows};
    if (stage->is_last && config->drafter.kind)
        DSV4_TRY(dsv4_drafter_plan(home, &stage->arena, &stage->drafter, err));

    const size_t logit_rows = stage->is_last ? limits->logit_rows : 0;
    stage->layers = dsv4_arena_take(&stage->arena, stage->layer_count, sizeof *stage->layers);
    stage->spans = dsv4_arena_take(&stage->arena, stage->layer_count, sizeof *stage->spans);
    stage->host_rows = dsv4_arena_take(&stage->arena, limits->rows, sizeof(dsv4_row));
    stage->rows = backend->ops.allocate(backend, limits->rows, sizeof(dsv4_row));
    stage->head_streams =
        backend->ops.allocate(backend, logit_rows, stage->stream_floats * sizeof(float));
    if (stage->work.carried)
        stage->head_carried =
            backend->ops.allocate(backend, logit_rows, DSV4_STREAMS * sizeof(float));
    stage->logits =
        backend->ops.allocate(backend, logit_rows, config->shape.vocabulary * sizeof(float));
    if (stage->arena.failed || !stage->rows || !stage->head_streams || !stage->logits ||
        (stage->work.carried && !stage->head_carried))
        return DSV4_NO_MEMORY(err);
    return DSV4_OK;
}

static dsv4_status measure(const dsv4_config *config, dsv4_stage_options options, size_t first,
                           size_t end, uint64_t *bytes, dsv4_error *err)
{
    options.first_layer = first;
    options.end_layer = end;
    dsv4_tally counter = dsv4_tally_start(dsv4_stage_backend_shape(config), &options.backend);
    dsv4_stage stage = outline(config, &options);
    stage.backend = &counter.base;
    const dsv4_status status = plan_memory(&stage, config, &options, err);
    dsv4_arena_free(&stage.arena);
    *bytes = counter.bytes;
    return status;
}

dsv4_status dsv4_measure_working_memory(const dsv4_config *config, dsv4_stage_options options,
                                        dsv4_model_sizes *sizes, dsv4_error *err)
{
    const size_t layers = config->layer_count;
    uint64_t bytes;
    DSV4_TRY(measure(config, options, 0, 0, &sizes->stage_working, err));
    DSV4_TRY(measure(config, options, layers, layers, &bytes, err));
    sizes->head.working = bytes - sizes->stage_working;
    for (size_t l = 0; l < layers; l++) {
        uint64_t empty;
        DSV4_TRY(measure(config, options, l, l, &empty, err));
        DSV4_TRY(measure(config, options, l, l + 1, &bytes, err));
        sizes->received[l] = empty - sizes->stage_working;
        sizes->layers[l].working = bytes - empty - (l + 1 == layers ? sizes->head.working : 0);
    }
    return DSV4_OK;
}

static dsv4_status load_weights(dsv4_stage *stage, dsv4_loader *loader,
                                const dsv4_stage_options *options)
{
    const size_t first_layer = options->first_layer;
    const dsv4_config *config = &loader->checkpoint->config;
    const float *plain = upload_frequencies(stage->backend, &config->window_rope);
    const float *scaled = upload_frequencies(stage->backend, &config->compressed_rope);
    const size_t per_layer = config->shape.experts + 1;
    dsv4_expert *experts =
        dsv4_arena_take(&stage->arena, stage->layer_count * per_layer, sizeof *experts);
    if (!plain || !scaled || !experts)
        return DSV4_NO_MEMORY(loader->err);

    loader->backend = stage->backend;
    loader->arena = &stage->arena;
    if (stage->is_first)
        stage->embedding = dsv4_load_embedding(loader);
    for (size_t i = 0; i < stage->layer_count; i++) {
        const dsv4_layer_config *layer = &config->layers[first_layer + i];
        loader->experts_on_host = i < options->host_expert_layers;
        stage->layers[i] = (dsv4_layer){
            .config = *layer,
            .weights = dsv4_load_layer(loader, first_layer + i, experts + i * per_layer),
            .kv = &stage->kv.layers[i],
            .traits = config->traits,
            .formats = stage->kv.formats,
            .frequencies = layer->ratio > 0 ? scaled : plain,
            .confined = dsv4_sharing_at(config, first_layer + i).candidates,
        };
        if (i == 0 || layer->engram_rows > 0)
            stage->spans[stage->span_count++] = (dsv4_span){stage, i};
        stage->spans[stage->span_count - 1].end = i + 1;
    }
    loader->experts_on_host = false;
    if (stage->is_last)
        stage->head = dsv4_load_head(loader);
    if (stage->drafter)
        dsv4_drafter_load(stage->drafter, loader, stage->is_first ? &stage->embedding : NULL,
                          &stage->head.output, plain);
    DSV4_TRY(loader->status);
    const dsv4_host_experts on_host = {experts, options->host_expert_layers, config->shape.experts,
                                       options->expert_cache_bytes};
    stage->backend->ops.cache_experts(stage->backend, &on_host);
    return dsv4_stage_wait(stage, loader->err);
}

dsv4_status dsv4_stage_load(dsv4_loader loader, const dsv4_stage_options *options, dsv4_stage **out)
{
    *out = NULL;
    const dsv4_config *config = &loader.checkpoint->config;
    dsv4_stage *stage = malloc(sizeof *stage);
    if (!stage)
        return DSV4_NO_MEMORY(loader.err);
    *stage = outline(config, options);
    stage->checkpoint = loader.checkpoint;
    const dsv4_backend_options backend = dsv4_stage_backend_options(config, options);
    const dsv4_shape shape = dsv4_stage_backend_shape(config);
    dsv4_status status = dsv4_backend_create(&shape, &backend, &stage->backend, loader.err);
    if (status == DSV4_OK)
        status = plan_memory(stage, config, options, loader.err);
    if (status == DSV4_OK)
        status = dsv4_engram_open(loader.checkpoint, options->first_layer, options->end_layer,
                                  &options->limits, &stage->engram, loader.err);
    if (status == DSV4_OK)
        status = load_weights(stage, &loader, options);
    /* A file that changed meanwhile is the likely cause of any other failure. */
    if (dsv4_checkpoint_check_unchanged(loader.checkpoint, loader.err) != DSV4_OK)
        status = DSV4_FAILED;
    if (status == DSV4_OK)
        *out = stage;
    else
        dsv4_stage_free(stage);
    return status;
}

void dsv4_stage_free(dsv4_stage *stage)
{
    if (!stage)
        return;
    dsv4_engram_free(stage->engram);
    dsv4_backend_free(stage->backend);
    dsv4_arena_free(&stage->arena);
    free(stage);
}

const dsv4_config *dsv4_stage_config(const dsv4_stage *stage)
{
    return stage->config;
}

size_t dsv4_stage_first_layer(const dsv4_stage *stage)
{
    return stage->first_layer;
}

size_t dsv4_stage_end_layer(const dsv4_stage *stage)
{
    return stage->first_layer + stage->layer_count;
}

const dsv4_backend *dsv4_stage_backend(const dsv4_stage *stage)
{
    return stage->backend;
}

const dsv4_kv_cache *dsv4_stage_kv_cache(const dsv4_stage *stage)
{
    return &stage->kv;
}

const dsv4_workspace *dsv4_stage_workspace(const dsv4_stage *stage)
{
    return &stage->work;
}
