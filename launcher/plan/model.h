/* The model that `dsv4 plan` is asked about, measured from its headers or its config alone. */
#ifndef DSV4_LAUNCHER_PLAN_MODEL_H
#define DSV4_LAUNCHER_PLAN_MODEL_H

#include "rank/model/layers/weights.h"

typedef struct {
    dsv4_checkpoint checkpoint; /* its config has the drafter on offer */
    dsv4_model_sizes sizes;
    bool drafter_required;
} dsv4_plan_model;

/* `path` is what -m gave, or NULL. The caller closes the checkpoint of `out`, zero-initialised,
 * whether or not this succeeds. */
dsv4_status dsv4_plan_model_open(const char *path, const dsv4_synthetic *synthetic,
                                 dsv4_plan_model *out, dsv4_error *err);

/* Offers the drafter in `path`, or with NULL the model's own. Naming a path or a `kind` makes it
 * required; otherwise a damaged one costs only a warning, as in a job. */
dsv4_status dsv4_plan_model_add_drafter(dsv4_plan_model *model, const char *path,
                                        dsv4_drafter_kind kind, dsv4_error *err);

#endif
