/* Time by operation, taken by a back end that stands in front of the real one.
 *
 * Only the model's own calls pass through it, so an operation that is built on another is counted
 * once. It waits for each, so a GPU runs without graphs and the times include each launch. */
#ifndef DSV4_KERNELS_PROFILE_H
#define DSV4_KERNELS_PROFILE_H

#include "kernels/backend.h"
#include "kernels/cpu/pool.h"

enum { DSV4_PROFILE_ENTRIES = 96 };

/* The calls of one operation on one kind of operand. Sizes that do not apply are 0. */
typedef struct {
    char operation[24];
    uint32_t type;            /* a dsv4_dtype: of the first matrix, if it has inputs */
    uint32_t outputs, inputs; /* of all the products of a call together */
    uint32_t ratio;           /* of the compressed entries */
} dsv4_profile_key;

typedef struct {
    dsv4_profile_key key;
    uint64_t calls;
    double seconds;
    /* Of the call with the shortest longest task, since an interrupt lengthens any task that it
     * hits. What lies outside the threads' tasks counts as one more. */
    dsv4_task_times tasks;
} dsv4_profile_entry;

/* Plain data, so that it can be sent to other ranks. Zero it to start, or to start again. */
typedef struct dsv4_profile {
    bool recording, has_tasks;
    dsv4_task_times call; /* of the one under way, if the back end has threads */
    size_t count;
    dsv4_profile_entry entries[DSV4_PROFILE_ENTRIES]; /* the last takes all that do not fit */
} dsv4_profile;

/* Replaces *backend by one that owns it and records in `profile`, which must outlive it.
 * On failure *backend is freed, and NULL. */
dsv4_status dsv4_profile_wrap(dsv4_profile *profile, dsv4_backend **backend, dsv4_error *err);

#endif
