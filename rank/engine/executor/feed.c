#include "rank/engine/executor/feed.h"

#include "base/progress.h"
#include "rank/model/kv_cache/tail.h"

static size_t shallow_from(const dsv4_feed *feed, size_t first)
{
    return dsv4_shallow_tokens(feed->tail, first, feed->count - feed->drafts);
}

static size_t chunk_at(const dsv4_pipeline *pipeline, const dsv4_feed *feed, size_t first)
{
    const size_t shallow = shallow_from(feed, first);
    return dsv4_min(pipeline->limits.rows, shallow > 0 ? shallow : feed->count - first);
}

static dsv4_status submit_chunk(dsv4_pipeline *pipeline, const dsv4_feed *feed, size_t first,
                                dsv4_error *err)
{
    const size_t rows = chunk_at(pipeline, feed, first);
    const size_t logit_rows = feed->sink                                        ? rows
                              : first + rows == feed->count && !feed->is_silent ? 1 + feed->drafts
                                                                                : 0;
    const dsv4_segment segment = {0, (uint32_t)(feed->position + first), (uint32_t)rows,
                                  (uint32_t)logit_rows, .shallow = shallow_from(feed, first) > 0};
    const dsv4_prefetch_hint next = {feed->tokens + first + rows,
                                     chunk_at(pipeline, feed, first + rows)};
    const dsv4_scheduled_step order = {{&segment, 1, feed->tokens + first, next},
                                       feed->next_drafts};
    return dsv4_pipeline_submit(pipeline, &order, err);
}

/* Progress is what rank 0 can see: its own share of the work, and results coming back. Filling the
 * pipeline is the later ranks' share, so each of them counts as one more chunk. */
typedef struct {
    dsv4_progress progress;
    size_t sent, sending, draining;
} feed_progress;

static void watch_stage(void *context, double share)
{
    feed_progress *p = context;
    dsv4_progress_update(&p->progress, p->sent + (uint64_t)(share * (double)p->sending));
}

static dsv4_status feed_chunks(dsv4_pipeline *pipeline, const dsv4_feed *feed, feed_progress *p,
                               dsv4_error *err)
{
    for (size_t done = 0; done < feed->count;) {
        while (p->sent < feed->count && dsv4_pipeline_has_room_for_chunk(pipeline) &&
               !dsv4_comm_interrupted(pipeline->comm)) {
            p->sending = chunk_at(pipeline, feed, p->sent);
            DSV4_TRY(submit_chunk(pipeline, feed, p->sent, err));
            p->sent += p->sending;
        }
        if (dsv4_pipeline_is_empty(pipeline))
            return DSV4_STOPPED;

        const size_t rows = chunk_at(pipeline, feed, done);
        DSV4_TRY(dsv4_pipeline_collect(pipeline, err));
        if (feed->sink)
            DSV4_TRY(feed->sink(feed->context, done, rows, pipeline->answer.logits, err));
        done += rows;
        dsv4_progress_update(&p->progress, done + p->draining);
    }
    return DSV4_OK;
}

dsv4_status dsv4_feed_run(dsv4_pipeline *pipeline, const dsv4_feed *feed, dsv4_error *err)
{
    const size_t draining = (dsv4_comm_size(pipeline->comm) - 1) * chunk_at(pipeline, feed, 0);
    feed_progress p = {dsv4_progress_start("reading the prompt", feed->count + draining), 0, 0,
                       draining};
    dsv4_stage_watch(pipeline->stage, feed->count > 1 + feed->drafts ? watch_stage : NULL, &p);
    const dsv4_status status = feed_chunks(pipeline, feed, &p, err);
    dsv4_stage_watch(pipeline->stage, NULL, NULL);
    return status;
}
