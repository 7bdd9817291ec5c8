#include "rank/job/pipeline.h"

#include <inttypes.h>
#include <stdalign.h>
#include <string.h>

enum { FRAMES, RESULTS, LOGITS }; /* channel labels */

/* Followed by the segments, the tokens and, at plan_bytes, the activations.
 * A frame without segments closes the pipeline. */
typedef struct {
    uint64_t number;
    uint64_t digest; /* of the sender's reply, if has_digest */
    uint32_t has_digest;
    uint32_t segment_count;
} frame;

typedef struct {
    uint64_t number;
    uint64_t logit_count; /* 0 if the step asked for none, or `token` was drawn from them */
    int32_t token;
    alignas(64) float logits[];
} result;

static bool is_last(const dsv4_pipeline *p)
{
    return dsv4_comm_rank(p->comm) + 1 == dsv4_comm_size(p->comm);
}

static size_t cut_bytes(const dsv4_pipeline *p, size_t rows)
{
    return rows * p->cut_floats * sizeof(float);
}

static size_t frame_bytes(const dsv4_pipeline *p, const dsv4_link *link, size_t rows)
{
    return p->plan_bytes + (link ? 0 : cut_bytes(p, rows));
}

static dsv4_status open_channels(dsv4_pipeline *p, dsv4_error *err)
{
    dsv4_comm *comm = p->comm;
    const size_t rank = dsv4_comm_rank(comm), last = dsv4_comm_size(comm) - 1;
    const size_t result_bytes =
        sizeof(result) + p->limits.logit_rows * p->vocabulary * sizeof(float);
    const bool middle_draws = p->delivery == DSV4_LOGITS_TO_ALL && last > 1;

    if (rank < last)
        DSV4_TRY(dsv4_channel_open_to(comm, rank + 1, rank + 2, FRAMES,
                                      frame_bytes(p, p->links.out, p->limits.rows), &p->frames_out,
                                      err));
    if (rank > 0)
        DSV4_TRY(dsv4_channel_open_from(comm, rank - 1, FRAMES,
                                        frame_bytes(p, p->links.in, p->limits.rows), &p->frames_in,
                                        err));
    if (rank == 0)
        return dsv4_channel_open_from(comm, last, RESULTS, result_bytes, &p->results_in, err);
    if (rank == last)
        DSV4_TRY(dsv4_channel_open_to(comm, 0, 1, RESULTS, result_bytes, &p->results_out, err));
    if (middle_draws && rank == last)
        return dsv4_channel_open_to(comm, 1, last, LOGITS, result_bytes, &p->logits_out, err);
    if (middle_draws)
        return dsv4_channel_open_from(comm, last, LOGITS, result_bytes, &p->logits_in, err);
    return DSV4_OK;
}

dsv4_status dsv4_pipeline_open(dsv4_comm *comm, dsv4_stage *stage, dsv4_links links,
                               const dsv4_limits *limits, dsv4_delivery delivery, dsv4_reply *reply,
                               dsv4_arena *arena, dsv4_pipeline *out, dsv4_error *err)
{
    const size_t plan_bytes =
        sizeof(frame) + limits->slots * sizeof(dsv4_segment) + limits->rows * sizeof(int32_t);
    *out = (dsv4_pipeline){
        .comm = comm,
        .stage = stage,
        .links = links,
        .delivery = delivery,
        .limits = *limits,
        .vocabulary = dsv4_stage_backend(stage)->shape.vocabulary,
        .cut_floats = dsv4_stage_cut_floats(stage),
        .plan_bytes = dsv4_round_up(plan_bytes, 64),
    };
    if (dsv4_comm_rank(comm) == 0 || delivery == DSV4_LOGITS_TO_ALL ||
        (delivery == DSV4_TOKEN_TO_FIRST && is_last(out)))
        out->reply = reply;
    if (dsv4_comm_size(comm) > 1)
        return open_channels(out, err);
    out->own_result = dsv4_arena_take(
        arena, 1, sizeof(result) + limits->logit_rows * out->vocabulary * sizeof(float));
    return out->own_result ? DSV4_OK : DSV4_NO_MEMORY(err);
}

