#include "tests/gpu/bench/steps.h"

#include <math.h>

#include "base/log.h"
#include "base/random.h"
#include "io/json_build.h"
#include "kernels/cuda/internal.h"
#include "rank/model/stage.h"
#include "tests/gpu/bench/kernel_times.h"

/* A graph is recorded in a size's second step, and its first replay uploads it. */
enum { WARM_UPS = 3, PREFIX_SLOT = 0, STEP_SLOT = 1 };

typedef struct {
    const dsv4_step_bench *bench;
    dsv4_checkpoint checkpoint;
    dsv4_stage *stage;
    dsv4_arena arena;
    int32_t *tokens;
    float *logits;
    uint64_t seed;
    dsv4_kernel_times times;
} loaded_model;

static dsv4_status run_step(loaded_model *m, dsv4_segment segment, double *seconds, dsv4_error *err)
{
    for (size_t i = 0; i < segment.count; i++)
        m->tokens[i] = (int32_t)dsv4_random_below(&m->seed, m->checkpoint.config.shape.vocabulary);
    const double started = dsv4_now();
    DSV4_TRY(dsv4_stage_run(m->stage, &(dsv4_step){&segment, 1, m->tokens}, NULL, m->logits, err));
    DSV4_TRY(dsv4_stage_wait(m->stage, err));
    *seconds = dsv4_now() - started;
    return DSV4_OK;
}

/* The least time of a step that goes on from the prefix. */
static dsv4_status time_size(loaded_model *m, size_t rows, double *least, dsv4_error *err)
{
    const dsv4_segment segment = {.slot = STEP_SLOT,
                                  .position = (uint32_t)m->bench->depth,
                                  .count = (uint32_t)rows,
                                  .logit_rows = 1,
                                  .forks = m->bench->depth > 0,
                                  .parent = PREFIX_SLOT};
    m->seed = rows; /* the same experts with events as without */
    *least = INFINITY;
    for (int64_t i = -WARM_UPS; i < m->bench->repetitions; i++) {
        double seconds;
        DSV4_TRY(run_step(m, segment, &seconds, err));
        *least = i < 0 ? *least : fmin(*least, seconds);
        if (m->times.backend)
            DSV4_TRY(dsv4_kernel_times_collect(&m->times, i >= 0, err));
    }
    return DSV4_OK;
}

/* Events take time too. What they add to the step is taken to fall evenly on them. */
static dsv4_status add_size(loaded_model *m, size_t rows, json_t *list, dsv4_error *err)
{
    double plain, with_events;
    DSV4_TRY(time_size(m, rows, &plain, err));
    dsv4_kernel_times_start(&m->times, dsv4_stage_workspace(m->stage)->backend);
    dsv4_status status = time_size(m, rows, &with_events, err);
    if (status == DSV4_OK) {
        const double event = fmax(0, with_events - plain) / (double)m->times.count;
        json_t *step = json_pack("{s:i, s:b, s:f, s:f, s:o}", "tokens", (int)rows, "graph",
                                 rows <= DSV4_CUDA_GRAPH_ROWS, "step_us", 1e6 * plain, "event_us",
                                 1e6 * event, "kernels", dsv4_kernel_times_json(&m->times, event));
        status = json_array_append_new(list, step) == 0 ? DSV4_OK : DSV4_NO_MEMORY(err);
    }
    dsv4_kernel_times_stop(&m->times);
    return status;
}

static dsv4_status load(loaded_model *m, dsv4_error *err)
{
    DSV4_TRY(dsv4_checkpoint_open_synthetic(&m->bench->model, &m->checkpoint, err));
    const dsv4_config *config = &m->checkpoint.config;
    const size_t chunk = (size_t)m->bench->chunk, positions = (size_t)m->bench->depth + chunk;
    const dsv4_stage_options options = {
        .end_layer = config->layer_count,
        .limits = {.rows = chunk,
                   .logit_rows = 1,
                   .slots = 2,
                   .positions = positions,
                   .total_positions = 2 * (positions + dsv4_page_positions(config))},
        .cache_rounding = true,
        .backend = {.kind = DSV4_BACKEND_CUDA},
    };
    const dsv4_loader loader = {&m->checkpoint, .residency = DSV4_UPLOAD_TO_GPU, .err = err};
    DSV4_TRY(dsv4_stage_load(loader, &options, &m->stage));
    m->tokens = dsv4_arena_take(&m->arena, chunk, sizeof *m->tokens);
    m->logits = dsv4_arena_take(&m->arena, config->shape.vocabulary, sizeof *m->logits);
    return m->arena.failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

static dsv4_status time_all(loaded_model *m, json_t **out, dsv4_error *err)
{
    DSV4_TRY(load(m, err));
    const size_t chunk = (size_t)m->bench->chunk, depth = (size_t)m->bench->depth;
    for (size_t at = 0; at < depth; at += chunk) {
        const dsv4_segment part = {PREFIX_SLOT, (uint32_t)at,
                                   (uint32_t)dsv4_min(chunk, depth - at)};
        DSV4_TRY(run_step(m, part, &(double){0}, err));
    }
    *out = json_pack("{s:s, s:i, s:i, s:s, s:[]}", "model", m->bench->model.name, "layers",
                     (int)m->checkpoint.config.layer_count, "depth", (int)depth, "arithmetic",
                     dsv4_stage_backend(m->stage)->arithmetic, "steps");
    json_t *steps = json_object_get(*out, "steps");
    for (size_t rows = 1; rows < chunk; rows *= 8)
        DSV4_TRY(add_size(m, rows, steps, err));
    return add_size(m, chunk, steps, err);
}

dsv4_status dsv4_time_steps(const dsv4_step_bench *bench, json_t **out, dsv4_error *err)
{
    loaded_model *m = calloc(1, sizeof *m);
    if (!m)
        return DSV4_NO_MEMORY(err);
    m->bench = bench;
    const dsv4_status status = time_all(m, out, err);
    dsv4_stage_free(m->stage);
    dsv4_checkpoint_close(&m->checkpoint);
    dsv4_arena_free(&m->arena);
    free(m);
    return status;
}
