#include "rank/modes/bench/latency.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
    double seconds;
    size_t sequences;
} wait;

void dsv4_latencies_add(dsv4_latencies *all, double seconds, size_t sequences)
{
    if (sequences > 0)
        dsv4_buffer_append(&all->waits, &(wait){seconds, sequences}, sizeof(wait));
}

static int shortest_first(const void *a, const void *b)
{
    const wait *x = a, *y = b;
    return (x->seconds > y->seconds) - (x->seconds < y->seconds);
}

double dsv4_latencies_percentile(dsv4_latencies *all, size_t percent)
{
    wait *waits = (wait *)all->waits.data;
    const size_t count = all->waits.size / sizeof *waits;
    if (count == 0)
        return NAN;
    qsort(waits, count, sizeof *waits, shortest_first);
    size_t total = 0, i = 0;
    for (size_t k = 0; k < count; k++)
        total += waits[k].sequences;
    for (size_t covered = waits->sequences; 100 * covered < percent * total;)
        covered += waits[++i].sequences;
    return waits[i].seconds;
}
