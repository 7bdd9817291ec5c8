/* A batch's hidden states and experts, on their way from the engine to the HDF5 file. They come in
 * the order of the steps, and wait on the disk until their request is stored. */
#ifndef DSV4_RANK_MODES_BATCH_ACTIVATIONS_H
#define DSV4_RANK_MODES_BATCH_ACTIVATIONS_H

#include "base/buffer.h"
#include "base/options.h"
#include "io/store/results_file.h"
#include "io/store/scratch_queue.h"
#include "rank/model/capture.h"

typedef struct {
    const char *layers;
    int has_all_positions;
    bool experts;
} dsv4_activation_flags;

extern const dsv4_option dsv4_activation_options[];

/* Zero-initialised, it has no tracks. */
typedef struct {
    dsv4_tracks tracks;
    dsv4_track_dataset datasets[DSV4_TRACK_KINDS * DSV4_MAX_LAYERS];
    dsv4_scratch_queue scratch;
    dsv4_buffer piece;
} dsv4_activations;

/* One request's. Zero-initialised, it has none. */
typedef struct {
    dsv4_scratch_room room;
    size_t length; /* of its prompt */
} dsv4_request_tracks;

/* `h5` is the path, which is borrowed, or NULL. The caller closes `out` whether or not this
 * succeeds. */
dsv4_status dsv4_activations_open(const dsv4_activation_flags *flags, const dsv4_config *config,
                                  const char *h5, dsv4_capture *capture, dsv4_activations *out,
                                  dsv4_error *err);
void dsv4_activations_close(dsv4_activations *activations);

/* Of so many requests, whose prompts have so many tokens together. */
uint64_t dsv4_activation_bytes(const dsv4_activations *activations, uint64_t requests,
                               uint64_t tokens);

/* In the order of the input. */
dsv4_request_tracks dsv4_activations_expect(dsv4_activations *activations, size_t length);

/* As a sequence's on_capture. */
dsv4_status dsv4_activations_put(const dsv4_activations *activations, dsv4_request_tracks request,
                                 size_t track, size_t end, size_t rows, const void *items,
                                 dsv4_error *err);

/* In the order of the input, for every request. One that is not answered gets no rows, or where
 * each request has one, a row of NaN. */
dsv4_status dsv4_activations_store(dsv4_activations *activations, dsv4_request_tracks request,
                                   bool is_answered, dsv4_results_file *file, dsv4_error *err);

#endif
