#include "rank/job/feed.h"

#include "base/log.h"

static size_t chunk_at(const dsv4_pipeline *pipeline, const dsv4_feed *feed, size_t first)
{
    return dsv4_min(pipeline->limits.rows, feed->count - first);
}

static dsv4_status submit_chunk(dsv4_pipeline *pipeline, const dsv4_feed *feed, size_t first,
                                dsv4_error *err)
{
    const size_t rows = chunk_at(pipeline, feed, first);
    const size_t logit_rows = feed->sink ? rows : first + rows == feed->count;
    const dsv4_segment segment = {0, (uint32_t)(feed->position + first), (uint32_t)rows,
                                  (uint32_t)logit_rows};
    return dsv4_pipeline_submit(pipeline, &(dsv4_step){&segment, 1, feed->tokens + first}, err);
}

dsv4_status dsv4_feed_run(dsv4_pipeline *pipeline, const dsv4_feed *feed, dsv4_prediction *last,
                          dsv4_error *err)
{
    dsv4_progress progress = dsv4_progress_start("reading the prompt", feed->count);
    for (size_t sent = 0, done = 0; done < feed->count;) {
        while (sent < feed->count && dsv4_pipeline_has_room(pipeline) &&
               !dsv4_comm_interrupted(pipeline->comm)) {
            DSV4_TRY(submit_chunk(pipeline, feed, sent, err));
            sent += chunk_at(pipeline, feed, sent);
        }
        if (dsv4_pipeline_is_empty(pipeline))
            return DSV4_STOPPED;

        const size_t rows = chunk_at(pipeline, feed, done);
        DSV4_TRY(dsv4_pipeline_collect(pipeline, last, err));
        if (feed->sink)
            DSV4_TRY(feed->sink(feed->context, done, rows, last->logits, err));
        done += rows;
        dsv4_progress_update(&progress, done);
    }
    return DSV4_OK;
}
