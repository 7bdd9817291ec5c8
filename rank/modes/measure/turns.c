#include "rank/modes/measure/turns.h"

#include <math.h>
#include <string.h>

enum { TIMINGS = 3 };

static int rising(const void *a, const void *b)
{
    const double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

double dsv4_median(double *values, size_t count)
{
    qsort(values, count, sizeof *values, rising);
    return values[count / 2];
}

dsv4_status dsv4_line_up(dsv4_comm *comm, dsv4_error *err)
{
    DSV4_TRY(dsv4_comm_barrier(comm, err));
    if (!dsv4_comm_interrupted(comm))
        return DSV4_OK;
    dsv4_error_set(err, "stopped by a signal while measuring the ranks");
    return DSV4_STOPPED;
}

dsv4_status dsv4_time_together(dsv4_comm *comm, dsv4_probe *probe, size_t rows, double *out,
                               dsv4_error *err)
{
    double seconds[TIMINGS];
    for (size_t i = 0; i < TIMINGS; i++) {
        DSV4_TRY(dsv4_line_up(comm, err));
        DSV4_TRY(dsv4_probe_time(probe, rows, &seconds[i], err));
    }
    *out = dsv4_median(seconds, TIMINGS);
    return DSV4_OK;
}

static size_t turn_of(const dsv4_comm *comm, size_t rank)
{
    size_t turn = 0;
    for (size_t other = 0; other < rank; other++)
        turn += strcmp(dsv4_comm_host(comm, other), dsv4_comm_host(comm, rank)) == 0;
    return turn;
}

dsv4_status dsv4_time_alone(dsv4_comm *comm, dsv4_probe *probe, size_t rows, double together,
                            double *out, dsv4_error *err)
{
    size_t last_turn = 0;
    for (size_t rank = 0; rank < dsv4_comm_size(comm); rank++)
        last_turn = dsv4_max(last_turn, turn_of(comm, rank));
    *out = together;
    for (size_t turn = 0; last_turn > 0 && turn <= last_turn; turn++) {
        DSV4_TRY(dsv4_line_up(comm, err));
        if (turn != turn_of(comm, dsv4_comm_rank(comm)))
            continue;
        double seconds[TIMINGS];
        for (size_t i = 0; i < TIMINGS; i++)
            DSV4_TRY(dsv4_probe_time(probe, rows, &seconds[i], err));
        *out = fmin(together, dsv4_median(seconds, TIMINGS)); /* more is only noise */
    }
    return dsv4_line_up(comm, err);
}
