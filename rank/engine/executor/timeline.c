#include "rank/engine/executor/timeline.h"

#include <math.h>

#include "base/util.h"

void dsv4_timeline_clear(dsv4_timeline *timeline)
{
    timeline->work.size = timeline->receipts.size = timeline->gpu_ends.size = 0;
}

void dsv4_timeline_settle(dsv4_timeline *timeline)
{
    dsv4_work *work = (dsv4_work *)timeline->work.data;
    dsv4_receipt *receipts = (dsv4_receipt *)timeline->receipts.data;
    const double *ends = (const double *)timeline->gpu_ends.data;
    const size_t steps =
        dsv4_min(timeline->work.size / sizeof *work, timeline->gpu_ends.size / sizeof *ends);
    timeline->work.failed |= timeline->gpu_ends.failed;

    for (size_t r = 0, queued = 0; r < timeline->receipts.size / sizeof *receipts; r++) {
        dsv4_receipt *receipt = &receipts[r];
        while (queued < steps && work[queued].finished <= receipt->asked)
            queued++;
        if (queued > 0)
            receipt->asked = fmin(fmax(receipt->asked, ends[queued - 1]), receipt->taken);
    }
    for (size_t i = 0; i < steps; i++) {
        work[i].started = i > 0 ? fmax(work[i].started, ends[i - 1]) : work[i].started;
        work[i].finished = ends[i];
    }
}

void dsv4_timeline_free(dsv4_timeline *timeline)
{
    dsv4_buffer_free(&timeline->work);
    dsv4_buffer_free(&timeline->receipts);
    dsv4_buffer_free(&timeline->gpu_ends);
}
