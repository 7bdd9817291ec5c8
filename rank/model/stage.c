#include "rank/model/stage.h"

#include <stdlib.h>

struct dsv4_stage {
    dsv4_backend *backend;
    dsv4_arena arena;
    dsv4_limits limits;
    const dsv4_config *config;
    size_t first_layer, stream_floats, input_floats, output_floats;
    bool is_first, is_last;

    dsv4_matrix embedding;
    dsv4_layer *layers;
    size_t layer_count;
    dsv4_head_weights head;
    dsv4_drafter *drafter; /* or NULL */

    dsv4_state state;
    dsv4_workspace work;
    dsv4_row *host_rows, *rows;
    float *head_streams, *logits; /* [logit_rows] each */

    dsv4_stage_watcher *watcher;
    void *watcher_context;
};

size_t dsv4_cut_floats(const dsv4_config *config, size_t layer)
{
    const dsv4_drafter_config *drafter = &config->drafter;
    return (DSV4_STREAMS + (layer > drafter->taps[0] ? drafter->tap_count : 0)) *
           config->shape.hidden;
}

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
        .input_floats = dsv4_cut_floats(config, options->first_layer),
        .output_floats = dsv4_cut_floats(config, options->end_layer),
        .is_first = options->first_layer == 0,
        .is_last = options->end_layer == config->layer_count,
        .layer_count = options->end_layer - options->first_layer,
    };
}

static dsv4_status plan_memory(dsv4_stage *stage, const dsv4_config *config,
                               const dsv4_stage_options *options, dsv4_error *err)
{
    const dsv4_limits *limits = &options->limits;
    dsv4_backend *backend = stage->backend;
    DSV4_TRY(dsv4_state_plan(config, options->first_layer, options->end_layer, limits,
                             options->cache_rounding, backend, &stage->arena, &stage->state, err));
    DSV4_TRY(dsv4_workspace_plan(backend, dsv4_max(limits->rows, config->drafter.block),
                                 dsv4_cut_floats(config, config->layer_count), &stage->arena,
                                 &stage->work, err));
    const dsv4_drafter_home home = {config, &stage->state, stage->state.layers + stage->layer_count,
                                    &stage->work, limits->rows};
    if (stage->is_last && config->drafter.kind)
        DSV4_TRY(dsv4_drafter_plan(home, &stage->arena, &stage->drafter, err));

    const size_t logit_rows = stage->is_last ? limits->logit_rows : 0;
    stage->layers = dsv4_arena_take(&stage->arena, stage->layer_count, sizeof *stage->layers);
    stage->host_rows = dsv4_arena_take(&stage->arena, limits->rows, sizeof(dsv4_row));
    stage->rows = backend->ops.allocate(backend, limits->rows, sizeof(dsv4_row));
    stage->head_streams =
        backend->ops.allocate(backend, logit_rows, stage->stream_floats * sizeof(float));
    stage->logits =
        backend->ops.allocate(backend, logit_rows, config->shape.vocabulary * sizeof(float));
    if (stage->arena.failed || !stage->rows || !stage->head_streams || !stage->logits)
        return DSV4_NO_MEMORY(err);
    return DSV4_OK;
}

/* A back end that only adds up what it is asked for. */
typedef struct {
    dsv4_backend base;
    uint64_t bytes;
} tally;

static void *add_up(dsv4_backend *backend, size_t count, size_t item_bytes)
{
    ((tally *)backend)->bytes += count * item_bytes;
    return backend;
}

static dsv4_status measure(const dsv4_config *config, dsv4_stage_options options, size_t first,
                           size_t end, uint64_t *bytes, dsv4_error *err)
{
    options.first_layer = first;
    options.end_layer = end;
    tally counter = {{{.allocate = add_up}, config->shape, options.backend.precision}};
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
        DSV4_TRY(measure(config, options, l, l + 1, &bytes, err));
        sizes->layers[l].working =
            bytes - sizes->stage_working - (l + 1 == layers ? sizes->head.working : 0);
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
            .state = &stage->state.layers[i],
            .entry_format = stage->state.entry_format,
            .key_format = stage->state.key_format,
            .frequencies = layer->ratio > 0 ? scaled : plain,
        };
    }
    loader->experts_on_host = false;
    if (stage->is_last)
        stage->head = dsv4_load_head(loader);
    if (stage->drafter)
        dsv4_drafter_load(stage->drafter, loader, stage->is_first ? &stage->embedding : NULL,
                          &stage->head.output, plain);
    DSV4_TRY(loader->status);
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
    const dsv4_backend_options backend = dsv4_stage_backend_options(config, options);
    dsv4_status status = dsv4_backend_create(&config->shape, &backend, &stage->backend, loader.err);
    if (status == DSV4_OK)
        status = plan_memory(stage, config, options, loader.err);
    if (status == DSV4_OK)
        status = load_weights(stage, &loader, options);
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
    dsv4_backend_free(stage->backend);
    dsv4_arena_free(&stage->arena);
    free(stage);
}

const dsv4_backend *dsv4_stage_backend(const dsv4_stage *stage)
{
    return stage->backend;
}

const dsv4_state *dsv4_stage_state(const dsv4_stage *stage)
{
    return &stage->state;
}

