/* Where each rank's time went, from the timelines of all ranks. Pure functions. */
#ifndef DSV4_RANK_MODES_BENCH_TIME_SPLIT_H
#define DSV4_RANK_MODES_BENCH_TIME_SPLIT_H

#include "comm/grid.h"
#include "rank/engine/executor/timeline.h"

/* One timed run, as rank 0 has collected it. */
typedef struct {
    dsv4_grid grid;
    const dsv4_buffer *work, *receipts; /* [ranks] each, by those ranks' clocks */
    const double *ahead;                /* [ranks]: of rank 0's clock */
    double started, ended;
} dsv4_timed_run;

/* The rank whose work is this one's input: the stage before, or for rank 0 the last, whose results
 * it takes unless there are replicas. It is the rank itself if there is none. */
size_t dsv4_sender_of(dsv4_grid grid, size_t rank);

/* A step at one rank, in seconds since the run started. */
typedef struct {
    double started, finished;
    double sent, arrived; /* the input was on its way */
    double asked, taken;  /* the rank had nothing to do without it */
    size_t rows, bytes;   /* of the step, and of the input */
} dsv4_step_times;

size_t dsv4_run_steps(const dsv4_timed_run *run, size_t rank);
dsv4_step_times dsv4_times_of(const dsv4_timed_run *run, size_t rank, size_t step);

/* A rank's time is `transfer` while it waits for an input that is on its way, and `waiting` while
 * it neither does that nor computes. A transfer that it computes through costs it nothing. */
typedef struct {
    double compute, transfer, waiting;
} dsv4_time_split;

/* Adds the run's to sums[ranks]. */
void dsv4_add_time_splits(const dsv4_timed_run *run, dsv4_time_split *sums);

#endif
