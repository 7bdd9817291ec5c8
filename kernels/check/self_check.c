#include "kernels/check/self_check.h"

#include <math.h>
#include <string.h>

/* Errors are relative to the largest value of the row. Rounding and choosing are discontinuous, so
 * in those families a last-place difference can move a few values far. */
static const struct {
    double plain, tensor;
    bool may_flip;
} TOLERANCES[DSV4_TRIAL_FAMILIES] = {
    [DSV4_TRIAL_PRODUCTS] = {1e-5, 1e-4}, /* tensor cores truncate as they add */
    [DSV4_TRIAL_EMBEDDING] = {0, 0},          [DSV4_TRIAL_STREAMS] = {2e-5, 2e-5},
    [DSV4_TRIAL_ENGRAM_GATE] = {2e-5, 2e-5},  [DSV4_TRIAL_MOVES] = {0, 0},
    [DSV4_TRIAL_CACHES] = {1e-5, 1e-5, true}, [DSV4_TRIAL_SELECTION] = {0, 0, true},
    [DSV4_TRIAL_ATTENTION] = {2e-5, 0x1p-6},  [DSV4_TRIAL_EXPERTS] = {2e-5, 0x1p-5},
};

static size_t count_misses(const float *got, const float *wanted, size_t count, double tolerance)
{
    float largest = 0;
    for (size_t i = 0; i < count; i++)
        largest = fmaxf(largest, fabsf(wanted[i]));
    size_t misses = 0;
    for (size_t i = 0; i < count; i++)
        misses += !(fabsf(got[i] - wanted[i]) <= tolerance * largest);
    return misses;
}

/* Among many entries few are picked, and so only few may differ. */
static size_t allowed_flips(const float *wanted, size_t count)
{
    size_t nonzero = 0;
    for (size_t i = 0; i < count; i++)
        nonzero += wanted[i] != 0;
    return 2 + dsv4_min(count / 1000, nonzero / 100);
}

static dsv4_status compare_with_serial(dsv4_trial trial, dsv4_backend *backend, dsv4_arena *arena,
                                       dsv4_error *err)
{
    dsv4_trial_results got, wanted;
    DSV4_TRY(dsv4_trial_run(&trial, backend, 0, trial.rows, arena, &got, err));
    trial.serial = true;
    DSV4_TRY(dsv4_trial_run(&trial, backend, 0, trial.rows, arena, &wanted, err));
    const size_t count = trial.rows * got.width,
                 misses = count_misses(got.values, wanted.values, count, 0);
    return misses == 0
               ? DSV4_OK
               : DSV4_FAIL(err, "%zu of %zu values differ from those of one operation at a time",
                           misses, count);
}

static dsv4_status compare(const dsv4_trial *trial, dsv4_backend *backend, dsv4_backend *ref,
                           bool tensor_cores, size_t alone, dsv4_arena *arena, dsv4_error *err)
{
    if (trial->family == DSV4_TRIAL_SUBLAYERS)
        return compare_with_serial(*trial, backend, arena, err);
    dsv4_trial_results wanted, got, single;
    DSV4_TRY(dsv4_trial_run(trial, ref, 0, trial->rows, arena, &wanted, err));
    DSV4_TRY(dsv4_trial_run(trial, backend, 0, trial->rows, arena, &got, err));
    const size_t width = got.width, count = trial->rows * width;
    const double tolerance =
        tensor_cores ? TOLERANCES[trial->family].tensor : TOLERANCES[trial->family].plain;
    size_t misses = 0;
    for (size_t at = 0; at < count; at += width)
        misses += count_misses(got.values + at, wanted.values + at, width, tolerance);
    if (misses > (TOLERANCES[trial->family].may_flip ? allowed_flips(wanted.values, count) : 0))
        return DSV4_FAIL(err, "%zu of %zu values are wrong", misses, count);

    for (size_t r = trial->rows - alone; r < trial->rows; r++) {
        DSV4_TRY(dsv4_trial_run(trial, backend, r, r + 1, arena, &single, err));
        if (memcmp(single.values + r * width, got.values + r * width, width * sizeof(float)) != 0)
            return DSV4_FAIL(err, "row %zu has other bits alone than among %zu", r, trial->rows);
    }
    return DSV4_OK;
}

dsv4_status dsv4_examine(const dsv4_trial *trial, dsv4_backend *backend, dsv4_backend *ref,
                         bool tensor_cores, size_t alone, dsv4_error *err)
{
    dsv4_arena arena = {0};
    const dsv4_status status = compare(trial, backend, ref, tensor_cores, alone, &arena, err);
    dsv4_arena_free(&arena);
    const bool by_format = trial->family == DSV4_TRIAL_PRODUCTS;
    if (status != DSV4_OK)
        dsv4_error_prefix(err, "%s fails the check of its %s kernels for %s%s%s", backend->name,
                          tensor_cores ? "tensor-core" : "plain", dsv4_trial_names[trial->family],
                          by_format ? " in " : "",
                          by_format ? dsv4_dtypes[trial->format.type].name : "");
    return status;
}

enum { ROWS = 10, POSITION = 383, FAR_POSITION = 8999, V41_ROWS = 4, V41_POSITION = 127 };