static dsv4_status admit_rows(dsv4_stage *stage, const dsv4_step *step, dsv4_error *err)
{
    const size_t rows = dsv4_step_rows(step);
    if (step->segment_count == 0 || rows > stage->limits.rows ||
        dsv4_step_logit_rows(step) > stage->limits.logit_rows)
        return DSV4_FAIL(err, "a step of %zu tokens is outside what was planned", rows);

    size_t r = 0;
    for (size_t s = 0; s < step->segment_count; s++) {
        const dsv4_segment *segment = &step->segments[s];
        if (segment->logit_rows > segment->count)
            return DSV4_FAIL(err, "a segment wants more logits than it has tokens");
        if (segment->count == 0 && !segment->forks && segment->position > 0)
            return DSV4_FAIL(err, "a segment has no tokens");
        DSV4_TRY(dsv4_state_admit(&stage->state, segment, err));
        for (uint32_t i = 0; i < segment->count; i++, r++) {
            if ((size_t)step->tokens[r] >= stage->backend->shape.vocabulary)
                return DSV4_FAIL(err, "token %d is outside the vocabulary", step->tokens[r]);
            stage->host_rows[r] =
                (dsv4_row){step->tokens[r], (int32_t)(segment->position + i),
                           (int32_t)segment->slot, (int32_t)i, (int32_t)(segment->count - 1 - i)};
        }
    }
    stage->backend->ops.upload(stage->backend, stage->rows, stage->host_rows,
                               rows * sizeof(dsv4_row));
    return DSV4_OK;
}

static float *taps_of(const dsv4_stage *stage, size_t rows)
{
    return stage->work.streams + rows * stage->stream_floats;
}

static void tap_layer(const dsv4_stage *stage, size_t layer, size_t rows)
{
    const dsv4_drafter_config *drafter = &stage->config->drafter;
    const size_t hidden = stage->config->shape.hidden;
    for (size_t i = 0; i < drafter->tap_count; i++)
        if (drafter->taps[i] == layer)
            stage->backend->ops.tap(stage->backend, rows, stage->work.streams,
                                    taps_of(stage, rows) + i * hidden, drafter->tap_count * hidden);
}

/* This and the next are the same operations for every step of so many rows. */
static void run_layers(void *context, size_t count)
{
    dsv4_stage *stage = context;
    const dsv4_rows rows = {stage->rows, count};
    if (stage->is_first)
        stage->backend->ops.embed(stage->backend, rows, &stage->embedding, stage->work.streams);
    for (size_t i = 0; i < stage->layer_count; i++) {
        dsv4_layer_forward(&stage->layers[i], &stage->work, rows);
        tap_layer(stage, stage->first_layer + i, count);
        if (stage->watcher)
            stage->watcher(stage->watcher_context, (double)(i + 1) / (double)stage->layer_count);
    }
}

static void run_head(void *context, size_t rows)
{
    dsv4_stage *stage = context;
    dsv4_head_forward(&stage->head, &stage->work, rows, stage->head_streams, stage->logits);
}

static void find_logits(dsv4_stage *stage, const dsv4_step *step, float *output)
{
    dsv4_backend *backend = stage->backend;
    const size_t width = stage->stream_floats;
    size_t end = 0, gathered = 0, wanted = 0;
    for (size_t s = 0; s < step->segment_count; s++) {
        const dsv4_segment *segment = &step->segments[s];
        end += segment->count;
        wanted += segment->logit_rows;
        const bool run_goes_on =
            s + 1 < step->segment_count && segment[1].logit_rows == segment[1].count;
        if (run_goes_on || wanted == 0)
            continue;
        backend->ops.copy(backend, stage->head_streams + gathered * width,
                          stage->work.streams + (end - wanted) * width,
                          wanted * width * sizeof(float));
        gathered += wanted;
        wanted = 0;
    }
    if (gathered == 0)
        return;
    backend->ops.repeat(backend, run_head, stage, gathered);
    backend->ops.download(backend, output, stage->logits,
                          gathered * backend->shape.vocabulary * sizeof(float));
}

float *dsv4_stage_cut(const dsv4_stage *stage)
{
    return stage->work.streams;
}

size_t dsv4_stage_input_floats(const dsv4_stage *stage)
{
    return stage->input_floats;
}

size_t dsv4_stage_output_floats(const dsv4_stage *stage)
{
    return stage->output_floats;
}

dsv4_status dsv4_stage_run(dsv4_stage *stage, const dsv4_step *step, const float *input,
                           float *output, dsv4_error *err)
{
    DSV4_TRY(admit_rows(stage, step, err));
    dsv4_backend *backend = stage->backend;
    const size_t rows = dsv4_step_rows(step);
    if (rows == 0)
        return backend->ops.check(backend, err);

    if (!stage->is_first && input)
        backend->ops.upload(backend, stage->work.streams, input,
                            rows * stage->input_floats * sizeof(float));
    backend->ops.repeat(backend, run_layers, stage, rows);
    if (stage->is_last)
        find_logits(stage, step, output);
    else if (output)
        backend->ops.download(backend, output, stage->work.streams,
                              rows * stage->output_floats * sizeof(float));
    if (stage->drafter)
        dsv4_drafter_absorb(stage->drafter, stage->host_rows, (dsv4_rows){stage->rows, rows},
                            taps_of(stage, rows));
    return backend->ops.check(backend, err);
}

dsv4_status dsv4_stage_draft(dsv4_stage *stage, const dsv4_draft_request *request, int32_t *drafts,
                             dsv4_error *err)
{
    return stage->drafter ? dsv4_drafter_run(stage->drafter, request, drafts, err)
                          : DSV4_FAIL(err, "this stage has no drafter");
}

dsv4_status dsv4_stage_wait(dsv4_stage *stage, dsv4_error *err)
{
    stage->backend->ops.wait(stage->backend);
    return stage->backend->ops.check(stage->backend, err);
}

void dsv4_stage_watch(dsv4_stage *stage, dsv4_stage_watcher *watcher, void *context)
{
    stage->watcher = watcher;
    stage->watcher_context = context;
}

void dsv4_stage_fork(dsv4_stage *stage, size_t from, size_t to)
{
    dsv4_state_fork(&stage->state, from, to);
}
