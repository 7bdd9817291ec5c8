/* When a rank did what. Times are those of dsv4_now. */
#ifndef DSV4_RANK_ENGINE_EXECUTOR_TIMELINE_H
#define DSV4_RANK_ENGINE_EXECUTOR_TIMELINE_H

#include "base/buffer.h"

/* A step on this rank's stage. At `finished` its `bytes` leave for the next rank. */
typedef struct {
    double started, finished;
    size_t rows, bytes;
} dsv4_work;

/* A message from the rank before, which for rank 0 is the last. The rank did nothing else between
 * `asked` and `taken`. */
typedef struct {
    double asked, arrived, taken;
} dsv4_receipt;

/* Zero-initialise it. Running out of memory shows in the buffers.
 * A rank's k-th receipt is of what the k-th work of the rank before it made. */
typedef struct {
    dsv4_buffer work, receipts;
    dsv4_buffer gpu_ends; /* a time for each work, which the GPU's thread appends */
} dsv4_timeline;

void dsv4_timeline_clear(dsv4_timeline *timeline); /* the GPU must be idle */

/* A GPU works on after its host has queued a step. Once it is idle, this moves the times that the
 * host noted to when the rank was really busy. */
void dsv4_timeline_settle(dsv4_timeline *timeline);

/* The GPU must be idle, or gone. */
void dsv4_timeline_free(dsv4_timeline *timeline);

#endif
