#include "rank/model/stage_internal.h"

static dsv4_status admit_segment(dsv4_stage *stage, const dsv4_segment *segment, dsv4_error *err)
{
    if (segment->logit_rows > segment->count)
        return DSV4_FAIL(err, "a segment wants more logits than it has tokens");
    if (segment->count == 0 && !segment->forks && segment->position > 0)
        return DSV4_FAIL(err, "a segment has no tokens");
    DSV4_TRY(dsv4_kv_cache_admit(&stage->kv, segment, err));
    if (segment->forks && stage->engram)
        dsv4_engram_fork(stage->engram, segment->parent, segment->slot);
    return DSV4_OK;
}

static dsv4_status admit_rows(dsv4_stage *stage, const dsv4_step *step, dsv4_error *err)
{
    const size_t rows = dsv4_step_rows(step);
    if (step->segment_count == 0 || rows > stage->limits.rows ||
        dsv4_step_logit_rows(step) > stage->limits.logit_rows)
        return DSV4_FAIL(err, "a step of %zu tokens is outside what was planned", rows);

    dsv4_row *deep = stage->host_rows, *shallow = deep + dsv4_step_deep_rows(step);
    const int32_t *token = step->tokens;
    for (size_t s = 0; s < step->segment_count; s++) {
        const dsv4_segment *segment = &step->segments[s];
        DSV4_TRY(admit_segment(stage, segment, err));
        for (uint32_t i = 0; i < segment->count; i++, token++) {
            if ((size_t)*token >= stage->backend->shape.vocabulary)
                return DSV4_FAIL(err, "token %d is outside the vocabulary", *token);
            *(segment->shallow ? shallow++ : deep++) =
                (dsv4_row){.token = *token,
                           .position = (int32_t)(segment->position + i),
                           .slot = (int32_t)segment->slot,
                           .earlier = (int32_t)i,
                           .later = (int32_t)(segment->count - 1 - i)};
        }
    }
    if (stage->engram)
        dsv4_engram_request(stage->engram, stage->host_rows, rows, step->prefetch);
    stage->backend->ops.upload(stage->backend, stage->rows, stage->host_rows,
                               rows * sizeof(dsv4_row));
    return DSV4_OK;
}

static void tap_layer(const dsv4_stage *stage, size_t layer, size_t rows)
{
    const dsv4_drafter_config *drafter = &stage->config->drafter;
    const size_t hidden = stage->config->shape.hidden;
    for (size_t i = 0; rows > 0 && i < drafter->tap_count; i++)
        if (drafter->taps[i] == layer)
            stage->backend->ops.tap(stage->backend, rows, stage->work.streams,
                                    stage->work.taps + i * hidden, drafter->tap_count * hidden);
}

typedef struct {
    size_t all, deep;
} row_counts;

static size_t rows_entering(const dsv4_stage *stage, size_t layer, row_counts rows)
{
    return layer > stage->last_source ? rows.deep : rows.all;
}

static void run_layer(const dsv4_stage *stage, size_t index, row_counts counts)
{
    const dsv4_layer *layer = &stage->layers[index];
    const size_t number = stage->first_layer + index;
    const dsv4_rows rows = {stage->rows, rows_entering(stage, number, counts)};
    if (rows.count == 0)
        return;
    if (layer->config.engram_rows > 0)
        dsv4_layer_engram(layer, &stage->work, rows.count);
    if (layer->traits.taps_inputs)
        tap_layer(stage, number, counts.deep);
    dsv4_layer_forward(layer, &stage->work, rows, rows_entering(stage, number + 1, counts));
    if (!layer->traits.taps_inputs)
        tap_layer(stage, number, counts.deep);
}

static void run_span(const dsv4_span *span, row_counts rows)
{
    const dsv4_stage *stage = span->stage;
    if (stage->is_first && span->first == 0)
        dsv4_embed(&stage->embedding, &stage->work, (dsv4_rows){stage->rows, rows.all});
    for (size_t i = span->first; i < span->end; i++) {
        run_layer(stage, i, rows);
        if (stage->capturing)
            dsv4_stage_capture(stage, stage->first_layer + i);
        if (stage->watcher)
            stage->watcher(stage->watcher_context, (double)(i + 1) / (double)stage->layer_count);
    }
}

