#include "rank/engine/executor/sampling_worker.h"

#include <string.h>

#include "rank/sample/serialized_reply.h"

dsv4_status dsv4_sampling_worker_open(dsv4_stage *stage, const dsv4_limits *limits,
                                      dsv4_reply *first, bool unpacks, dsv4_arena *arena,
                                      dsv4_sampling_worker *out, dsv4_error *err)
{
    *out = (dsv4_sampling_worker){stage, limits->slots};
    out->replies = dsv4_arena_take(arena, limits->slots, sizeof(dsv4_reply *));
    if (unpacks)
        out->unpacked = dsv4_arena_take(arena, limits->slots, sizeof *out->unpacked);
    if (arena->failed)
        return DSV4_NO_MEMORY(err);
    out->replies[0] = first;
    if (!unpacks)
        return DSV4_OK;
    return dsv4_reply_scratch_init(&out->scratch, dsv4_stage_backend(stage)->shape.vocabulary,
                                   limits->positions, err);
}

void dsv4_sampling_worker_free(dsv4_sampling_worker *worker)
{
    for (size_t slot = 0; worker->unpacked && slot < worker->slots; slot++)
        dsv4_reply_free(&worker->unpacked[slot]);
    dsv4_sampler_free(&worker->scratch);
}

dsv4_status dsv4_sampling_worker_unpack(dsv4_sampling_worker *worker,
                                        const dsv4_scheduled_step *scheduled, dsv4_error *err)
{
    for (size_t used = 0; used < scheduled->serialized_bytes;) {
        const char *packed = (const char *)scheduled->serialized + used;
        const size_t slot = dsv4_serialized_slot(packed);
        dsv4_reply *reply = worker->replies[slot] = &worker->unpacked[slot];
        dsv4_reply_free(reply);
        DSV4_TRY(dsv4_reply_deserialize(packed, &worker->scratch, reply, err));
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
static dsv4_sample_fault draw(dsv4_sampling_worker *worker, const walk *w, const float *logits)
{
    dsv4_reply *reply = worker->replies[w->round->slot];
    const size_t rows = w->round->logit_rows;
    const dsv4_round_output next = {logits + (w->logit_rows - rows) * reply->sampler.vocabulary};
    size_t accepted = 0;
    dsv4_error unheard;
    const dsv4_status status = dsv4_commit_round(
        reply, &next, w->step->tokens + w->rows - (rows - 1), rows - 1, NULL, &accepted, &unheard);
    return status == DSV4_OK ? (dsv4_sample_fault){0} : reply->fault;
}

void dsv4_sampling_worker_follow(dsv4_sampling_worker *worker, const dsv4_step *step,
                                 const float *logits)
{
    for (walk w = {step}; next_round(&w);)
        if (!w.round->scores)
            draw(worker, &w, logits);
}

static dsv4_sample_fault rate(dsv4_sampling_worker *worker, const walk *w, const float *logits,
                              dsv4_logprobs *logprobs, size_t *logprob_rows)
{
    dsv4_reply *reply = worker->replies[w->round->slot];
    dsv4_error unheard;
    for (size_t i = 0, row = w->logit_rows - w->round->count; logprobs && i < w->round->count;
         i++, *logprob_rows = ++row)
        if (dsv4_reply_rate(reply, w->round->position + i + 1,
                            logits + row * reply->sampler.vocabulary, &logprobs[row],
                            &unheard) != DSV4_OK)
            return reply->fault;
    return (dsv4_sample_fault){0};
}

dsv4_status dsv4_sampling_worker_report(dsv4_sampling_worker *worker,
                                        const dsv4_scheduled_step *scheduled, const float *logits,
                                        dsv4_round_result *outcomes, dsv4_logprobs *logprobs,
                                        size_t *logprob_rows, dsv4_error *err)
{
    *logprob_rows = 0;
    for (walk w = {&scheduled->step}; next_round(&w); outcomes++) {
        if (w.round->scores) {
            *outcomes =
                (dsv4_round_result){.fault = rate(worker, &w, logits, logprobs, logprob_rows)};
            continue;
        }
        const dsv4_reply *reply = worker->replies[w.round->slot];
        const size_t before = reply->count;
        const dsv4_sample_fault fault = draw(worker, &w, logits);
        const size_t count = reply->count - before;
        *outcomes = (dsv4_round_result){(uint32_t)count, .mu = reply->mu, .fault = fault};
        memcpy(outcomes->tokens, reply->tokens + before, count * sizeof *reply->tokens);
        if (logprobs && reply->logprobs) {
            for (size_t i = 0; i < count; i++)
                logprobs[w.logit_rows - w.round->logit_rows + i] =
                    dsv4_reply_logprobs(reply, before + i);
            *logprob_rows = w.logit_rows;
        }
        size_t drafts = count > 0 ? scheduled->next_drafts : 0;
        DSV4_TRY(dsv4_sampling_worker_draft(worker, w.round->slot, outcomes->drafts, &drafts, err));
        outcomes->draft_count = (uint32_t)drafts;
    }
    return DSV4_OK;
}

/* A damaged drafter must cost only speed, so logits that cannot be drawn from give any token. */
static dsv4_status guess(void *reply, const float *logits, float confidence, int32_t *drafts,
                         size_t index, dsv4_error *err)
{
    (void)confidence;
    if (dsv4_reply_guess(reply, logits, drafts, index, &drafts[index], err) != DSV4_OK)
        drafts[index] = 0;
    return DSV4_OK;
}

/* Drafts are drawn with the noise that the trunk's tokens will get. */
dsv4_status dsv4_sampling_worker_draft(dsv4_sampling_worker *worker, size_t slot, int32_t *drafts,
                                       size_t *count, dsv4_error *err)
{
    dsv4_reply *reply = worker->replies[slot];
    *count = dsv4_drafts_that_fit(reply, *count);
    const size_t newest = dsv4_reply_length(reply) - 1;
    const dsv4_draft_request request = {slot,   newest - 1, reply->history[newest],
                                        *count, guess,      reply};
    return *count > 0 ? dsv4_stage_draft(worker->stage, &request, drafts, err) : DSV4_OK;
}
