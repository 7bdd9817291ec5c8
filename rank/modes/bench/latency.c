#include "rank/modes/bench/latency.h"

#include <math.h>
#include <stdlib.h>

void dsv4_latencies_add(dsv4_latencies *all, double seconds)
{
    dsv4_buffer_append(&all->waits, &seconds, sizeof seconds);
}

static int shortest_first(const void *a, const void *b)
{
    const double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

double dsv4_latencies_percentile(dsv4_latencies *all, size_t percent)
{
    double *waits = (double *)all->waits.data;
    const size_t count = all->waits.size / sizeof *waits;
    if (count == 0)
        return NAN;
    qsort(waits, count, sizeof *waits, shortest_first);
    return waits[(percent * count + 99) / 100 - 1];
}
