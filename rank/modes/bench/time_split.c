#include "rank/modes/bench/time_split.h"

#include <math.h>

size_t dsv4_sender_of(dsv4_grid grid, size_t rank)
{
    if (dsv4_place_of(grid, rank).stage > 0)
        return rank - grid.shards;
    return rank == 0 && grid.replicas == 1 ? (grid.stages - 1) * grid.shards : rank;
}

size_t dsv4_run_steps(const dsv4_timed_run *run, size_t rank)
{
    return run->work[rank].size / sizeof(dsv4_work);
}

/* Clocks agree only so well, and nothing may seem to lie outside the run. */
static double in_run(const dsv4_timed_run *run, size_t rank, double time)
{
    return fmin(fmax(time - run->ahead[rank], run->started), run->ended) - run->started;
}

dsv4_step_times dsv4_times_of(const dsv4_timed_run *run, size_t rank, size_t step)
{
    const dsv4_work *work = (const dsv4_work *)run->work[rank].data + step;
    dsv4_step_times t = {in_run(run, rank, work->started), in_run(run, rank, work->finished),
                         .rows = work->rows};
    const size_t sender = dsv4_sender_of(run->grid, rank);
    if (sender == rank)
        return t;
    const dsv4_work *source = (const dsv4_work *)run->work[sender].data + step;
    const dsv4_receipt *receipt = (const dsv4_receipt *)run->receipts[rank].data + step;
    t.asked = in_run(run, rank, receipt->asked);
    t.taken = in_run(run, rank, receipt->taken);
    t.arrived = in_run(run, rank, receipt->arrived);
    t.sent = in_run(run, sender, source->finished);
    if (step > 0) /* it queued behind the one before */
        t.sent = fmax(t.sent, in_run(run, rank, receipt[-1].arrived));
    t.sent = fmin(t.sent, t.arrived);
    t.bytes = source->bytes;
    return t;
}

void dsv4_add_time_splits(const dsv4_timed_run *run, dsv4_time_split *sums)
{
    for (size_t rank = 0; rank < dsv4_grid_ranks(run->grid); rank++) {
        double compute = 0, transfer = 0;
        for (size_t step = 0; step < dsv4_run_steps(run, rank); step++) {
            const dsv4_step_times t = dsv4_times_of(run, rank, step);
            compute += t.finished - t.started;
            transfer += fmax(0, t.arrived - fmax(t.sent, t.asked));
        }
        sums[rank].compute += compute;
        sums[rank].transfer += transfer;
        sums[rank].waiting += fmax(0, run->ended - run->started - compute - transfer);
    }
}
