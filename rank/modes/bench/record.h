/* A test's result as a JSON object with llama-bench's keys, in its order, and ours among them. */
#ifndef DSV4_RANK_MODES_BENCH_RECORD_H
#define DSV4_RANK_MODES_BENCH_RECORD_H

#include <time.h>

#include "rank/modes/bench/suite.h"
#include "rank/modes/bench/time_split.h"
#include "rank/modes/measure/inventory.h"

/* Plain data, so that it can be sent to other ranks. */
typedef struct {
    double cache_bytes_per_token;
    uint64_t peak_bytes;
} dsv4_footprint;

/* This rank's, so far. */
dsv4_footprint dsv4_footprint_of(const dsv4_executor *executor);

typedef struct {
    time_t started;
    const double *seconds; /* [repetitions] */
    size_t repetitions;
    dsv4_footprint footprint;             /* of all ranks together */
    const dsv4_time_split *splits;        /* [ranks], summed over the repetitions */
    double first_token[2], next_token[2]; /* the median and the 99th percentile, or NAN */
} dsv4_measurement;

/* For rank 0. The caller releases it. NULL means that memory ran out. */
json_t *dsv4_record_make(const dsv4_executor *executor, const dsv4_inventory *inventory,
                         const dsv4_test *test, const dsv4_measurement *measured);

#endif
