#include "rank/engine/executor/pipeline.h"

#include <inttypes.h>
#include <string.h>

#include "base/log.h"
#include "rank/engine/executor/shard_drafts.h"
#include "rank/engine/placement/fitting.h"
#include "rank/sample/rating.h"

enum { FRAMES, RESULTS, LOGITS, FRAMES_ACROSS };
_Static_assert(FRAMES_ACROSS + 1 == DSV4_PIPELINE_LABELS, "the labels are counted");

static bool is_last(const dsv4_pipeline *p)
{
    return dsv4_comm_rank(p->comm) + 1 == dsv4_comm_size(p->comm);
}

static bool is_further_shard(const dsv4_pipeline *p)
{
    return p->shards && dsv4_comm_rank(p->shards) > 0;
}

/* A link carries the activations in the frame's place. */
static size_t message_bytes(const dsv4_link *link, size_t frame_bytes, size_t cut_bytes)
{
    return frame_bytes + (link ? 0 : cut_bytes);
}

static dsv4_status open_frames(dsv4_pipeline *p, const dsv4_config *config, dsv4_error *err)
{
    const size_t rank = dsv4_comm_rank(p->comm), shards = p->shards ? dsv4_comm_size(p->shards) : 0;
    const size_t frame_bytes = dsv4_frame_most_bytes(&p->limits, dsv4_capture_capacity(p->tracks));
    const size_t cut_bytes = p->stage ? dsv4_cut_bytes(config, &p->limits) : 0;
    const bool is_first = p->stage && dsv4_stage_first_layer(p->stage) == 0;
    if (!is_last(p))
        DSV4_TRY(dsv4_channel_open_to(p->comm, rank + 1, rank + 2, FRAMES,
                                      message_bytes(p->links.out, frame_bytes, cut_bytes),
                                      &p->frames_out, err));
    if (rank > 0)
        DSV4_TRY(dsv4_channel_open_from(
            p->comm, rank - 1, FRAMES,
            message_bytes(p->links.in, frame_bytes, is_first ? 0 : cut_bytes), &p->frames_in, err));
    if (!is_first || shards == 1)
        return DSV4_OK;
    return is_further_shard(p) ? dsv4_channel_open_from(p->shards, 0, FRAMES_ACROSS, frame_bytes,
                                                        &p->frames_in, err)
                               : dsv4_channel_open_to(p->shards, 1, shards, FRAMES_ACROSS,
                                                      frame_bytes, &p->frames_across, err);
}

static dsv4_status open_results(dsv4_pipeline *p, dsv4_error *err)
{
    dsv4_comm *comm = p->comm;
    const size_t rank = dsv4_comm_rank(comm), last = dsv4_comm_size(comm) - 1;
    const size_t result_bytes = p->result_layout.end;
    const bool middle_samples = p->delivery == DSV4_LOGITS_TO_ALL && last > 1;
    if (rank == 0)
        return dsv4_channel_open_from(comm, last, RESULTS, result_bytes, &p->results_in, err);
    if (rank == last)
        DSV4_TRY(dsv4_channel_open_to(comm, 0, 1, RESULTS, result_bytes, &p->results_out, err));
    if (middle_samples && rank == last)
        return dsv4_channel_open_to(comm, 1, last, LOGITS, result_bytes, &p->logits_out, err);
    if (middle_samples)
        return dsv4_channel_open_from(comm, last, LOGITS, result_bytes, &p->logits_in, err);
    return DSV4_OK;
}

