/* Turns tests into sequences of pseudo-random tokens for the engine. For rank 0.
 *
 * The prefix cache keeps the prefix that gives a test its depth. Every function that runs steps
 * leaves the engine idle but for a prepared test, and returns DSV4_STOPPED, without a message, if
 * the job is interrupted. The other ranks must be following meanwhile. */
#ifndef DSV4_RANK_MODES_BENCH_WORKLOAD_H
#define DSV4_RANK_MODES_BENCH_WORKLOAD_H

#include "rank/engine/executor/control.h"
#include "rank/modes/bench/latency.h"
#include "rank/modes/bench/suite.h"

typedef struct {
    dsv4_replicas replicas; /* each runs the whole test */
    dsv4_sampler scratch;
    int32_t *tokens;          /* the prefix, and then the prompt that is being made */
    size_t depth;             /* of the prefix so far */
    dsv4_sequence *sequences; /* of a test */
    size_t capacity, count, prompts_read;
    double started, *waiting_since; /* when the run began, and each sequence last had logits */

    /* Of every run until the caller empties them: from a run's start to a sequence's first logits,
     * and from those to its next. */
    dsv4_latencies first_token, next_token;
} dsv4_workload;

/* What memory must be planned for. Refuses a test that exceeds the context. */
dsv4_status dsv4_workload_limits(const dsv4_executor *executor, const dsv4_suite *suite,
                                 dsv4_limits *out, dsv4_error *err);

/* The executor has been started with those limits, and must outlive the workload, which must stay
 * where it is. The caller closes `out` whether or not this succeeds. */
dsv4_status dsv4_workload_open(dsv4_executor *executor, dsv4_workload *out, dsv4_error *err);
void dsv4_workload_close(dsv4_workload *work);

/* Extends the prefix to the test's depth, which must not be less than the last test's, and starts
 * each of the test's sequences from a copy of it. */
dsv4_status dsv4_workload_prepare(dsv4_workload *work, const dsv4_test *test, unsigned seed,
                                  dsv4_error *err);

/* Runs a test that has just been prepared. */
dsv4_status dsv4_workload_run(dsv4_workload *work, dsv4_error *err);

#endif
