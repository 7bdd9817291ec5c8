/* The predicted speed of a whole job: what `bench` would measure, with no drafter. */
#ifndef DSV4_LAUNCHER_PLAN_PREDICTION_H
#define DSV4_LAUNCHER_PLAN_PREDICTION_H

#include "launcher/plan/measured_cluster.h"
#include "rank/engine/predict/cost.h"

typedef struct {
    const dsv4_costed_model *model;
    const dsv4_measured_cluster *cluster;
    size_t prompt, depth, parallel, chunk;
} dsv4_scenario;

/* In tokens per second. */
typedef struct {
    double prompt;
    double one_sequence;   /* its logits go to rank 0 */
    double many_sequences; /* only their tokens do */
} dsv4_predicted_rates;

/* Whether every link of a job of so many ranks has a known speed. If not, it has no prediction. */
bool dsv4_links_are_known(const dsv4_measured_cluster *cluster, size_t ranks);

/* A pure function. The links must be known, and all the model's types measured. */
dsv4_predicted_rates dsv4_predict(const dsv4_scenario *scenario, const dsv4_split *split);

/* Typical steps, by which a split can be balanced. */
dsv4_step_outline dsv4_prompt_step(const dsv4_scenario *scenario);
dsv4_step_outline dsv4_batch_step(const dsv4_scenario *scenario, size_t ranks);

#endif
