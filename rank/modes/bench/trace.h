/* A timeline of all ranks in Chrome's trace event format, which Perfetto opens. For rank 0. */
#ifndef DSV4_RANK_MODES_BENCH_TRACE_H
#define DSV4_RANK_MODES_BENCH_TRACE_H

#include <stdio.h>

#include "comm/comm.h"
#include "io/store/durable.h"
#include "rank/modes/bench/time_split.h"

typedef struct {
    dsv4_draft draft;
    FILE *file; /* NULL unless it is open */
    double origin;
} dsv4_trace;

/* The caller closes `out`, zero-initialised, whether or not this succeeds. */
dsv4_status dsv4_trace_create(const char *path, const dsv4_comm *comm, dsv4_grid grid,
                              dsv4_trace *out, dsv4_error *err);

/* `name` is the test's, and needs no escaping. */
dsv4_status dsv4_trace_add(dsv4_trace *trace, const char *name, const dsv4_timed_run *run,
                           dsv4_error *err);

/* Gives the file its name. Closing without this removes it. */
dsv4_status dsv4_trace_commit(dsv4_trace *trace, dsv4_error *err);
void dsv4_trace_close(dsv4_trace *trace);

#endif