/* It is the same operations for every step of so many rows. */
static void run_deep_span(void *span, size_t rows)
{
    run_span(span, (row_counts){rows, rows});
}

static dsv4_status upload_engram_rows(dsv4_stage *stage, size_t layer, size_t rows, dsv4_error *err)
{
    if (rows == 0 || stage->config->layers[layer].engram_rows == 0)
        return DSV4_OK;
    const float *fetched;
    DSV4_TRY(dsv4_engram_collect(stage->engram, layer, &fetched, err));
    stage->backend->ops.upload(stage->backend, stage->work.engram_rows, fetched,
                               rows * stage->config->shape.engram_width * sizeof *fetched);
    return DSV4_OK;
}

static dsv4_status run_layers(dsv4_stage *stage, row_counts rows, dsv4_error *err)
{
    for (dsv4_span *span = stage->spans; span < stage->spans + stage->span_count; span++) {
        const size_t layer = stage->first_layer + span->first;
        DSV4_TRY(upload_engram_rows(stage, layer, rows_entering(stage, layer, rows), err));
        if (rows.deep == rows.all && !stage->capturing)
            stage->backend->ops.repeat(stage->backend, run_deep_span, span, rows.all);
        else
            run_span(span, rows);
    }
    return DSV4_OK;
}

void *dsv4_stage_cut(const dsv4_stage *stage)
{
    return stage->work.streams;
}

size_t dsv4_stage_input_bytes(const dsv4_stage *stage, const dsv4_step *step)
{
    return dsv4_cut_size(&stage->before, step);
}

size_t dsv4_stage_output_bytes(const dsv4_stage *stage, const dsv4_step *step)
{
    return dsv4_cut_size(&stage->after, step);
}

static void take_input(const dsv4_stage *stage, const dsv4_step *step, const void *input)
{
    if (input)
        stage->backend->ops.upload(stage->backend, dsv4_stage_cut(stage), input,
                                   dsv4_stage_input_bytes(stage, step));
    dsv4_cut_unpack(&stage->before, step, stage->rows, &stage->work);
}

static void give_output(const dsv4_stage *stage, const dsv4_step *step, void *output)
{
    dsv4_cut_pack(&stage->after, step, stage->rows, &stage->work);
    if (output)
        stage->backend->ops.download(stage->backend, output, dsv4_stage_cut(stage),
                                     dsv4_stage_output_bytes(stage, step));
}

dsv4_status dsv4_stage_run(dsv4_stage *stage, const dsv4_step *step, const void *input,
                           void *output, dsv4_error *err)
{
    DSV4_TRY(admit_rows(stage, step, err));
    dsv4_backend *backend = stage->backend;
    const row_counts rows = {dsv4_step_rows(step), dsv4_step_deep_rows(step)};
    if (rows.all == 0)
        return backend->ops.check(backend, err);

    stage->capturing = NULL;
    for (size_t s = 0; s < step->segment_count; s++)
        if (step->segments[s].captured.count > 0)
            stage->capturing = step;
    if (!stage->is_first)
        take_input(stage, step, input);
    DSV4_TRY(run_layers(stage, rows, err));
    if (stage->is_last)
        dsv4_stage_run_head(stage, step, output);
    else
        give_output(stage, step, output);
    if (stage->drafter && rows.deep > 0)
        dsv4_drafter_absorb(stage->drafter, stage->host_rows, (dsv4_rows){stage->rows, rows.deep});
    /* After the weights were read, and before anyone sees what came of them. */
    DSV4_TRY(dsv4_checkpoint_check_unchanged(stage->checkpoint, err));
    return backend->ops.check(backend, err);
}

dsv4_status dsv4_stage_draft(dsv4_stage *stage, const dsv4_draft_batch *batch, dsv4_error *err)
{
    if (!stage->drafter)
        return DSV4_FAIL(err, "this stage has no drafter");
    const dsv4_status status = dsv4_drafter_run(stage->drafter, batch, err);
    if (status != DSV4_OK) /* else the step that verifies the drafts checks */
        DSV4_TRY(dsv4_checkpoint_check_unchanged(stage->checkpoint, err));
    return status;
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
