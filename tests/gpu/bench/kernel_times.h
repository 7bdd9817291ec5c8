/* Each kernel's time within a step, from events that are replayed with its graphs. The host waits
 * only when the step has ended. */
#ifndef DSV4_TESTS_GPU_BENCH_KERNEL_TIMES_H
#define DSV4_TESTS_GPU_BENCH_KERNEL_TIMES_H

#include <cuda_runtime_api.h>
#include <jansson.h>

#include "kernels/cuda/cuda.h"

enum { DSV4_MOST_TIMED_LAUNCHES = 1 << 14 };

/* Zero-initialise it. An interval runs from a launch's event to the next. */
typedef struct {
    dsv4_backend *backend;
    cudaError_t fault;
    size_t next, count, steps;
    struct {
        dsv4_kernel_launch launch;
        cudaEvent_t event;
        double seconds;
    } intervals[DSV4_MOST_TIMED_LAUNCHES];
} dsv4_kernel_times;

/* The steps that follow must all be of one size. */
void dsv4_kernel_times_start(dsv4_kernel_times *times, dsv4_backend *backend);

/* After each step has been waited for. */
dsv4_status dsv4_kernel_times_collect(dsv4_kernel_times *times, bool counts, dsv4_error *err);

/* For each kernel and grid, in order of launch: its calls in a step, and their mean microseconds
 * less `event_seconds`. The caller releases it. */
json_t *dsv4_kernel_times_json(const dsv4_kernel_times *times, double event_seconds);

void dsv4_kernel_times_stop(dsv4_kernel_times *times);

#endif
