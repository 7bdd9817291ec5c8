/* Prints a plan on standard output. The caller flushes. */
#ifndef DSV4_LAUNCHER_PLAN_REPORT_H
#define DSV4_LAUNCHER_PLAN_REPORT_H

#include "launcher/plan/advice.h"

void dsv4_plan_print(const dsv4_plan_question *question, const dsv4_plan_outcome *outcome,
                     const dsv4_plan_counts *counts, const dsv4_advice *advice);

/* Fails only for lack of memory, and has then printed nothing. */
dsv4_status dsv4_plan_print_json(const dsv4_plan_question *question,
                                 const dsv4_plan_outcome *outcome, const dsv4_plan_counts *counts,
                                 const dsv4_advice *advice, dsv4_error *err);

#endif
