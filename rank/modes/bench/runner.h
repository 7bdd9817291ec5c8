/* Runs and times tests on all ranks. Only rank 0 knows the tests, and gives the other ranks one
 * control command after another. So measuring and dismissing are collective, with the others inside
 * dsv4_runner_follow. After any failure but DSV4_STOPPED, only freeing may follow. */
#ifndef DSV4_RANK_MODES_BENCH_RUNNER_H
#define DSV4_RANK_MODES_BENCH_RUNNER_H

#include "kernels/profile.h"
#include "rank/modes/bench/record.h"
#include "rank/modes/bench/trace.h"
#include "rank/modes/bench/workload.h"

/* Zero-initialise it. */
typedef struct {
    dsv4_executor *executor; /* borrowed */
    dsv4_profile profile;    /* for the executor to record in, if profiles are wanted */
    dsv4_timeline timeline;

    /* On rank 0. */
    size_t repetitions;
    bool warms_up;
    dsv4_trace *trace; /* borrowed, and optional */
    dsv4_workload work;
    double *seconds;               /* [repetitions] */
    struct dsv4_account *accounts; /* [ranks] */
    dsv4_time_split splits[DSV4_MAX_RANKS];
    dsv4_buffer all_work[DSV4_MAX_RANKS], all_receipts[DSV4_MAX_RANKS];
    double clocks_ahead[DSV4_MAX_RANKS];
} dsv4_runner;

/* For the other ranks, once `executor` is set and started. Returns when rank 0 dismisses them. */
dsv4_status dsv4_runner_follow(dsv4_runner *runner, dsv4_error *err);

/* ---- rank 0, once it has also set `repetitions`, `warms_up` and `trace` ---- */

/* Not collective. Takes what the tests need from the executor's arena. */
dsv4_status dsv4_runner_lead(dsv4_runner *runner, dsv4_error *err);

/* `out` is valid until the next test. Returns DSV4_STOPPED, without a message, after a signal. */
dsv4_status dsv4_runner_measure(dsv4_runner *runner, const dsv4_test *test, dsv4_measurement *out,
                                dsv4_error *err);
dsv4_status dsv4_runner_dismiss(dsv4_runner *runner, dsv4_error *err);

/* For every rank. */
void dsv4_runner_free(dsv4_runner *runner);

#endif