static const dsv4_shape SHAPE = {
    .hidden = 160,
    .heads = 25,
    .head_size = 80,
    .rope_size = 16,
    .out_groups = 1,
    .window = 40,
    .index_heads = 33,
    .index_size = 64,
    .index_topk = 32,
    .experts = 3,
    .active_experts = 2,
    .expert_size = 32,
    .sinkhorn_iterations = 3,
    .norm_eps = 1e-6f,
    .mix_eps = 1e-6f,
    .route_scale = 1.5f,
    .swiglu_limit = 2,
};

/* Its indexer has few enough heads for the narrower of the two tensor-core kernels. */
static const dsv4_shape V41_SHAPE = {
    .hidden = 32,
    .heads = 2,
    .head_size = 96,
    .rope_size = 16,
    .out_groups = 1,
    .window = 20,
    .index_heads = 3,
    .index_size = 64,
    .index_topk = 16,
    .candidate_blocks = 6,
    .candidate_size = 4,
    .experts = 3,
    .active_experts = 2,
    .expert_size = 32,
    .sinkhorn_iterations = 3,
    .norm_eps = 1e-20f,
    .mix_eps = 1e-6f,
    .route_scale = 1.5f,
    .swiglu_limit = 2,
};

/* Every family but the products. */
static dsv4_status examine_families(dsv4_trial trial, dsv4_backend *backend, dsv4_backend *ref,
                                    bool tensor_cores, dsv4_error *err)
{
    trial.format = (dsv4_weight_format){DSV4_BF16};
    for (trial.family = DSV4_TRIAL_EMBEDDING; trial.family <= DSV4_TRIAL_EXPERTS; trial.family++) {
        if (!trial.v41 &&
            (trial.family == DSV4_TRIAL_ENGRAM_GATE || trial.family == DSV4_TRIAL_MOVES))
            continue;
        const bool has_caches = dsv4_trial_has_caches(&trial);
        for (int packed = 0; packed <= (has_caches && backend->precision == DSV4_PRECISION_FAST);
             packed++) {
            trial.packed = packed;
            DSV4_TRY(dsv4_examine(&trial, backend, ref, tensor_cores && (packed || !has_caches), 1,
                                  err));
        }
    }
    return DSV4_OK;
}

static dsv4_status examine_v41(dsv4_backend *backend, dsv4_backend *ref, bool tensor_cores,
                               dsv4_error *err)
{
    const dsv4_trial trial = {
        .rows = V41_ROWS, .drafting = true, .position = V41_POSITION, .ratio = 2, .v41 = true};
    DSV4_TRY(examine_families(trial, backend, ref, tensor_cores, err));
    if (!backend->stream)
        return DSV4_OK;
    /* Room for two of the three experts. */
    const dsv4_trial sublayers = {
        DSV4_TRIAL_SUBLAYERS,   2,          {DSV4_BF16}, .cache_bytes = 24 << 10,
        .packed = tensor_cores, .v41 = true};
    return dsv4_examine(&sublayers, backend, ref, tensor_cores, 0, err);
}

static dsv4_status examine_v4(dsv4_backend *backend, dsv4_backend *ref, bool tensor_cores,
                              dsv4_error *err)
{
    dsv4_trial trial = {DSV4_TRIAL_PRODUCTS,  ROWS,      .outputs = 16, .inputs = 512,
                        .position = POSITION, .ratio = 4};
    for (size_t f = 0; f < DSV4_WEIGHT_FORMATS; f++) {
        trial.format = dsv4_weight_formats[f];
        DSV4_TRY(dsv4_examine(&trial, backend, ref, tensor_cores, 1, err));
    }
    DSV4_TRY(examine_families(trial, backend, ref, tensor_cores, err));
    /* So many entries that attention's blocks take several chunks each. */
    trial = (dsv4_trial){DSV4_TRIAL_ATTENTION, 2, .position = FAR_POSITION, .ratio = 8,
                         .packed = tensor_cores};
    return dsv4_examine(&trial, backend, ref, tensor_cores, 0, err);
}

typedef dsv4_status examination(dsv4_backend *backend, dsv4_backend *ref, bool tensor_cores,
                                dsv4_error *err);

static dsv4_status check_shape(dsv4_backend_maker *make, dsv4_backend_maker *make_ref,
                               const dsv4_backend_options *options, const dsv4_shape *shape,
                               examination *examine, dsv4_error *err)
{
    const bool tensor_cores =
        options->precision == DSV4_PRECISION_FAST && !options->no_tensor_cores;
    dsv4_backend *backend = NULL, *ref = NULL;
    dsv4_status status = make(shape, options, &backend, err);
    if (status == DSV4_OK)
        status = make_ref(shape, options, &ref, err);
    if (status == DSV4_OK)
        status = examine(backend, ref, tensor_cores, err);
    dsv4_backend_free(backend);
    dsv4_backend_free(ref);
    return status;
}

dsv4_status dsv4_self_check(dsv4_backend_maker *make, dsv4_backend_maker *make_ref,
                            dsv4_backend_options options, dsv4_error *err)
{
    options.max_rows = ROWS;
    options.max_entries = POSITION + 1;
    options.prefer_wide = true;
    DSV4_TRY(check_shape(make, make_ref, &options, &SHAPE, examine_v4, err));
    return check_shape(make, make_ref, &options, &V41_SHAPE, examine_v41, err);
}
