#include "rank/engine/placement/fitting.h"

#include <stdlib.h>

#include "comm/gpu_gather.h"
#include "rank/model/cut.h"

/* For graphs, kernels that load when first used, NCCL's too, and the end of the last slab. */
static const uint64_t GPU_RESERVE_BYTES = (uint64_t)1 << 30;

dsv4_status dsv4_choose_context(const dsv4_config *config, int64_t wanted, size_t *out,
                                dsv4_error *err)
{
    *out = wanted > 0 ? (size_t)wanted : config->context;
    if (*out <= config->context)
        return DSV4_OK;
    return DSV4_REFUSE(err, "-c %zu is beyond the model's context of %zu tokens", *out,
                       config->context);
}

/* A GPU reads every expert for every chunk, so it needs large ones. But stages wait while the
 * first chunks reach them, so many stages need small ones. */
size_t dsv4_choose_chunk(int64_t wanted, bool on_gpus, size_t stages)
{
    if (wanted > 0 || !on_gpus)
        return wanted > 0 ? (size_t)wanted : DSV4_USUAL_CHUNK;
    return stages == 1 ? 4096 : stages <= 4 ? 2048 : 1024;
}

dsv4_limits dsv4_limit_steps(dsv4_limits limits, size_t rows)
{
    limits.rows = dsv4_min(limits.rows, rows);
    limits.logit_rows = dsv4_min(limits.logit_rows, rows);
    return limits;
}

size_t dsv4_cut_bytes(const dsv4_config *config, const dsv4_limits *limits)
{
    return limits->rows * dsv4_most_cut_bytes(config);
}

static uint64_t gpu_overhead(const dsv4_config *config, const dsv4_stage_options *stage,
                             dsv4_grid grid)
{
    const dsv4_backend_options options = dsv4_stage_backend_options(config, stage);
    const dsv4_shape shape = dsv4_stage_backend_shape(config);
    const size_t links = dsv4_min(grid.stages - 1, 2);
    return GPU_RESERVE_BYTES + dsv4_cuda_working_bytes(&shape, &options) +
           links * dsv4_link_bytes(dsv4_cut_bytes(config, &stage->limits)) +
           (grid.shards > 1 ? dsv4_gpu_gather_bytes() : 0);
}

static dsv4_status try_layout(const dsv4_config *config, dsv4_model_sizes *sizes,
                              const dsv4_demands *demands, dsv4_site *sites, dsv4_grid grid,
                              dsv4_layout *out, dsv4_error *err)
{
    out->lacks_room = false;
    DSV4_TRY(dsv4_measure_working_memory(config, demands->stage, sizes, err));
    const uint64_t overhead = gpu_overhead(config, &demands->stage, grid);
    for (size_t rank = 0; rank < dsv4_grid_ranks(grid); rank++)
        sites[rank].gpu_overhead = sites[rank].gpu.present ? overhead : 0;
    const dsv4_status status = dsv4_lay_out(sizes, sites, grid, demands->wishes, out, err);
    out->drafter = config->drafter;
    out->step_rows = demands->stage.limits.rows;
    return status;
}

static void drop_drafter(dsv4_config *config, dsv4_model_sizes *sizes)
{
    config->drafter = (dsv4_drafter_config){0};
    sizes->drafter = (dsv4_weight_sizes){0};
}

static dsv4_status fit_drafter(dsv4_config *config, dsv4_model_sizes *sizes,
                               const dsv4_demands *demands, dsv4_site *sites, dsv4_grid grid,
                               dsv4_layout *out, dsv4_drafter_fate *fate, dsv4_error *err)
{
    *fate = DSV4_DRAFTER_KEPT;
    const dsv4_status status = try_layout(config, sizes, demands, sites, grid, out, err);
    if (!config->drafter.kind || demands->drafter_required ||
        (status == DSV4_OK && dsv4_is_all_in_place(out, demands->wishes)))
        return status;
    *fate = status == DSV4_OK ? DSV4_DRAFTER_DISPLACES : DSV4_DRAFTER_TOO_LARGE;
    drop_drafter(config, sizes);
    return try_layout(config, sizes, demands, sites, grid, out, err);
}

enum { REFUSED, WITHOUT_CACHE, ON_HOSTS, WITHOUT_DRAFTER, ALL_IN_PLACE };

static int grade(dsv4_config config, dsv4_model_sizes sizes, dsv4_demands demands, size_t rows,
                 dsv4_site *sites, dsv4_grid grid, dsv4_layout *scratch)
{
    dsv4_drafter_fate fate;
    dsv4_error ignored;
    demands.stage.limits = dsv4_limit_steps(demands.stage.limits, rows);
    if (fit_drafter(&config, &sizes, &demands, sites, grid, scratch, &fate, &ignored) != DSV4_OK)
        return REFUSED;
    for (size_t rank = 0; rank < dsv4_grid_ranks(grid); rank++)
        if (scratch->ranks[rank].budget.lacks_cache)
            return WITHOUT_CACHE;
    if (!dsv4_is_all_in_place(scratch, demands.wishes))
        return ON_HOSTS;
    return fate == DSV4_DRAFTER_KEPT ? ALL_IN_PLACE : WITHOUT_DRAFTER;
}

