/* What a speculative round should take, going by the bytes that it reads and where they lie. */
#ifndef DSV4_RANK_ENGINE_EXECUTOR_ROUND_COSTS_H
#define DSV4_RANK_ENGINE_EXECUTOR_ROUND_COSTS_H

#include "rank/engine/placement/layout.h"

/* costs[k] is for k drafts in each of a step's `rounds`, the making of them included, in plain
 * steps. */
void dsv4_estimate_round_costs(const dsv4_model_sizes *model, const dsv4_layout *layout,
                               size_t rounds, double costs[DSV4_MAX_DRAFTS + 1]);

#endif
