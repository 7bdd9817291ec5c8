/* Turns tests into steps of pseudo-random tokens. For rank 0.
 *
 * One slot keeps the prefix that gives a test its depth, and the test's sequences are forks of it.
 * Every function that runs steps leaves the pipeline empty, and returns DSV4_STOPPED, without a
 * message, if the job is interrupted. The other ranks must be following the pipeline meanwhile. */
#ifndef DSV4_RANK_MODES_BENCH_WORKLOAD_H
#define DSV4_RANK_MODES_BENCH_WORKLOAD_H

#include "rank/engine/executor/executor.h"
#include "rank/modes/bench/latency.h"
#include "rank/modes/bench/suite.h"

typedef struct {
    dsv4_pipeline *pipeline;
    size_t tail;
    size_t depth;             /* of the prefix so far */
    unsigned short random[3]; /* nrand48's state */
    dsv4_segment *segments;   /* of the step being made */
    int32_t *tokens;
    struct dsv4_awaited *awaited; /* a ring, by step number */
    double started, *last_token;  /* when the run began, and each group last had logits */

    /* Of every run until the caller empties them: from a run's start to a sequence's first logits,
     * and from those to its next. */
    dsv4_latencies first_token, next_token;
} dsv4_workload;

/* What memory must be planned for. Refuses a test that exceeds the context. */
dsv4_status dsv4_workload_limits(const dsv4_executor *executor, const dsv4_suite *suite,
                                 dsv4_limits *out, dsv4_error *err);

/* The executor has been started with those limits, and must outlive the workload. The caller
 * closes `out` whether or not this succeeds. */
dsv4_status dsv4_workload_open(dsv4_executor *executor, dsv4_workload *out, dsv4_error *err);
void dsv4_workload_close(dsv4_workload *work);

/* Extends the prefix to the test's depth, which must not be less than the last test's, and makes
 * each of the test's sequences a copy of it. */
dsv4_status dsv4_workload_prepare(dsv4_workload *work, const dsv4_test *test, dsv4_error *err);

/* Runs a test that has just been prepared, until its last logits are on this rank. */
dsv4_status dsv4_workload_run(dsv4_workload *work, const dsv4_test *test, unsigned seed,
                              dsv4_error *err);

#endif
