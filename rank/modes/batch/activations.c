#include "rank/modes/batch/activations.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/number_list.h"
#include "base/util.h"

enum { PIECE_BYTES = 4 << 20 };

#define FIELD(name) offsetof(dsv4_activation_flags, name)

const dsv4_option dsv4_activation_options[] = {
    {"--h5-hidden", "LAYERS", "store the streams that leave these layers: 0,20-22 or 0-42+6 or all",
     DSV4_OPTION_TEXT, FIELD(layers)},
    {"--h5-positions", "last|all", "of each prompt, for those streams [last]", DSV4_OPTION_CHOICE,
     FIELD(has_all_positions)},
    {"--h5-experts", NULL, "store the experts of each prompt token, and their weights",
     DSV4_OPTION_SWITCH, FIELD(experts)},
    {0},
};

static dsv4_status read_flags(const dsv4_activation_flags *flags, size_t layers, dsv4_capture *out,
                              dsv4_error *err)
{
    *out = (dsv4_capture){.has_all_positions = flags->has_all_positions, .experts = flags->experts};
    if (!flags->layers)
        return flags->has_all_positions && !flags->experts
                   ? DSV4_REFUSE(err, "--h5-positions needs --h5-hidden LAYERS")
                   : DSV4_OK;
    const bool is_all = strcmp(flags->layers, "all") == 0;
    dsv4_number_list list = {0};
    if (!is_all)
        DSV4_TRY(dsv4_number_list_add(&list, "--h5-hidden", flags->layers, 0, layers - 1, err));
    for (size_t i = 0; i < (is_all ? layers : list.count); i++)
        out->streams[is_all ? i : list.at[i]] = true;
    return DSV4_OK;
}

dsv4_status dsv4_activations_open(const dsv4_activation_flags *flags, const dsv4_config *config,
                                  const char *h5, dsv4_capture *capture, dsv4_activations *out,
                                  dsv4_error *err)
{
    static const char *const GROUPS[DSV4_TRACK_KINDS] = {"hidden", "experts", "expert_weights"};
    DSV4_TRY(read_flags(flags, config->layer_count, capture, err));
    dsv4_tracks_of(config, capture, &out->tracks);
    for (size_t i = 0; i < out->tracks.count; i++) {
        const dsv4_track *track = &out->tracks.at[i];
        const bool has_streams = track->kind == DSV4_STREAM_TRACK;
        out->datasets[i] = (dsv4_track_dataset){
            .has_integers = track->kind == DSV4_EXPERT_TRACK,
            .height = has_streams ? DSV4_STREAMS : 0,
            .width = has_streams ? config->shape.hidden : config->shape.active_experts};
        snprintf(out->datasets[i].name, sizeof out->datasets[i].name, "%s/%zu", GROUPS[track->kind],
                 track->layer);
    }
    if (out->tracks.count == 0)
        return DSV4_OK;
    if (!h5)
        return DSV4_REFUSE(err, "%s needs --h5 FILE",
                           flags->layers ? "--h5-hidden" : "--h5-experts");
    return dsv4_scratch_queue_open(h5, &out->scratch, err);
}

void dsv4_activations_close(dsv4_activations *activations)
{
    dsv4_scratch_queue_close(&activations->scratch);
    dsv4_buffer_free(&activations->piece);
}

static bool has_one_row(const dsv4_tracks *tracks, size_t track)
{
    return tracks->at[track].kind == DSV4_STREAM_TRACK && !tracks->has_all_streams;
}

/* Of the tracks before `end`. */
static uint64_t bytes_of(const dsv4_tracks *tracks, size_t end, uint64_t requests, uint64_t tokens)
{
    uint64_t bytes = 0;
    for (size_t t = 0; t < end; t++)
        bytes += (has_one_row(tracks, t) ? requests : tokens) * tracks->at[t].row_bytes;
    return bytes;
}

uint64_t dsv4_activation_bytes(const dsv4_activations *activations, uint64_t requests,
                               uint64_t tokens)
{
    return bytes_of(&activations->tracks, activations->tracks.count, requests, tokens);
}

dsv4_request_tracks dsv4_activations_expect(dsv4_activations *activations, size_t length)
{
    return (dsv4_request_tracks){
        dsv4_scratch_take(&activations->scratch, dsv4_activation_bytes(activations, 1, length)),
        length};
}

dsv4_status dsv4_activations_put(const dsv4_activations *activations, dsv4_request_tracks request,
                                 size_t track, size_t end, size_t rows, const void *items,
                                 dsv4_error *err)
{
    const dsv4_tracks *tracks = &activations->tracks;
    const size_t row_bytes = tracks->at[track].row_bytes,
                 first = has_one_row(tracks, track) ? 0 : end - rows;
    return dsv4_scratch_write(&activations->scratch, request.room,
                              bytes_of(tracks, track, 1, request.length) + first * row_bytes, items,
                              rows * row_bytes, err);
}

/* Without a request, the rows are NaN. */
static dsv4_status store_track(dsv4_activations *a, const dsv4_request_tracks *request,
                               size_t track, dsv4_results_file *file, dsv4_error *err)
{
    const size_t length = request ? request->length : 0, row_bytes = a->tracks.at[track].row_bytes;
    const size_t most = dsv4_max(1, PIECE_BYTES / row_bytes) * row_bytes;
    const uint64_t end = bytes_of(&a->tracks, track + 1, 1, length);
    if (!dsv4_buffer_reserve(&a->piece, most))
        return DSV4_NO_MEMORY(err);
    float *values = (void *)a->piece.data;
    for (uint64_t at = bytes_of(&a->tracks, track, 1, length); at < end; at += most) {
        const size_t size = dsv4_min(most, end - at);
        if (request)
            DSV4_TRY(dsv4_scratch_read(&a->scratch, request->room, at, values, size, err));
        for (size_t i = 0; !request && i < size / sizeof *values; i++)
            values[i] = NAN;
        DSV4_TRY(dsv4_results_file_append_rows(file, &(dsv4_track_rows_record){track, values, size},
                                               err));
    }
    return DSV4_OK;
}

dsv4_status dsv4_activations_store(dsv4_activations *activations, dsv4_request_tracks request,
                                   bool is_answered, dsv4_results_file *file, dsv4_error *err)
{
    for (size_t t = 0; t < activations->tracks.count; t++)
        DSV4_TRY(store_track(activations, is_answered ? &request : NULL, t, file, err));
    return request.length > 0 ? dsv4_scratch_give_back(&activations->scratch, request.room, err)
                              : DSV4_OK;
}