/* Runs this rank's stage, unless the frame is the closing one, and sends the frame on. */
static dsv4_status pass_on(dsv4_pipeline *p, frame header, const dsv4_step *step,
                           const float *input, dsv4_error *err)
{
    void *buffer;
    DSV4_TRY(dsv4_channel_draft(p->frames_out, &buffer, err));
    frame *out = buffer;
    *out = header;
    const size_t rows = dsv4_step_rows(step);
    if (step->segment_count > 0) {
        float *output = p->links.out ? NULL : (float *)((char *)out + p->plan_bytes);
        DSV4_TRY(dsv4_stage_run(p->stage, step, input, output, err));
        if (p->links.out && rows > 0)
            DSV4_TRY(
                dsv4_link_send(p->links.out, dsv4_stage_cut(p->stage), cut_bytes(p, rows), err));
        dsv4_segment *segments = (dsv4_segment *)(out + 1);
        memcpy(segments, step->segments, step->segment_count * sizeof *segments);
        memcpy(segments + step->segment_count, step->tokens, rows * sizeof(int32_t));
    }
    dsv4_channel_send(p->frames_out, frame_bytes(p, p->links.out, rows));
    return DSV4_OK;
}

static dsv4_status run_last_stage(dsv4_pipeline *p, uint64_t number, const dsv4_step *step,
                                  const float *input, result *out, dsv4_error *err)
{
    *out = (result){number, dsv4_step_logit_rows(step) * p->vocabulary, -1};
    return dsv4_stage_run(p->stage, step, input, out->logits, err);
}

static dsv4_status check_number(const dsv4_pipeline *p, uint64_t found, uint64_t expected,
                                dsv4_error *err)
{
    if (found == expected)
        return DSV4_OK;
    return DSV4_FAIL(err, "rank %zu got step %" PRIu64 " when it expected step %" PRIu64,
                     dsv4_comm_rank(p->comm), found, expected);
}

/* ---- rank 0 ---- */

bool dsv4_pipeline_has_room(const dsv4_pipeline *pipeline)
{
    return pipeline->submitted - pipeline->collected < dsv4_comm_size(pipeline->comm);
}

bool dsv4_pipeline_is_empty(const dsv4_pipeline *pipeline)
{
    return pipeline->submitted == pipeline->collected;
}

static frame next_header(dsv4_pipeline *p, size_t segment_count)
{
    /* After a cancel, followers may hold a token that rank 0 has discarded. */
    const bool comparable = p->reply && p->reply->finish != DSV4_FINISH_CANCELLED;
    return (frame){p->submitted++, comparable ? p->reply->digest : 0, comparable,
                   (uint32_t)segment_count};
}

dsv4_status dsv4_pipeline_submit(dsv4_pipeline *pipeline, const dsv4_step *step, dsv4_error *err)
{
    const frame header = next_header(pipeline, step->segment_count);
    if (is_last(pipeline))
        return run_last_stage(pipeline, header.number, step, NULL, pipeline->own_result, err);
    return pass_on(pipeline, header, step, NULL, err);
}

dsv4_status dsv4_pipeline_collect(dsv4_pipeline *pipeline, dsv4_prediction *out, dsv4_error *err)
{
    const void *message = pipeline->own_result;
    if (!is_last(pipeline))
        DSV4_TRY(dsv4_channel_receive(pipeline->results_in, &message, err));
    const result *in = message;
    *out = (dsv4_prediction){in->logit_count > 0 ? in->logits : NULL, in->logit_count, in->token};
    return check_number(pipeline, in->number, pipeline->collected++, err);
}

static dsv4_status flush_all(dsv4_pipeline *p, dsv4_error *err)
{
    dsv4_channel *const channels[] = {p->frames_out, p->results_out, p->logits_out};
    for (size_t i = 0; i < DSV4_COUNT(channels); i++)
        if (channels[i])
            DSV4_TRY(dsv4_channel_flush(channels[i], err));
    if (p->links.in)
        DSV4_TRY(dsv4_link_flush(p->links.in, err));
    return p->links.out ? dsv4_link_flush(p->links.out, err) : DSV4_OK;
}

/* The closing frame goes all the way round, so that by its return every rank has compared. */
dsv4_status dsv4_pipeline_close(dsv4_pipeline *pipeline, dsv4_error *err)
{
    DSV4_TRY(dsv4_stage_wait(pipeline->stage, err));
    if (is_last(pipeline))
        return DSV4_OK;
    dsv4_prediction nothing;
    DSV4_TRY(pass_on(pipeline, next_header(pipeline, 0), &(dsv4_step){0}, NULL, err));
    DSV4_TRY(dsv4_pipeline_collect(pipeline, &nothing, err));
    return flush_all(pipeline, err);
}

