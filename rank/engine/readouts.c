#include "rank/engine/readouts.h"

#include "rank/sample/rating.h"

void dsv4_take_ratings(const dsv4_flight *flight, const dsv4_step_output *output)
{
    const dsv4_logprob *next = output->ratings;
    for (const dsv4_planned_round *r = flight->readouts;
         r < flight->readouts + flight->readout_count; r++) {
        dsv4_ratings *ratings = r->sequence->ratings;
        dsv4_sample_fault *fault = &r->sequence->reply.fault;
        for (size_t row = 0; row < r->segment.rated.count; row++, next += ratings->columns) {
            if (fault->status == DSV4_SAMPLED)
                *fault = dsv4_rating_fault(next, ratings->count);
            if (fault->status == DSV4_SAMPLED)
                dsv4_ratings_add(ratings, next);
        }
    }
}

dsv4_status dsv4_take_tracks(const dsv4_flight *flight, const dsv4_tracks *tracks,
                             const dsv4_step_output *output, dsv4_error *err)
{
    const char *next = output->captured;
    for (size_t t = 0; tracks && t < tracks->count; t++)
        for (const dsv4_planned_round *r = flight->readouts;
             r < flight->readouts + flight->readout_count; r++) {
            const dsv4_segment *segment = &r->segment;
            const size_t rows = dsv4_track_rows(&tracks->at[t], segment);
            if (rows == 0)
                continue;
            const size_t end =
                (size_t)segment->position + segment->captured.first + segment->captured.count;
            DSV4_TRY(r->sequence->hooks->on_capture(r->sequence, t, end, rows, next, err));
            next += rows * tracks->at[t].row_bytes;
        }
    return DSV4_OK;
}
