/* What a job would make of the described GPUs, and of other numbers of them. Outcomes are plain
 * data, and of no use after a failure. */
#ifndef DSV4_LAUNCHER_PLAN_FIT_H
#define DSV4_LAUNCHER_PLAN_FIT_H

#include "launcher/plan/cluster.h"
#include "launcher/plan/model.h"
#include "rank/engine/placement/fitting.h"
#include "rank/engine/placement/flags.h"
#include "rank/engine/scheduler/capacity.h"

typedef struct {
    dsv4_plan_model model;
    dsv4_cluster cluster;
    dsv4_executor_flags flags;
    dsv4_capacity_flags capacity;
    const char *mode;
    bool single, serves; /* it is `generate`; it is `serve` */
} dsv4_plan_question;

typedef struct {
    dsv4_limits limits;
    size_t chunk;           /* -ub, or what the job would choose */
    dsv4_model_sizes sizes; /* of a shard */
    dsv4_layout layout;
    dsv4_drafter_fate fate;
    uint64_t layer_caches; /* which no split, and no greater number of ranks, makes smaller */
    dsv4_error refusal;    /* the job's own, if the layout lacks room */
} dsv4_plan_outcome;

/* The fewest GPUs, whatever --split says; 0 if no number will do. */
typedef struct {
    size_t to_fit, without_host_experts, with_drafter;
    uint64_t host_bytes_to_fit; /* of all hosts together */
} dsv4_plan_counts;

/* For the GPUs as given. A lack of room is an outcome, not a failure. */
dsv4_status dsv4_plan_fit(const dsv4_plan_question *question, dsv4_plan_outcome *out,
                          dsv4_error *err);

/* Likewise for another grid on the first of them, whatever --split says. */
dsv4_status dsv4_plan_fit_grid(const dsv4_plan_question *question, dsv4_grid grid,
                               dsv4_plan_outcome *out, dsv4_error *err);

/* That the GPUs' experts take on all hosts together. */
/* The first rank whose card gives other bits than that of its stage's first rank; or 0. */
size_t dsv4_plan_unlike_rank(const dsv4_plan_question *q, dsv4_grid grid);

uint64_t dsv4_pinned_bytes(const dsv4_layout *layout);

/* Likewise for other sites, whose GPU overhead it fills in. */
dsv4_status dsv4_plan_fit_on(const dsv4_plan_question *question, dsv4_site *sites, dsv4_grid grid,
                             dsv4_layout_wishes wishes, dsv4_plan_outcome *out, dsv4_error *err);

/* Tries 1, 2, 3... stages on devices like the given ones, up to one for each layer. */
dsv4_status dsv4_plan_count(const dsv4_plan_question *question, dsv4_grid grid,
                            dsv4_plan_counts *out, dsv4_error *err);

#endif
