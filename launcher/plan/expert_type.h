/* Whether a config's routed experts are FP4 or FP8, which nearly doubles the model. The config may
 * not say, and a converted model often keeps its source's. */
#ifndef DSV4_LAUNCHER_PLAN_EXPERT_TYPE_H
#define DSV4_LAUNCHER_PLAN_EXPERT_TYPE_H

#include "rank/model/load/checkpoint.h"

/* For a checkpoint that was opened from a config file. The size of the shards or the index beside a
 * config.json outweighs its expert_dtype. Refuses a config if neither tells, or if no type accounts
 * for that size. */
dsv4_status dsv4_settle_expert_type(dsv4_checkpoint *checkpoint, dsv4_error *err);

#endif
