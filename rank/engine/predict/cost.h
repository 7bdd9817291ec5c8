/* The predicted time of a step in one layer. docs/performance.md has the formula. */
#ifndef DSV4_RANK_ENGINE_PREDICT_COST_H
#define DSV4_RANK_ENGINE_PREDICT_COST_H

#include "rank/engine/predict/speeds.h"
#include "rank/model/layers/weights.h"

typedef struct {
    dsv4_config config; /* without a drafter */
    size_t context;     /* the job's; at first the model's */
    dsv4_census census[DSV4_MAX_LAYERS + 1];
} dsv4_costed_model;

/* `out` is plain data, and outlives the checkpoint. */
void dsv4_cost_model(const dsv4_checkpoint *checkpoint, dsv4_costed_model *out);

/* A type of the model's weights that has no curve, or DSV4_DTYPE_COUNT. Nothing else here may be
 * called unless there is none. */
dsv4_dtype dsv4_unmeasured_type(const dsv4_costed_model *model, const dsv4_speeds *speeds);

typedef struct {
    size_t rows, logit_rows;
    size_t position; /* of a middling row */
    bool shallow;    /* see tail.h */
    bool alone;      /* no other step is in flight */
} dsv4_step_outline;

/* The layer after the last is the head. */
double dsv4_layer_seconds(const dsv4_costed_model *model, const dsv4_speeds *speeds, size_t layer,
                          dsv4_step_outline step);

/* What crosses the cut before `layer`. */
size_t dsv4_crossing_bytes(const dsv4_costed_model *model, size_t layer, dsv4_step_outline step);

#endif