/* ---- the other ranks ---- */

static dsv4_status check_frame(dsv4_pipeline *p, const frame *in, dsv4_error *err)
{
    DSV4_TRY(check_number(p, in->number, p->submitted++, err));
    if (!p->reply || !in->has_digest || in->digest == p->reply->digest)
        return DSV4_OK;
    return DSV4_FAIL(err,
                     "rank %zu disagrees with rank 0 about generated token %zu; suspect the memory "
                     "or the network of their nodes, or different builds of dsv4",
                     dsv4_comm_rank(p->comm), p->reply->count);
}

static dsv4_status draw(dsv4_pipeline *p, const float *logits, int32_t *token, dsv4_error *err)
{
    DSV4_TRY(dsv4_reply_choose(p->reply, logits, token, err));
    dsv4_reply_commit(p->reply, *token);
    return DSV4_OK;
}

static dsv4_status follow_in_middle(dsv4_pipeline *p, const frame *in, const dsv4_step *step,
                                    const float *input, dsv4_error *err)
{
    DSV4_TRY(pass_on(p, *in, step, input, err));
    if (!p->logits_in || dsv4_step_logit_rows(step) == 0)
        return DSV4_OK;
    const void *logits;
    int32_t token;
    DSV4_TRY(dsv4_channel_receive(p->logits_in, &logits, err));
    return draw(p, logits, &token, err);
}

static dsv4_status follow_at_end(dsv4_pipeline *p, const frame *in, const dsv4_step *step,
                                 const float *input, dsv4_error *err)
{
    void *buffer;
    DSV4_TRY(dsv4_channel_draft(p->results_out, &buffer, err));
    result *out = buffer;
    *out = (result){in->number, 0, -1};
    if (step->segment_count > 0)
        DSV4_TRY(run_last_stage(p, in->number, step, input, out, err));

    if (out->logit_count > 0 && p->delivery == DSV4_TOKEN_TO_FIRST) {
        DSV4_TRY(draw(p, out->logits, &out->token, err));
        out->logit_count = 0;
    }
    const size_t logit_bytes = out->logit_count * sizeof(float);
    dsv4_channel_send(p->results_out, sizeof *out + logit_bytes);
    if (logit_bytes == 0 || p->delivery != DSV4_LOGITS_TO_ALL)
        return DSV4_OK;

    if (p->logits_out) {
        DSV4_TRY(dsv4_channel_draft(p->logits_out, &buffer, err));
        memcpy(buffer, out->logits, logit_bytes);
        dsv4_channel_send(p->logits_out, logit_bytes);
    }
    int32_t token;
    return draw(p, out->logits, &token, err);
}

/* *input is NULL if the activations are already with the stage. */
static dsv4_status take_input(dsv4_pipeline *p, const frame *in, const dsv4_step *step,
                              const float **input, dsv4_error *err)
{
    const size_t rows = dsv4_step_rows(step);
    *input = p->links.in ? NULL : (const float *)((const char *)in + p->plan_bytes);
    if (step->segment_count == 0)
        return dsv4_stage_wait(p->stage, err);
    if (*input || rows == 0)
        return DSV4_OK;
    return dsv4_link_receive(p->links.in, dsv4_stage_cut(p->stage), cut_bytes(p, rows), err);
}

dsv4_status dsv4_pipeline_follow(dsv4_pipeline *pipeline, dsv4_error *err)
{
    for (bool open = true; open;) {
        const void *message;
        DSV4_TRY(dsv4_channel_receive(pipeline->frames_in, &message, err));
        const frame *in = message;
        DSV4_TRY(check_frame(pipeline, in, err));
        const dsv4_segment *segments = (const dsv4_segment *)(in + 1);
        const dsv4_step step = {segments, in->segment_count,
                                (const int32_t *)(segments + in->segment_count)};
        const float *input;
        DSV4_TRY(take_input(pipeline, in, &step, &input, err));
        DSV4_TRY((is_last(pipeline) ? follow_at_end : follow_in_middle)(pipeline, in, &step, input,
                                                                        err));
        open = in->segment_count > 0;
    }
    return flush_all(pipeline, err);
}
