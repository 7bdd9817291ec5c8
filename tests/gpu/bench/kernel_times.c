#include "tests/gpu/bench/kernel_times.h"

#include <math.h>

#include "io/json_build.h"

static bool note(dsv4_kernel_times *times, cudaError_t result)
{
    times->fault = times->fault == cudaSuccess ? result : times->fault;
    return times->fault == cudaSuccess;
}

/* A replay does not come here, and records the events of the step that was captured. */
static void record_event(void *context, dsv4_kernel_launch launch)
{
    dsv4_kernel_times *times = context;
    const size_t i = times->next++;
    if (i >= DSV4_MOST_TIMED_LAUNCHES)
        return;
    times->intervals[i].launch = launch;
    cudaEvent_t *event = &times->intervals[i].event;
    if (i == times->count && note(times, cudaEventCreateWithFlags(event, cudaEventDefault)))
        times->count++;
    enum cudaStreamCaptureStatus capture;
    if (note(times, cudaStreamIsCapturing(times->backend->stream, &capture)))
        note(times, cudaEventRecordWithFlags(*event, times->backend->stream,
                                             capture == cudaStreamCaptureStatusActive
                                                 ? cudaEventRecordExternal
                                                 : cudaEventRecordDefault));
}

void dsv4_kernel_times_start(dsv4_kernel_times *times, dsv4_backend *backend)
{
    times->backend = backend;
    dsv4_cuda_observe(backend, record_event, times);
}

dsv4_status dsv4_kernel_times_collect(dsv4_kernel_times *times, bool counts, dsv4_error *err)
{
    if (times->next > DSV4_MOST_TIMED_LAUNCHES)
        return DSV4_REFUSE(err, "a step has over %d launches; use fewer layers or tokens",
                           DSV4_MOST_TIMED_LAUNCHES);
    times->next = 0;
    times->steps += counts;
    for (size_t i = 0; counts && i + 1 < times->count; i++) {
        float milliseconds;
        if (note(times, cudaEventElapsedTime(&milliseconds, times->intervals[i].event,
                                             times->intervals[i + 1].event)))
            times->intervals[i].seconds += 1e-3 * milliseconds;
    }
    return times->fault == cudaSuccess
               ? DSV4_OK
               : DSV4_FAIL(err, "cannot time the kernels: %s", cudaGetErrorString(times->fault));
}

static bool are_alike(dsv4_kernel_launch a, dsv4_kernel_launch b)
{
    return a.kernel && b.kernel && strcmp(a.kernel, b.kernel) == 0 && a.blocks_x == b.blocks_x &&
           a.blocks_y == b.blocks_y;
}

json_t *dsv4_kernel_times_json(const dsv4_kernel_times *times, double event_seconds)
{
    json_t *list = json_array();
    for (size_t first = 0; first < times->count; first++) {
        const dsv4_kernel_launch launch = times->intervals[first].launch;
        size_t calls = 0, earlier = 0;
        double seconds = 0;
        for (size_t i = 0; i < times->count; i++)
            if (are_alike(launch, times->intervals[i].launch)) {
                earlier += i < first;
                calls++;
                seconds += times->intervals[i].seconds / (double)times->steps - event_seconds;
            }
        if (calls > 0 && earlier == 0)
            list = dsv4_with_item(list, json_pack("{s:s, s:[i, i], s:i, s:f}", "kernel",
                                                  launch.kernel, "blocks", (int)launch.blocks_x,
                                                  (int)launch.blocks_y, "calls", (int)calls, "us",
                                                  1e6 * fmax(0, seconds) / (double)calls));
    }
    return list;
}

void dsv4_kernel_times_stop(dsv4_kernel_times *times)
{
    dsv4_cuda_observe(times->backend, NULL, NULL);
    for (size_t i = 0; i < times->count; i++)
        cudaEventDestroy(times->intervals[i].event);
    memset(times, 0, sizeof *times);
}
