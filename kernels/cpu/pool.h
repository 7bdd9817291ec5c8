/* Worker threads for loops whose iterations are independent. */
#ifndef DSV4_KERNELS_CPU_POOL_H
#define DSV4_KERNELS_CPU_POOL_H

#include <stddef.h>

#include "base/error.h"

typedef struct dsv4_pool dsv4_pool;

/* `thread` is below the pool's size, and no two running tasks have the same one. */
typedef void dsv4_pool_task(const void *context, size_t index, size_t thread);

/* The thread that calls dsv4_pool_run counts as one of `threads`. The caller frees *out, which
 * is NULL on failure. */
dsv4_status dsv4_pool_create(size_t threads, dsv4_pool **out, dsv4_error *err);
void dsv4_pool_free(dsv4_pool *pool); /* NULL is allowed */

enum { DSV4_THREAD_COUNTS = 7 };
static const size_t dsv4_thread_counts[DSV4_THREAD_COUNTS] = {8, 16, 32, 48, 64, 96, 192};

/* Seconds, each added up over runs. */
typedef struct {
    double wall, work, longest;
    double least[DSV4_THREAD_COUNTS]; /* the longer of the longest task and a thread's share */
} dsv4_task_times;

/* From now on, every run adds to `times`. */
void dsv4_pool_time(dsv4_pool *pool, dsv4_task_times *times);

/* Runs tasks 0 to count - 1, each on whichever thread is free, and returns when all are done.
 * They see what the caller wrote before, and it then sees what they wrote. One thread at a time may
 * use a pool, and never from within a task. */
void dsv4_pool_run(dsv4_pool *pool, size_t count, dsv4_pool_task *task, const void *context);

#endif
