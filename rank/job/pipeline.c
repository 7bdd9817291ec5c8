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
    uint64_t next_drafts;
} frame;

typedef struct {
    uint64_t number;
    uint64_t logit_count; /* 0 if the step asked for none, or `tokens` were drawn from them */
    uint32_t token_count, draft_count;
    int32_t tokens[1 + DSV4_MAX_DRAFTS], drafts[DSV4_MAX_DRAFTS];
    alignas(64) float logits[];
} result;

static bool is_last(const dsv4_pipeline *p)
{
    return dsv4_comm_rank(p->comm) + 1 == dsv4_comm_size(p->comm);
}

static size_t cut_bytes(const dsv4_pipeline *p, bool out, size_t rows)
{
    return rows * (out ? dsv4_stage_output_floats : dsv4_stage_input_floats)(p->stage) *
           sizeof(float);
}

static size_t frame_bytes(const dsv4_pipeline *p, bool out, size_t rows)
{
    return p->plan_bytes + ((out ? p->links.out : p->links.in) ? 0 : cut_bytes(p, out, rows));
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
                                      frame_bytes(p, true, p->limits.rows), &p->frames_out, err));
    if (rank > 0)
        DSV4_TRY(dsv4_channel_open_from(comm, rank - 1, FRAMES,
                                        frame_bytes(p, false, p->limits.rows), &p->frames_in, err));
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
            DSV4_TRY(dsv4_link_send(p->links.out, dsv4_stage_cut(p->stage),
                                    cut_bytes(p, true, rows), err));
        dsv4_segment *segments = (dsv4_segment *)(out + 1);
        memcpy(segments, step->segments, step->segment_count * sizeof *segments);
        memcpy(segments + step->segment_count, step->tokens, rows * sizeof(int32_t));
    }
    dsv4_channel_send(p->frames_out, frame_bytes(p, true, rows));
    return DSV4_OK;
}

