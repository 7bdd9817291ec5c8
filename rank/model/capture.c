#include "rank/model/capture.h"

#include "base/util.h"

void dsv4_tracks_of(const dsv4_config *config, const dsv4_capture *capture, dsv4_tracks *out)
{
    const dsv4_shape *s = &config->shape;
    *out = (dsv4_tracks){.has_all_streams = capture->has_all_positions,
                         .has_all_rows = capture->has_all_positions || capture->experts};
    for (size_t l = 0; l < config->layer_count; l++) {
        if (capture->streams[l])
            out->at[out->count++] =
                (dsv4_track){l, DSV4_STREAM_TRACK, DSV4_STREAMS * s->hidden * sizeof(float)};
        if (!capture->experts)
            continue;
        out->at[out->count++] =
            (dsv4_track){l, DSV4_EXPERT_TRACK, s->active_experts * sizeof(int32_t)};
        out->at[out->count++] =
            (dsv4_track){l, DSV4_WEIGHT_TRACK, s->active_experts * sizeof(float)};
    }
}

size_t dsv4_captured_bytes(const dsv4_tracks *tracks, size_t end_layer,
                           const dsv4_segment *segments, size_t count)
{
    size_t bytes = 0;
    for (const dsv4_track *t = tracks->at; t < tracks->at + tracks->count && t->layer < end_layer;
         t++)
        for (size_t i = 0; i < count; i++)
            bytes += dsv4_track_rows(t, &segments[i]) * t->row_bytes;
    return bytes;
}

size_t dsv4_capture_capacity(const dsv4_tracks *tracks)
{
    enum { USUAL_BYTES = 64 << 20, MOST_ROWS = 4096 };
    const dsv4_segment one = {.captured.count = 1, .stream_rows = 1};
    const size_t row = dsv4_captured_bytes(tracks, DSV4_MAX_LAYERS, &one, 1);
    return dsv4_max(row, dsv4_min(USUAL_BYTES, MOST_ROWS * row));
}
