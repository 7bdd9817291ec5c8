/* The least time in which memory could deliver the weights that a decode test reads. */
#ifndef DSV4_RANK_MODES_BENCH_LIMIT_H
#define DSV4_RANK_MODES_BENCH_LIMIT_H

#include "rank/modes/bench/suite.h"
#include "rank/modes/measure/inventory.h"

/* For rank 0. In seconds, for one repetition. Tokens are taken to choose experts evenly, and caches
 * to cost nothing. by_rank[ranks] gets each rank's own. */
double dsv4_memory_limit(const dsv4_executor *executor, const dsv4_inventory *inventory,
                         const dsv4_test *test, double *by_rank);

#endif
