/* Which grid to run on the described devices. The speeds are predictions from data sheets, good
 * for comparing grids; docs/performance.md has the formula. */
#ifndef DSV4_LAUNCHER_PLAN_ADVICE_H
#define DSV4_LAUNCHER_PLAN_ADVICE_H

#include "launcher/plan/fit.h"

/* Decoding without a drafter, in tokens per second. The grid is zero if none fits. */
typedef struct {
    dsv4_grid grid;
    double one_reply, all_replies;
} dsv4_grid_speed;

typedef struct {
    dsv4_grid_speed given, for_one_reply, for_throughput;
} dsv4_advice;

/* `given` is the outcome for the question's own grid. */
dsv4_status dsv4_advise(const dsv4_plan_question *question, const dsv4_plan_outcome *given,
                        dsv4_advice *out, dsv4_error *err);

#endif
