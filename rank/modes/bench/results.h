/* All that a benchmark has found, with what it ran on, as --h5 stores it. For rank 0. */
#ifndef DSV4_RANK_MODES_BENCH_RESULTS_H
#define DSV4_RANK_MODES_BENCH_RESULTS_H

#include "rank/modes/measure/inventory.h"

typedef struct {
    const char *label;
    int count;
    char *const *args; /* the mode's flags */
    size_t planned_tests;
} dsv4_results_heading;

/* A document whose list `tests` is empty. The caller releases it. NULL means that memory ran out.
 */
json_t *dsv4_results_start(const dsv4_executor *executor, const dsv4_inventory *inventory,
                           dsv4_results_heading heading);

#endif
