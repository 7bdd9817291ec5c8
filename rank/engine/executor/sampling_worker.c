#include "rank/engine/executor/sampling_worker.h"

#include <string.h>

#include "base/log.h"
#include "rank/engine/executor/shard_drafts.h"
#include "rank/sample/serialized_reply.h"

dsv4_status dsv4_sampling_worker_open(dsv4_comm *shards, dsv4_stage *stage,
                                      const dsv4_limits *limits, dsv4_arena *arena,
                                      dsv4_sampling_worker *out, dsv4_error *err)
{
    *out = (dsv4_sampling_worker){shards, stage, limits->slots,
                                  dsv4_arena_take(arena, limits->slots, sizeof *out->replies)};
    if (!out->replies)
        return DSV4_NO_MEMORY(err);
    return dsv4_reply_scratch_init(&out->scratch, dsv4_stage_backend(stage)->shape.vocabulary,
                                   limits->positions, err);
}

void dsv4_sampling_worker_free(dsv4_sampling_worker *worker)
{
    for (size_t slot = 0; worker->replies && slot < worker->slots; slot++)
        dsv4_reply_free(&worker->replies[slot]);
    dsv4_sampler_free(&worker->scratch);
}

dsv4_status dsv4_sampling_worker_take(dsv4_sampling_worker *worker, size_t rank,
                                      const dsv4_frame *frame, dsv4_error *err)
{
    for (size_t i = 0; i < frame->digest_count; i++) {
        const dsv4_reply *reply = &worker->replies[frame->digests[i].slot];
        if (reply->digest != frame->digests[i].digest)
            return DSV4_FAIL(
                err,
                "rank %zu disagrees with rank 0 about generated token %zu; suspect "
                "the memory or the network of their nodes, or different builds of dsv4",
                rank, reply->count);
    }
    for (size_t used = 0; used < frame->scheduled.serialized_bytes;) {
        const char *bytes = (const char *)frame->scheduled.serialized + used;
        dsv4_reply *reply = &worker->replies[dsv4_serialized_slot(bytes)];
        dsv4_reply_free(reply);
        DSV4_TRY(dsv4_reply_deserialize(bytes, &worker->scratch, reply, err));
        used += dsv4_reply_serialized_bytes(reply);
    }
    return DSV4_OK;
}

/* A walk over the rounds of a step. */
typedef struct {
    const dsv4_step *step;
    size_t segments, rows, logit_rows; /* up to and with the current round's */
    const dsv4_segment *round;
} walk;

static bool next_round(walk *w)
{
    while (w->segments < w->step->segment_count) {
        w->round = &w->step->segments[w->segments++];
        w->rows += w->round->count;
        w->logit_rows += w->round->logit_rows;
        if (w->round->logit_rows > 0)
            return true;
    }
    return false;
}

/* A fault is only its reply's. Rank 0 reports it, having met it too or heard of it. */
static dsv4_sample_fault commit(dsv4_reply *reply, const walk *w, const float *logits)
{
    const size_t drafts = w->round->logit_rows - 1, first_row = w->logit_rows - 1 - drafts;
    const dsv4_round_output output = {logits + first_row * reply->sampler.vocabulary};
    dsv4_round round = {w->step->tokens + w->rows - drafts, drafts};
    dsv4_reply_commit_round(reply, &output, &round, &(dsv4_error){0});
    return reply->fault;
}

void dsv4_sampling_worker_follow(dsv4_sampling_worker *worker, const dsv4_step *step,
                                 const float *logits)
{
    for (walk w = {step}; next_round(&w);)
        if (!w.round->scores)
            commit(&worker->replies[w.round->slot], &w, logits);
}

static dsv4_status draft_rounds(dsv4_sampling_worker *worker, const dsv4_step *step,
                                dsv4_round_result *rounds, dsv4_error *err)
{
    const double start = dsv4_now();
    dsv4_draft_job jobs[DSV4_DRAFTED_TOGETHER];
    size_t count = 0, round_count = 0;
    for (walk w = {step}; next_round(&w); round_count++) {
        dsv4_drafts *drafts = &rounds[round_count].drafts;
        if (drafts->count > 0)
            jobs[count++] =
                (dsv4_draft_job){{w.round->slot, &worker->replies[w.round->slot]}, drafts};
        if (count == DSV4_DRAFTED_TOGETHER)
            DSV4_TRY(dsv4_draft_with_model(worker->shards, worker->stage, jobs, count, err));
        count %= DSV4_DRAFTED_TOGETHER;
    }
    DSV4_TRY(dsv4_draft_with_model(worker->shards, worker->stage, jobs, count, err));
    const double seconds = dsv4_now() - start;
    for (size_t i = 0; i < round_count; i++)
        rounds[i].draft_seconds = seconds / (double)round_count;
    return DSV4_OK;
}

dsv4_status dsv4_sampling_worker_report(dsv4_sampling_worker *worker,
                                        const dsv4_scheduled_step *scheduled, dsv4_result *result,
                                        dsv4_result_room room, dsv4_error *err)
{
    for (walk w = {&scheduled->step}; next_round(&w);) {
        dsv4_reply *reply = &worker->replies[w.round->slot];
        dsv4_round_result *out = &room.rounds[result->round_count++];
        const bool has_logprobs = room.logprobs && !w.round->scores && reply->logprobs;
        if (has_logprobs)
            result->logprob_rows = w.logit_rows;
        *out = (dsv4_round_result){0};
        if (w.round->scores)
            continue;

        const size_t before = reply->count, first_row = w.logit_rows - w.round->logit_rows;
        out->fault = commit(reply, &w, room.logits);
        out->token_count = (uint32_t)(reply->count - before);
        out->mu = reply->mu;
        memcpy(out->tokens, reply->tokens + before, out->token_count * sizeof *out->tokens);
        for (size_t i = 0; has_logprobs && i < out->token_count; i++)
            room.logprobs[first_row + i] = dsv4_reply_logprobs(reply, before + i);
        out->drafts.count =
            dsv4_drafts_that_fit(reply, out->token_count > 0 ? scheduled->next_drafts : 0);
    }
    return scheduled->next_drafts > 0 ? draft_rounds(worker, &scheduled->step, room.rounds, err)
                                      : DSV4_OK;
}
