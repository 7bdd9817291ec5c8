/* What a server counts, in Prometheus's text format. */
#ifndef DSV4_RANK_MODES_SERVE_METRICS_H
#define DSV4_RANK_MODES_SERVE_METRICS_H

#include "rank/modes/serve/queue.h"

enum { DSV4_BUCKETS = 16, DSV4_CLIENT_WENT = 499, DSV4_STATUS_END = 600 };

typedef struct {
    size_t counts[DSV4_BUCKETS + 1]; /* not cumulative; the last has no bound */
    double sum;
} dsv4_histogram;

/* The HTTP frontend's own. Zero-initialise it. */
typedef struct {
    size_t requests[DSV4_STATUS_END]; /* by status, but for those that only look */
    dsv4_histogram first_token, duration;
} dsv4_metrics;

void dsv4_histogram_add(dsv4_histogram *histogram, double seconds);

/* Appends to `out`. */
void dsv4_metrics_print(const dsv4_metrics *metrics, const dsv4_loop_status *loop,
                        size_t connections, dsv4_buffer *out);

#endif