static dsv4_status run_last_stage(dsv4_pipeline *p, uint64_t number, const dsv4_step *step,
                                  const float *input, result *out, dsv4_error *err)
{
    *out = (result){number, dsv4_step_logit_rows(step) * p->vocabulary};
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

static dsv4_status guess(void *reply, const float *logits, float confidence, int32_t *drafts,
                         size_t index, dsv4_error *err)
{
    (void)confidence;
    /* A damaged drafter must cost only speed, so logits that cannot be drawn from give any token.
     */
    if (dsv4_reply_guess(reply, logits, drafts, index, &drafts[index], err) != DSV4_OK)
        drafts[index] = 0;
    return DSV4_OK;
}

/* On the last rank. Drafts are drawn with the noise that the trunk's tokens will get. */
static dsv4_status run_drafter(dsv4_pipeline *p, int32_t *drafts, size_t *count, dsv4_error *err)
{
    dsv4_reply *reply = p->reply;
    *count = dsv4_drafts_that_fit(reply, *count);
    const size_t newest = reply->request.prompt_length + reply->count - 1;
    const dsv4_draft_request request = {0,      newest - 1, reply->history[newest],
                                        *count, guess,      reply};
    return *count > 0 ? dsv4_stage_draft(p->stage, &request, drafts, err) : DSV4_OK;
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
    /* After what only rank 0 sees, followers may hold tokens that it has discarded. */
    const bool comparable = p->reply && p->reply->finish != DSV4_FINISH_CANCELLED &&
                            p->reply->finish != DSV4_FINISH_STOP_STRING;
    return (frame){p->submitted++, comparable ? p->reply->digest : 0, comparable,
                   (uint32_t)segment_count};
}

dsv4_status dsv4_pipeline_submit(dsv4_pipeline *pipeline, const dsv4_step *step, size_t next_drafts,
                                 dsv4_error *err)
{
    frame header = next_header(pipeline, step->segment_count);
    header.next_drafts = next_drafts;
    if (is_last(pipeline))
        return run_last_stage(pipeline, header.number, step, NULL, pipeline->own_result, err);
    return pass_on(pipeline, header, step, NULL, err);
}

dsv4_status dsv4_pipeline_collect(dsv4_pipeline *pipeline, dsv4_prediction *out, dsv4_error *err)
{
    const void *message = pipeline->own_result;
    if (!is_last(pipeline))
        DSV4_TRY(dsv4_channel_receive(pipeline->results_in, &message, err));
    const result *in = pipeline->last_result = message;
    *out = (dsv4_prediction){in->logit_count > 0 ? in->logits : NULL, in->logit_count, in->tokens,
                             in->token_count};
    return check_number(pipeline, in->number, pipeline->collected++, err);
}

dsv4_status dsv4_pipeline_draft(dsv4_pipeline *pipeline, int32_t *drafts, size_t *count,
                                dsv4_error *err)
{
    if (is_last(pipeline))
        return run_drafter(pipeline, drafts, count, err);
    const result *last = pipeline->last_result;
    *count = dsv4_min(*count, last->draft_count);
    memcpy(drafts, last->drafts, *count * sizeof *drafts);
    return DSV4_OK;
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

static dsv4_status draw(dsv4_pipeline *p, const dsv4_step *step, const float *logits,
                        dsv4_error *err)
{
    const size_t drafts = dsv4_step_logit_rows(step) - 1;
    return dsv4_follow_round(p->reply, logits, step->tokens + dsv4_step_rows(step) - drafts, drafts,
                             err);
}

/* Adds the round's tokens and the next one's drafts to the result. */
static dsv4_status draw_and_draft(dsv4_pipeline *p, const dsv4_step *step, size_t drafts,
                                  result *out, dsv4_error *err)
{
    const size_t before = p->reply->count;
    DSV4_TRY(draw(p, step, out->logits, err));
    out->token_count = (uint32_t)(p->reply->count - before);
    memcpy(out->tokens, p->reply->tokens + before, out->token_count * sizeof *out->tokens);
    DSV4_TRY(run_drafter(p, out->drafts, &drafts, err));
    out->draft_count = (uint32_t)drafts;
    return DSV4_OK;
}

static dsv4_status follow_in_middle(dsv4_pipeline *p, const frame *in, const dsv4_step *step,
                                    const float *input, dsv4_error *err)
{
    DSV4_TRY(pass_on(p, *in, step, input, err));
    if (!p->logits_in || dsv4_step_logit_rows(step) == 0)
        return DSV4_OK;
    const void *logits;
    DSV4_TRY(dsv4_channel_receive(p->logits_in, &logits, err));
    return draw(p, step, logits, err);
}

static dsv4_status follow_at_end(dsv4_pipeline *p, const frame *in, const dsv4_step *step,
                                 const float *input, dsv4_error *err)
{
    void *buffer;
    DSV4_TRY(dsv4_channel_draft(p->results_out, &buffer, err));
    result *out = buffer;
    *out = (result){in->number};
    if (step->segment_count > 0)
        DSV4_TRY(run_last_stage(p, in->number, step, input, out, err));

    const bool draws = out->logit_count > 0 && p->delivery != DSV4_LOGITS_TO_FIRST;
    if (draws && p->logits_out) {
        DSV4_TRY(dsv4_channel_draft(p->logits_out, &buffer, err));
        memcpy(buffer, out->logits, out->logit_count * sizeof(float));
        dsv4_channel_send(p->logits_out, out->logit_count * sizeof(float));
    }
    /* Unless the result needs this rank's draw, all ranks draw at the same time. */
    const bool draws_first = draws && (p->delivery == DSV4_TOKEN_TO_FIRST || in->next_drafts > 0);
    if (draws_first)
        DSV4_TRY(draw_and_draft(p, step, in->next_drafts, out, err));
    if (p->delivery == DSV4_TOKEN_TO_FIRST)
        out->logit_count = 0;
    dsv4_channel_send(p->results_out, sizeof *out + out->logit_count * sizeof(float));
    return draws && !draws_first ? draw(p, step, out->logits, err) : DSV4_OK;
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
    return dsv4_link_receive(p->links.in, dsv4_stage_cut(p->stage), cut_bytes(p, false, rows), err);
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