dsv4_status dsv4_pipeline_open(const dsv4_pipeline_setup *setup, dsv4_arena *arena,
                               dsv4_pipeline *out, dsv4_error *err)
{
    static const dsv4_tracks NO_TRACKS;
    const dsv4_limits *limits = &setup->limits;
    const dsv4_delivery delivery = setup->delivery;
    *out = (dsv4_pipeline){
        .comm = setup->comm,
        .shards = setup->shards,
        .stage = setup->stage,
        .links = setup->links,
        .delivery = delivery,
        .limits = *limits,
        .tracks = setup->tracks,
        .rater_count = 1,
        .vocabulary = setup->config->shape.vocabulary,
    };
    DSV4_TRY(open_frames(out, setup->config, err));
    if (is_further_shard(out)) {
        out->tracks = &NO_TRACKS;
        return DSV4_OK;
    }
    const size_t captured_bytes = dsv4_capture_capacity(out->tracks);
    out->result_layout = dsv4_result_lay_out(limits, out->vocabulary,
                                             delivery == DSV4_TOKEN_TO_FIRST, captured_bytes);
    if (is_last(out)) {
        out->captured = dsv4_arena_take(arena, captured_bytes, 1);
        out->ratings = dsv4_arena_take(arena, dsv4_most_rating_bytes(limits), 1);
    }
    out->digests = dsv4_arena_take(arena, limits->slots, sizeof *out->digests);
    if (dsv4_comm_size(out->comm) > 1)
        DSV4_TRY(open_results(out, err));
    else
        out->own_logits =
            dsv4_arena_take(arena, limits->logit_rows, out->vocabulary * sizeof(float));
    const bool samples =
        delivery == DSV4_LOGITS_TO_ALL || (delivery == DSV4_TOKEN_TO_FIRST && is_last(out));
    if (samples && dsv4_comm_rank(out->comm) > 0)
        DSV4_TRY(
            dsv4_sampling_worker_open(out->shards, out->stage, limits, arena, &out->worker, err));
    return arena->failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

void dsv4_pipeline_free(dsv4_pipeline *pipeline)
{
    dsv4_sampling_worker_free(&pipeline->worker);
    dsv4_pool_free(pipeline->raters);
}

void dsv4_pipeline_set_raters(dsv4_pipeline *pipeline, size_t threads)
{
    pipeline->rater_count = threads;
}

static void note_gpu_end(void *timeline)
{
    const double now = dsv4_now();
    dsv4_buffer_append(&((dsv4_timeline *)timeline)->gpu_ends, &now, sizeof now);
}

/* Waiting for a GPU here would keep its next input from travelling meanwhile. */
static dsv4_status note_work(dsv4_pipeline *p, const dsv4_step *step, double started, size_t bytes,
                             dsv4_error *err)
{
    if (!p->timeline || step->segment_count == 0)
        return DSV4_OK;
    const dsv4_work work = {started, dsv4_now(), dsv4_step_rows(step), bytes};
    dsv4_buffer_append(&p->timeline->work, &work, sizeof work);
    void *stream = dsv4_stage_backend(p->stage)->stream;
    return stream ? dsv4_gpu_call_after(stream, note_gpu_end, p->timeline, err) : DSV4_OK;
}

/* A link does not tell when its message came. */
static void note_receipt(dsv4_pipeline *p, const dsv4_channel *channel, bool by_link, double asked)
{
    if (!p->timeline)
        return;
    const double now = dsv4_now();
    const dsv4_receipt receipt = {asked, by_link ? now : dsv4_channel_arrival(channel), now};
    dsv4_buffer_append(&p->timeline->receipts, &receipt, sizeof receipt);
}

static dsv4_expert_counts with_own_counts(const dsv4_pipeline *p, dsv4_expert_counts counts)
{
    const volatile dsv4_expert_counts *own = dsv4_stage_backend(p->stage)->expert_counts;
    return own ? (dsv4_expert_counts){counts.hits + own->hits, counts.misses + own->misses}
               : counts;
}

/* By this stage and those before it. */
static size_t captured_bytes(const dsv4_pipeline *p, const dsv4_step *step)
{
    return dsv4_captured_bytes(p->tracks, dsv4_stage_end_layer(p->stage), step->segments,
                               step->segment_count);
}

static dsv4_status end_drafts(dsv4_pipeline *p, dsv4_error *err)
{
    const bool was_drafting = p->is_drafting;
    p->is_drafting = false;
    return was_drafting ? dsv4_end_drafts(p->shards, err) : DSV4_OK;
}

/* The other shards need only the step. */
static dsv4_status tell_shards(dsv4_pipeline *p, const dsv4_frame *frame, dsv4_error *err)
{
    if (!p->frames_across)
        return DSV4_OK;
    DSV4_TRY(end_drafts(p, err));
    void *message;
    DSV4_TRY(dsv4_channel_draft(p->frames_across, &message, err));
    const dsv4_frame plain = {{frame->scheduled.step, frame->scheduled.next_drafts}, frame->number};
    dsv4_frame_write(&plain, message);
    dsv4_channel_send(p->frames_across, dsv4_frame_bytes(&plain));
    return DSV4_OK;
}

/* The stage adds its tracks to those that came with the frame, at `captured`. */
static dsv4_status run_stage(dsv4_pipeline *p, const dsv4_frame *frame, const void *input,
                             char *captured, void *output, dsv4_error *err)
{
    const dsv4_step *step = &frame->scheduled.step;
    if (p->ratings && !p->raters && dsv4_rating_bytes(step) > 0)
        DSV4_TRY(dsv4_pool_create(p->rater_count, &p->raters, err));
    dsv4_rater rater = {p->raters, p->vocabulary, step, p->ratings};
    if (captured && frame->captured_bytes > 0)
        memcpy(captured, frame->captured, frame->captured_bytes);
    dsv4_stage_read_out(p->stage, (dsv4_readout){p->tracks, captured, dsv4_rate_rows, &rater});
    const dsv4_status status = dsv4_stage_run(p->stage, step, input, output, err);
    dsv4_stage_read_out(p->stage, (dsv4_readout){0});
    p->is_drafting = is_last(p) && frame->scheduled.next_drafts > 0;
    return status;
}

/* Runs this rank's stage, unless the frame is the closing one, and sends the frame on. */
static dsv4_status pass_on(dsv4_pipeline *p, const dsv4_frame *frame, const void *input,
                           dsv4_error *err)
{
    void *message;
    DSV4_TRY(dsv4_channel_draft(p->frames_out, &message, err));
    const dsv4_step *step = &frame->scheduled.step;
    dsv4_frame next = *frame;
    next.captured_bytes = captured_bytes(p, step);
    const size_t frame_bytes = dsv4_frame_bytes(&next);
    const size_t cut_bytes = dsv4_stage_output_bytes(p->stage, step);
    const double started = dsv4_now();
    if (step->segment_count > 0) {
        void *output = p->links.out ? NULL : (char *)message + frame_bytes;
        DSV4_TRY(run_stage(p, frame, input, (char *)message + dsv4_frame_captured_offset(&next),
                           output, err));
        if (p->links.out && cut_bytes > 0)
            DSV4_TRY(dsv4_link_send(p->links.out, dsv4_stage_cut(p->stage), cut_bytes, err));
    }
    next.expert_counts = with_own_counts(p, frame->expert_counts);
    dsv4_frame_write(&next, message);
    DSV4_TRY(note_work(p, step, started, frame_bytes + cut_bytes, err));
    dsv4_channel_send(p->frames_out, message_bytes(p->links.out, frame_bytes, cut_bytes));
    return DSV4_OK;
}

static size_t job_rank(const dsv4_pipeline *p)
{
    return dsv4_comm_job_rank(p->comm, dsv4_comm_rank(p->comm));
}

static dsv4_status check_number(const dsv4_pipeline *p, uint64_t found, uint64_t expected,
                                dsv4_error *err)
{
    if (found == expected)
        return DSV4_OK;
    return DSV4_FAIL(err, "rank %zu got step %" PRIu64 " when it expected step %" PRIu64,
                     job_rank(p), found, expected);
}

static dsv4_status flush_all(dsv4_pipeline *p, dsv4_error *err)
{
    dsv4_channel *const channels[] = {p->frames_out, p->frames_across, p->results_out,
                                      p->logits_out};
    for (size_t i = 0; i < DSV4_COUNT(channels); i++)
        if (channels[i])
            DSV4_TRY(dsv4_channel_flush(channels[i], err));
    if (p->links.in)
        DSV4_TRY(dsv4_link_flush(p->links.in, err));
    return p->links.out ? dsv4_link_flush(p->links.out, err) : DSV4_OK;
}

/* ---- rank 0 ---- */

static dsv4_frame next_frame(dsv4_pipeline *p, const dsv4_scheduled_step *scheduled)
{
    const dsv4_frame frame = {*scheduled, p->submitted++, p->digests, p->digest_count};
    p->digest_count = 0;
    return frame;
}

static dsv4_status start_down(dsv4_pipeline *p, const dsv4_frame *frame, dsv4_error *err)
{
    if (p->stage)
        return pass_on(p, frame, NULL, err);
    void *message;
    DSV4_TRY(dsv4_channel_draft(p->frames_out, &message, err));
    dsv4_frame_write(frame, message);
    dsv4_channel_send(p->frames_out, dsv4_frame_bytes(frame));
    return DSV4_OK;
}

dsv4_status dsv4_pipeline_submit(dsv4_pipeline *pipeline, const dsv4_scheduled_step *scheduled,
                                 dsv4_error *err)
{
    const dsv4_frame frame = next_frame(pipeline, scheduled);
    DSV4_TRY(tell_shards(pipeline, &frame, err));
    if (!is_last(pipeline))
        return start_down(pipeline, &frame, err);
    const double started = dsv4_now();
    DSV4_TRY(run_stage(pipeline, &frame, NULL, pipeline->captured, pipeline->own_logits, err));
    return note_work(pipeline, &scheduled->step, started, 0, err);
}

dsv4_status dsv4_pipeline_collect(dsv4_pipeline *pipeline, dsv4_step_output *out, dsv4_error *err)
{
    const uint64_t expected = pipeline->collected++;
    if (is_last(pipeline)) {
        pipeline->expert_counts = with_own_counts(pipeline, (dsv4_expert_counts){0});
        *out = (dsv4_step_output){pipeline->own_logits, .ratings = pipeline->ratings,
                                  pipeline->captured, pipeline->expert_counts};
        return DSV4_OK;
    }
    const void *message;
    const double asked = dsv4_now();
    DSV4_TRY(dsv4_channel_receive(pipeline->results_in, &message, err));
    note_receipt(pipeline, pipeline->results_in, false, asked);
    const dsv4_result *result = message;
    *out = dsv4_result_read(result, pipeline->result_layout);
    pipeline->expert_counts = out->expert_counts;
    return check_number(pipeline, result->number, expected, err);
}

/* A slot has one round between two frames. */
void dsv4_pipeline_confirm(dsv4_pipeline *pipeline, dsv4_committed round)
{
    if (pipeline->delivery != DSV4_LOGITS_TO_FIRST)
        pipeline->digests[pipeline->digest_count++] =
            (dsv4_reply_digest){round.slot, round.reply->digest};
}

dsv4_status dsv4_pipeline_draft(dsv4_pipeline *pipeline, const dsv4_draft_job *jobs, size_t count,
                                dsv4_error *err)
{
    if (is_last(pipeline))
        return dsv4_draft_with_model(pipeline->shards, pipeline->stage, jobs, count, err);
    for (const dsv4_draft_job *job = jobs; job < jobs + count; job++) {
        const size_t wanted = job->drafts->count;
        *job->drafts = job->round.result ? job->round.result->drafts : (dsv4_drafts){0};
        job->drafts->count = dsv4_min(wanted, job->drafts->count);
    }
    return DSV4_OK;
}

/* The closing frame goes all the way round, so that by its return every rank has compared. */
dsv4_status dsv4_pipeline_close(dsv4_pipeline *pipeline, dsv4_error *err)
{
    if (pipeline->stage)
        DSV4_TRY(dsv4_stage_wait(pipeline->stage, err));
    const dsv4_frame closing = next_frame(pipeline, &(dsv4_scheduled_step){0});
    DSV4_TRY(tell_shards(pipeline, &closing, err));
    if (!is_last(pipeline))
        DSV4_TRY(start_down(pipeline, &closing, err));
    DSV4_TRY(dsv4_pipeline_collect(pipeline, &(dsv4_step_output){0}, err));
    return flush_all(pipeline, err);
}

/* ---- the other stages ---- */

static dsv4_status follow_in_middle(dsv4_pipeline *p, const dsv4_frame *in, const void *input,
                                    dsv4_error *err)
{
    DSV4_TRY(pass_on(p, in, input, err));
    if (!p->logits_in || dsv4_step_logit_rows(&in->scheduled.step) == 0)
        return DSV4_OK;
    const void *logits;
    DSV4_TRY(dsv4_channel_receive(p->logits_in, &logits, err));
    dsv4_sampling_worker_follow(&p->worker, &in->scheduled.step, logits);
    return DSV4_OK;
}

static dsv4_status send_logits_to_middle(dsv4_pipeline *p, const float *logits, size_t count,
                                         dsv4_error *err)
{
    void *message;
    DSV4_TRY(dsv4_channel_draft(p->logits_out, &message, err));
    memcpy(message, logits, count * sizeof *logits);
    dsv4_channel_send(p->logits_out, count * sizeof *logits);
    return DSV4_OK;
}

static dsv4_status follow_at_end(dsv4_pipeline *p, const dsv4_frame *in, const void *input,
                                 dsv4_error *err)
{
    void *message;
    DSV4_TRY(dsv4_channel_draft(p->results_out, &message, err));
    const dsv4_step *step = &in->scheduled.step;
    dsv4_result *out = message;
    *out = (dsv4_result){in->number, .logit_count = dsv4_step_logit_rows(step) * p->vocabulary,
                         dsv4_rating_bytes(step), captured_bytes(p, step)};
    const dsv4_result_room room = dsv4_result_room_of(out, p->result_layout);
    const double started = dsv4_now();
    if (step->segment_count > 0)
        DSV4_TRY(run_stage(p, in, input, p->captured, room.logits, err));
    out->expert_counts = with_own_counts(p, in->expert_counts);

    const bool samples = out->logit_count > 0 && p->worker.replies;
    if (samples && p->logits_out)
        DSV4_TRY(send_logits_to_middle(p, room.logits, out->logit_count, err));
    if (p->delivery == DSV4_TOKEN_TO_FIRST)
        out->logit_count = 0;
    /* Unless the result needs this rank's tokens, all ranks sample at the same time. */
    const bool samples_first = samples && (out->logit_count == 0 || in->scheduled.next_drafts > 0);
    if (samples_first)
        DSV4_TRY(dsv4_sampling_worker_report(&p->worker, &in->scheduled, out, room, err));
    const size_t bytes = dsv4_result_finish(out, p->result_layout, p->ratings, p->captured);
    DSV4_TRY(note_work(p, step, started, bytes, err));
    dsv4_channel_send(p->results_out, bytes);
    if (samples && !samples_first)
        dsv4_sampling_worker_follow(&p->worker, step, room.logits);
    return end_drafts(p, err);
}

static dsv4_status follow_first_shard(dsv4_pipeline *p, const dsv4_frame *in, const void *input,
                                      dsv4_error *err)
{
    if (in->scheduled.step.segment_count == 0)
        return DSV4_OK;
    const double started = dsv4_now();
    DSV4_TRY(run_stage(p, in, input, NULL, NULL, err));
    DSV4_TRY(dsv4_stage_wait(p->stage, err));
    if (in->scheduled.next_drafts > 0)
        DSV4_TRY(dsv4_follow_drafts(p->shards, p->stage, err));
    return note_work(p, &in->scheduled.step, started, 0, err);
}

/* *input is NULL if the activations are already with the stage. */
static dsv4_status take_input(dsv4_pipeline *p, const dsv4_step *step, const void **input,
                              dsv4_error *err)
{
    const size_t bytes = dsv4_stage_input_bytes(p->stage, step);
    if (step->segment_count == 0)
        return dsv4_stage_wait(p->stage, err);
    if (!p->links.in || bytes == 0)
        return DSV4_OK;
    *input = NULL;
    return dsv4_link_receive(p->links.in, dsv4_stage_cut(p->stage), bytes, err);
}

dsv4_status dsv4_pipeline_follow(dsv4_pipeline *p, dsv4_error *err)
{
    for (bool open = true; open;) {
        const void *message;
        const double asked = dsv4_now();
        DSV4_TRY(dsv4_channel_receive(p->frames_in, &message, err));
        const dsv4_frame in = dsv4_frame_read(message);
        const void *input = (const char *)message + dsv4_frame_bytes(&in);

        DSV4_TRY(check_number(p, in.number, p->submitted++, err));
        DSV4_TRY(tell_shards(p, &in, err));
        if (p->worker.replies)
            DSV4_TRY(dsv4_sampling_worker_take(&p->worker, job_rank(p), &in, err));
        DSV4_TRY(take_input(p, &in.scheduled.step, &input, err));
        note_receipt(p, p->frames_in, !input, asked);
        DSV4_TRY((!is_last(p)           ? follow_in_middle
                  : is_further_shard(p) ? follow_first_shard
                                        : follow_at_end)(p, &in, input, err));
        open = in.scheduled.step.segment_count > 0;
    }
    return flush_all(p, err);
}
