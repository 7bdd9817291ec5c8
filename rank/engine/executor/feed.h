/* Feeds a run of one sequence's tokens through the pipeline, in chunks that keep all ranks busy.
 * For rank 0. */
#ifndef DSV4_RANK_ENGINE_EXECUTOR_FEED_H
#define DSV4_RANK_ENGINE_EXECUTOR_FEED_H

#include "rank/engine/executor/pipeline.h"

/* Receives each chunk's logits in order. `first_row` counts from the start of the run. They are
 * valid until it returns. */
typedef dsv4_status dsv4_logits_sink(void *context, size_t first_row, size_t rows,
                                     const float *logits, dsv4_error *err);

typedef struct {
    const int32_t *tokens;
    size_t count, position;
    dsv4_logits_sink *sink; /* NULL: only the drafts and the row before them need logits */
    void *context;
    size_t drafts;      /* the last tokens that are guesses; with any, all must fit in one step */
    size_t next_drafts; /* for the model's drafter to make afterwards */
    size_t tail;        /* the exact tail, or 0. With a sink it must be 0 */
    bool is_silent;     /* no row needs logits */
} dsv4_feed;

/* Leaves the last chunk's answer in the pipeline. Returns DSV4_STOPPED, with the pipeline empty, if
 * the job is interrupted first. Any other failure may leave steps in flight. */
dsv4_status dsv4_feed_run(dsv4_pipeline *pipeline, const dsv4_feed *feed, dsv4_error *err);

#endif
