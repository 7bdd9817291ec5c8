/* Predictions for several numbers of ranks, from a check's measurements. */
#ifndef DSV4_LAUNCHER_PLAN_SPEED_H
#define DSV4_LAUNCHER_PLAN_SPEED_H

#include "launcher/plan/fit.h"
#include "launcher/plan/prediction.h"

/* Zero-initialised, it holds the defaults. */
typedef struct {
    const char *check, *ranks;
    int64_t prompt, depth;
    double network; /* Gbit/s */
} dsv4_speed_flags;

extern const dsv4_option dsv4_speed_options[];

typedef enum {
    DSV4_PREDICTED,
    DSV4_TOO_LITTLE_MEMORY, /* also if weights would lie on a GPU's host, or on a disk */
    DSV4_NETWORK_UNKNOWN,
} dsv4_speed_outcome;

typedef struct {
    dsv4_split split;
    dsv4_predicted_rates speed;
} dsv4_split_speed;

typedef struct {
    size_t ranks, nodes, parallel;
    dsv4_speed_outcome outcome;
    dsv4_split_speed usual;  /* at the split that a job would have */
    dsv4_split_speed better; /* its split has 0 stages if there is none worth having */
} dsv4_speed_row;

typedef struct {
    const dsv4_plan_question *question;
    const dsv4_speed_flags *flags;
    dsv4_measured_cluster cluster;
    dsv4_costed_model *model;
    dsv4_scenario scenario;
    dsv4_speed_row *rows;
    size_t row_count, predicted;
} dsv4_speed_plan;

/* Borrows both. The caller frees `out`, zero-initialised, whether or not this succeeds. */
dsv4_status dsv4_speed_plan_make(const dsv4_plan_question *question, const dsv4_speed_flags *flags,
                                 dsv4_speed_plan *out, dsv4_error *err);
void dsv4_speed_plan_free(dsv4_speed_plan *plan);

#endif
