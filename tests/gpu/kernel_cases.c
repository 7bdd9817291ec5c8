#include "tests/gpu/kernel_cases.h"

#include <stdio.h>

#include "kernels/check/self_check.h"
#include "kernels/cuda/cuda.h"
#include "kernels/ref/ref.h"

static size_t passed, failed;

void record(dsv4_status status, const char *what, const dsv4_error *err)
{
    passed += status == DSV4_OK;
    failed += status != DSV4_OK;
    if (status != DSV4_OK)
        printf("FAILED %s: %s\n", what, err->message);
}

void examine_in(dsv4_precision precision, const dsv4_shape *shape, dsv4_trial trial, size_t alone)
{
    const dsv4_backend_options options = {.precision = precision,
                                          .max_rows = trial.rows,
                                          .max_entries = trial.position / (trial.v41 ? 1 : 4) + 1,
                                          .prefer_wide = true};
    dsv4_backend *cuda = NULL, *ref = NULL;
    dsv4_error err, what;
    dsv4_status status = dsv4_cuda_create(shape, &options, &cuda, &err);
    if (status == DSV4_OK)
        status = dsv4_ref_create(shape, &options, &ref, &err);
    if (status == DSV4_OK)
        status = dsv4_examine(&trial, cuda, ref, precision == DSV4_PRECISION_FAST, alone, &err);
    dsv4_backend_free(cuda);
    dsv4_backend_free(ref);

    dsv4_error_set(
        &what, "%s, hidden %zu, %zu rows, %s %zu x %zu, position %zu, ratio %zu, packed %d",
        trial.v41 ? "V4.1" : "V4", shape->hidden, trial.rows, dsv4_dtypes[trial.format.type].name,
        trial.outputs, trial.inputs, trial.position, trial.ratio, trial.packed);
    record(status, what.message, &err);
}

void examine(const dsv4_shape *shape, dsv4_trial trial)
{
    const bool caches = dsv4_trial_has_caches(&trial);
    for (int variant = 0; variant < 2 + caches; variant++) {
        trial.packed = variant < 2;
        examine_in(variant ? DSV4_PRECISION_F32 : DSV4_PRECISION_FAST, shape, trial,
                   dsv4_min(trial.rows - 1, 2));
    }
}

bool summarise(const char *device)
{
    printf("%zu passed and %zu failed on %s\n", passed, failed, device);
    return passed > 0 && failed == 0;
}
