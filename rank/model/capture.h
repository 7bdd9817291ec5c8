/* The activations of prompts that a job takes out of the model.
 *
 * A *track* is one layer's streams, experts or weights of those, with an item for each row. What is
 * captured of a step is its tracks one after another, by rising layer. */
#ifndef DSV4_RANK_MODEL_CAPTURE_H
#define DSV4_RANK_MODEL_CAPTURE_H

#include "rank/model/config.h"
#include "rank/model/step.h"

/* Plain data. Zero-initialised, it captures nothing. */
typedef struct {
    bool streams[DSV4_MAX_LAYERS]; /* that leave each layer */
    bool has_all_positions;        /* for those; or else only a prompt's last */
    bool experts;                  /* of every layer and position */
} dsv4_capture;

typedef enum {
    DSV4_STREAM_TRACK,
    DSV4_EXPERT_TRACK,
    DSV4_WEIGHT_TRACK,
    DSV4_TRACK_KINDS
} dsv4_track_kind;

typedef struct {
    size_t layer;
    dsv4_track_kind kind;
    size_t row_bytes;
} dsv4_track;

typedef struct {
    size_t count;
    dsv4_track at[DSV4_TRACK_KINDS * DSV4_MAX_LAYERS];
    bool has_all_streams; /* or only those of a prompt's last position */
    bool has_all_rows;    /* in some track */
} dsv4_tracks;

void dsv4_tracks_of(const dsv4_config *config, const dsv4_capture *capture, dsv4_tracks *out);

/* The rows that a track has of a segment. */
static inline size_t dsv4_track_rows(const dsv4_track *track, const dsv4_segment *segment)
{
    return track->kind == DSV4_STREAM_TRACK ? segment->stream_rows : segment->captured.count;
}

/* Of the layers before `end_layer`. */
size_t dsv4_captured_bytes(const dsv4_tracks *tracks, size_t end_layer,
                           const dsv4_segment *segments, size_t count);

/* What the segments of one step may come to together. One row always fits. */
size_t dsv4_capture_capacity(const dsv4_tracks *tracks);

#endif
