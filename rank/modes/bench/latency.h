/* How long sequences waited for their tokens. */
#ifndef DSV4_RANK_MODES_BENCH_LATENCY_H
#define DSV4_RANK_MODES_BENCH_LATENCY_H

#include "base/buffer.h"

/* Zero-initialise it. Its owner frees `waits`, where a lack of memory is left. */
typedef struct {
    dsv4_buffer waits;
} dsv4_latencies;

void dsv4_latencies_add(dsv4_latencies *all, double seconds);

/* The shortest wait that `percent` of all do not exceed; NAN if there are none. It sorts them. */
double dsv4_latencies_percentile(dsv4_latencies *all, size_t percent);

#endif