static size_t fit_steps(const dsv4_config *config, const dsv4_model_sizes *sizes,
                        const dsv4_demands *demands, dsv4_site *sites, dsv4_grid grid,
                        dsv4_layout *scratch)
{
    size_t rows = demands->stage.limits.rows;
    if (!demands->chunk_is_default || rows <= DSV4_USUAL_CHUNK)
        return rows;
    for (size_t rank = 0; rank < dsv4_grid_ranks(grid); rank++)
        if (!sites[rank].gpu.present)
            return DSV4_USUAL_CHUNK;
    const int best = grade(*config, *sizes, *demands, DSV4_USUAL_CHUNK, sites, grid, scratch);
    for (; best > WITHOUT_CACHE && rows > DSV4_USUAL_CHUNK; rows /= 2)
        if (grade(*config, *sizes, *demands, rows, sites, grid, scratch) >= best)
            return rows;
    return DSV4_USUAL_CHUNK;
}

/* ---- remedies for a refusal, each of which is tried out ---- */

enum { SHORTEST_CONTEXT = 1024, SHORTEST_STEP = 64 };

typedef struct {
    const dsv4_config *config;
    const dsv4_model_sizes *sizes;
    dsv4_site *sites;
    dsv4_grid grid;
    dsv4_layout *scratch;
} trial;

static bool fits(const trial *t, dsv4_demands demands)
{
    return grade(*t->config, *t->sizes, demands, demands.stage.limits.rows, t->sites, t->grid,
                 t->scratch) != REFUSED;
}

/* Each of these lowers a limit, and returns its new value; or 0 if it can go no lower. */
static size_t halve_context(dsv4_limits *limits)
{
    if (limits->positions <= SHORTEST_CONTEXT)
        return 0;
    limits->positions = dsv4_max(limits->positions / 2, SHORTEST_CONTEXT);
    if (!limits->counts_whole_pages)
        limits->total_positions =
            dsv4_min(limits->total_positions, dsv4_most_sequences(limits) * limits->positions);
    return limits->positions;
}

static size_t halve_pool(dsv4_limits *limits)
{
    const bool can = limits->counts_whole_pages && limits->total_positions > limits->positions;
    limits->total_positions = dsv4_max(limits->total_positions / 2, limits->positions);
    return can ? limits->total_positions : 0;
}

static size_t halve_sequences(dsv4_limits *limits)
{
    const size_t half = dsv4_most_sequences(limits) / 2;
    limits->slots = limits->prefixes + half;
    if (!limits->counts_whole_pages)
        limits->total_positions = dsv4_max(limits->total_positions / 2, limits->positions);
    return half;
}

static size_t halve_step(dsv4_limits *limits)
{
    if (limits->rows <= SHORTEST_STEP)
        return 0;
    *limits = dsv4_limit_steps(*limits, dsv4_max(limits->rows / 2, SHORTEST_STEP));
    return limits->rows;
}

static void suggest_remedies(const trial *t, const dsv4_demands *demands, dsv4_error *err)
{
    static const struct {
        const char *flag;
        size_t (*halve)(dsv4_limits *);
    } LIMITS[] = {{"-c", halve_context},
                  {"--cache-tokens", halve_pool},
                  {"--parallel", halve_sequences},
                  {"-ub", halve_step}};
    dsv4_demands unforced = *demands, balanced = *demands;
    unforced.wishes.host_expert_layers = -1;
    balanced.wishes.split = NULL;
    if (fits(t, unforced))
        dsv4_error_append(err, ", or leave --n-cpu-moe out");
    if (fits(t, balanced))
        dsv4_error_append(err, ", or leave --split out");
    for (size_t i = 0; i < DSV4_COUNT(LIMITS); i++) {
        dsv4_demands lowered = *demands;
        size_t value;
        while ((value = LIMITS[i].halve(&lowered.stage.limits)) > 0) {
            lowered.wishes.sequences = dsv4_most_sequences(&lowered.stage.limits);
            if (fits(t, lowered))
                break;
        }
        if (value > 0)
            dsv4_error_append(err, ", or give %s %zu", LIMITS[i].flag, value);
    }
}

dsv4_status dsv4_fit(dsv4_config *config, dsv4_model_sizes *sizes, const dsv4_demands *demands,
                     dsv4_site *sites, dsv4_grid grid, dsv4_layout *out, dsv4_drafter_fate *fate,
                     dsv4_error *err)
{
    dsv4_demands fitted = *demands;
    fitted.stage.backend.shards = grid.shards;
    fitted.wishes.sequences = dsv4_most_sequences(&fitted.stage.limits);
    fitted.stage.limits =
        dsv4_limit_steps(fitted.stage.limits, fit_steps(config, sizes, &fitted, sites, grid, out));
    const dsv4_status status = fit_drafter(config, sizes, &fitted, sites, grid, out, fate, err);
    dsv4_layout *scratch = status != DSV4_OK && out->lacks_room ? malloc(sizeof *scratch) : NULL;
    if (scratch)
        suggest_remedies(&(trial){config, sizes, sites, grid, scratch}, &fitted, err);
    free(scratch);
    return status;
}

dsv4_status dsv4_add_drafter(dsv4_checkpoint *checkpoint, const dsv4_drafter_config *drafter,
                             dsv4_model_sizes *sizes, dsv4_error *err)
{
    checkpoint->config.drafter = *drafter;
    const dsv4_status status = dsv4_measure_drafter(checkpoint, sizes, err);
    if (status != DSV4_OK)
        drop_drafter(&checkpoint->config, sizes);
    return status;
}
