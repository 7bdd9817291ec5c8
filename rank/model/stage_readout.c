#include "rank/model/stage_internal.h"

void dsv4_stage_read_out(dsv4_stage *stage, dsv4_readout readout)
{
    stage->readout = readout;
}

/* ---- activations ---- */

/* Returns the end of what it has written. */
static char *download_track(const dsv4_stage *stage, const dsv4_track *track, char *to)
{
    const void *const sources[DSV4_TRACK_KINDS] = {stage->work.streams, stage->work.chosen,
                                                   stage->work.chosen_weights};
    const dsv4_step *step = stage->capturing;
    size_t start = 0;
    for (const dsv4_segment *s = step->segments; s < step->segments + step->segment_count; s++) {
        const size_t rows = dsv4_track_rows(track, s),
                     first = start + s->captured.first + s->captured.count - rows;
        if (rows > 0)
            stage->backend->ops.download(
                stage->backend, to, (const char *)sources[track->kind] + first * track->row_bytes,
                rows * track->row_bytes);
        to += rows * track->row_bytes;
        start += s->shallow ? 0 : s->count;
    }
    return to;
}

void dsv4_stage_capture(const dsv4_stage *stage, size_t layer)
{
    const dsv4_tracks *tracks = stage->readout.tracks;
    char *to =
        stage->readout.captured + dsv4_captured_bytes(tracks, layer, stage->capturing->segments,
                                                      stage->capturing->segment_count);
    for (size_t i = 0; i < tracks->count; i++)
        if (tracks->at[i].layer == layer)
            to = download_track(stage, &tracks->at[i], to);
}

/* ---- logits ---- */

static void run_head(void *context, size_t rows)
{
    dsv4_stage *stage = context;
    dsv4_head_forward(&stage->head, &stage->work, rows, stage->head_streams, stage->head_carried,
                      stage->logits);
}

static void gather_for_head(const dsv4_stage *stage, size_t to, size_t from, size_t rows)
{
    dsv4_backend *backend = stage->backend;
    const size_t width = stage->stream_floats;
    backend->ops.copy(backend, stage->head_streams + to * width, stage->work.streams + from * width,
                      rows * width * sizeof(float));
    if (stage->head_carried)
        backend->ops.copy(backend, stage->head_carried + to * DSV4_STREAMS,
                          stage->work.carried + from * DSV4_STREAMS,
                          rows * DSV4_STREAMS * sizeof(float));
}

static void download_logits(dsv4_stage *stage, size_t rows, float *output)
{
    dsv4_backend *backend = stage->backend;
    backend->ops.repeat(backend, run_head, stage, rows);
    if (output)
        backend->ops.download(backend, output, stage->logits,
                              rows * backend->shape.vocabulary * sizeof(float));
}

static void rate_gathered(dsv4_stage *stage, size_t rows, float *scratch)
{
    download_logits(stage, rows, scratch);
    if (scratch)
        stage->readout.rate(stage->readout.context, scratch, rows);
}

/* The head takes a few rows at a time, so a whole chunk is rated without room for its logits. */
static void rate_rows(dsv4_stage *stage, const dsv4_step *step, float *scratch)
{
    size_t start = 0, gathered = 0;
    for (const dsv4_segment *s = step->segments; s < step->segments + step->segment_count; s++) {
        for (size_t done = 0, rows; done < s->rated.count; done += rows) {
            rows = dsv4_min(s->rated.count - done, stage->limits.logit_rows - gathered);
            gather_for_head(stage, gathered, start + s->rated.first + done, rows);
            gathered = (gathered + rows) % stage->limits.logit_rows;
            if (gathered == 0)
                rate_gathered(stage, stage->limits.logit_rows, scratch);
        }
        start += s->shallow ? 0 : s->count;
    }
    if (gathered > 0)
        rate_gathered(stage, gathered, scratch);
}

static void find_logits(dsv4_stage *stage, const dsv4_step *step, float *output)
{
    size_t end = 0, gathered = 0, wanted = 0;
    for (size_t s = 0; s < step->segment_count; s++) {
        const dsv4_segment *segment = &step->segments[s];
        end += segment->shallow ? 0 : segment->count;
        wanted += segment->logit_rows;
        const bool run_goes_on =
            s + 1 < step->segment_count && segment[1].logit_rows == segment[1].count;
        if (run_goes_on || wanted == 0)
            continue;
        gather_for_head(stage, gathered, end - wanted, wanted);
        gathered += wanted;
        wanted = 0;
    }
    if (gathered > 0)
        download_logits(stage, gathered, output);
}

void dsv4_stage_run_head(dsv4_stage *stage, const dsv4_step *step, float *output)
{
    rate_rows(stage, step, output);
    find_logits(stage, step, output);
}
