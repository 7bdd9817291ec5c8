/* Times a probe on all ranks. Ranks on a host share its memory and perhaps its cores, so each is
 * timed both among the others and by itself. Whatever takes `comm` is collective, and returns
 * DSV4_STOPPED after a signal. A time is the median of a few. */
#ifndef DSV4_RANK_MODES_MEASURE_TURNS_H
#define DSV4_RANK_MODES_MEASURE_TURNS_H

#include "comm/comm.h"
#include "kernels/check/probes.h"

dsv4_status dsv4_time_together(dsv4_comm *comm, dsv4_probe *probe, size_t rows, double *out,
                               dsv4_error *err);

/* One rank of each host at a time. Where no two share a host, *out is just `together`. */
dsv4_status dsv4_time_alone(dsv4_comm *comm, dsv4_probe *probe, size_t rows, double together,
                            double *out, dsv4_error *err);

/* A barrier that a signal ends. */
dsv4_status dsv4_line_up(dsv4_comm *comm, dsv4_error *err);

/* Sorts the values. Of an even number it is the upper one. */
double dsv4_median(double *values, size_t count);

#endif
