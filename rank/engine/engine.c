#include "rank/engine/engine.h"

#include <string.h>

#include "rank/engine/drafting.h"
#include "rank/engine/readouts.h"

dsv4_status dsv4_engine_open(const dsv4_engine_config *config, dsv4_arena *arena, dsv4_engine *out,
                             dsv4_error *err)
{
    *out = (dsv4_engine){.forward = config->forward,
                         .drafts = config->drafts,
                         .tokenizer = config->tokenizer,
                         .draft_length =
                             dsv4_draft_length_start(config->drafts.least, config->drafts.most)};
    dsv4_scheduler_init(&out->scheduler, &config->scheduler, arena);
    return arena->failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

void dsv4_engine_free(dsv4_engine *engine)
{
    dsv4_prefix_cache_free(&engine->scheduler.slots.prefixes);
}

dsv4_engine_counts dsv4_engine_count(const dsv4_engine *engine)
{
    const dsv4_scheduler *s = &engine->scheduler;
    dsv4_engine_counts counts = s->counts;
    counts.waiting = s->queue.waiting_count;
    counts.running = s->queue.running_count;
    counts.pages = s->slots.pages.count;
    counts.free_pages = s->slots.pages.free_count;
    for (size_t i = 0; i < s->slots.prefixes.count; i++)
        counts.prefixes += s->slots.prefixes.at[i].length > 0;
    return counts;
}

bool dsv4_engine_is_idle(const dsv4_engine *engine)
{
    return dsv4_scheduler_share(&engine->scheduler) + engine->scheduler.counts.steps_in_flight == 0;
}

void dsv4_engine_limit_rows(dsv4_engine *engine, size_t rows)
{
    engine->scheduler.step_rows = dsv4_min(rows, engine->scheduler.config.limits.rows);
}

void dsv4_engine_limit_sequences(dsv4_engine *engine, size_t sequences)
{
    dsv4_scheduler *s = &engine->scheduler;
    s->queue.most_running = dsv4_min(sequences, dsv4_most_sequences(&s->config.limits));
}

/* ---- a sequence's start and end ---- */

static bool is_done(const dsv4_sequence *sequence)
{
    return sequence->reply.finish != DSV4_UNFINISHED && !dsv4_sequence_scores(sequence) &&
           !dsv4_sequence_rates(sequence) && !dsv4_sequence_captures(sequence) &&
           !dsv4_sequence_is_in_flight(sequence);
}

static dsv4_status give_back(dsv4_sequence *sequence, dsv4_error *err)
{
    return sequence->hooks->on_finish ? sequence->hooks->on_finish(sequence, err) : DSV4_OK;
}

static dsv4_status finish_if_done(dsv4_engine *engine, dsv4_sequence *sequence, dsv4_error *err)
{
    if (!is_done(sequence))
        return DSV4_OK;
    dsv4_scheduler_remove(&engine->scheduler, sequence);
    return give_back(sequence, err);
}

static void cut_short(dsv4_sequence *sequence, dsv4_finish why)
{
    sequence->reply.finish = why;
    sequence->score_end = sequence->rate_end = sequence->capture_end = 0;
    sequence->checkpoint = 0;
}

dsv4_status dsv4_engine_add(dsv4_engine *engine, dsv4_sequence *sequence, dsv4_error *err)
{
    const size_t length = sequence->reply.params.prompt_length;
    sequence->engine = engine;
    sequence->rate_end = sequence->ratings ? length - 1 : 0;
    if (sequence->captures) {
        sequence->capture_next = engine->scheduler.config.tracks->has_all_rows ? 0 : length - 1;
        sequence->capture_end = length;
    }
    if (is_done(sequence))
        return give_back(sequence, err);
    dsv4_reply *reply = &sequence->reply;
    if (engine->drafts.source == DSV4_DRAFTS_BY_LOOKUP)
        sequence->lookup = dsv4_lookup_plan(reply->params.prompt_length + reply->params.limit,
                                            &reply->sampler.arena);
    dsv4_scheduler_add(&engine->scheduler, sequence);
    return DSV4_OK;
}

dsv4_status dsv4_sequence_cancel(dsv4_sequence *sequence, dsv4_error *err)
{
    if (sequence->reply.finish != DSV4_FINISH_ERROR)
        cut_short(sequence, DSV4_FINISH_CANCELLED);
    return finish_if_done(sequence->engine, sequence, err);
}

/* ---- what comes of a step ---- */

static dsv4_round_output output_of_round(const dsv4_step_output *output, size_t round,
                                         size_t first_row, size_t vocabulary)
{
    if (output->logits || !output->rounds)
        return (dsv4_round_output){output->logits ? output->logits + first_row * vocabulary : NULL};
    const dsv4_round_result *result = &output->rounds[round];
    return (dsv4_round_output){.tokens = result->tokens,
                               .token_count = result->token_count,
                               .logprobs = output->logprobs ? output->logprobs + first_row : NULL,
                               .mu = result->mu,
                               .fault = result->fault};
}

static dsv4_status take_scores(const dsv4_planned_round *round, const dsv4_round_output *output,
                               dsv4_error *err)
{
    dsv4_sequence *sequence = round->sequence;
    if (!dsv4_sequence_scores(sequence))
        return DSV4_OK;
    const size_t position = sequence->score_first, rows = round->segment.logit_rows;
    sequence->score_first += rows;
    return sequence->hooks->on_scores(sequence, position, rows, output, err);
}

static dsv4_status on_token(void *context, dsv4_error *err)
{
    dsv4_sequence *sequence = context;
    return sequence->hooks->on_token ? sequence->hooks->on_token(sequence, err) : DSV4_OK;
}

static dsv4_status take_tokens(dsv4_engine *engine, const dsv4_planned_round *planned,
                               const dsv4_round_output *output, dsv4_error *err)
{
    dsv4_sequence *sequence = planned->sequence;
    dsv4_reply *reply = &sequence->reply;
    const size_t before = reply->count;
    dsv4_round round = {sequence->drafts.tokens, planned->segment.logit_rows - 1, on_token,
                        sequence};
    sequence->keeps = engine->scheduler.config.keeps_turns && before == 0;
    DSV4_TRY(dsv4_reply_commit_round(reply, output, &round, err));
    sequence->fed = dsv4_reply_length(reply) - 1;

    dsv4_engine_counts *counts = &engine->scheduler.counts;
    counts->generated += reply->count - before;
    counts->rounds += before > 0;
    counts->drafted += round.draft_count;
    counts->accepted += round.accepted;
    if (!sequence->has_forced_drafts)
        dsv4_draft_length_learn(&engine->draft_length, &sequence->drafts, round.draft_count,
                                round.accepted);
    return DSV4_OK;
}

/* After what only rank 0 sees, the other ranks may hold tokens that it has discarded. */
static bool is_same_on_all_ranks(const dsv4_reply *reply)
{
    return reply->finish == DSV4_UNFINISHED || reply->finish == DSV4_FINISH_END_TOKEN ||
           reply->finish == DSV4_FINISH_LENGTH;
}

/* Before the step's rounds, since a prompt is rated by the time of its first token. */
static dsv4_status settle_readouts(dsv4_engine *engine, const dsv4_flight *flight,
                                   const dsv4_step_output *output, dsv4_error *err)
{
    dsv4_take_ratings(flight, output);
    DSV4_TRY(dsv4_take_tracks(flight, engine->scheduler.config.tracks, output, err));
    for (size_t i = 0; i < flight->readout_count; i++) {
        dsv4_sequence *sequence = flight->readouts[i].sequence;
        sequence->readouts_in_flight--;
        if (sequence->reply.fault.status != DSV4_SAMPLED)
            cut_short(sequence, DSV4_FINISH_ERROR);
        DSV4_TRY(finish_if_done(engine, sequence, err));
    }
    return DSV4_OK;
}

/* Rounds that wait to be drafted for. They count as in flight, so that no hook can finish them. */
typedef struct {
    size_t count;
    dsv4_sequence *sequences[DSV4_DRAFTED_TOGETHER];
    dsv4_draft_job jobs[DSV4_DRAFTED_TOGETHER];
} undrafted;

static dsv4_status draft_and_release(dsv4_engine *engine, undrafted *waiting, dsv4_error *err)
{
    const size_t count = waiting->count;
    waiting->count = 0;
    DSV4_TRY(dsv4_make_drafts(engine, waiting->sequences, waiting->jobs, count, err));
    for (size_t i = 0; i < count; i++) {
        waiting->sequences[i]->rounds_in_flight--;
        DSV4_TRY(finish_if_done(engine, waiting->sequences[i], err));
    }
    return DSV4_OK;
}

dsv4_status dsv4_engine_settle(dsv4_engine *engine, dsv4_error *err)
{
    const dsv4_forward *forward = &engine->forward;
    dsv4_step_output all;
    DSV4_TRY(forward->collect(forward->context, &all, err));
    engine->scheduler.counts.expert_hits = all.expert_counts.hits;
    engine->scheduler.counts.expert_misses = all.expert_counts.misses;
    const dsv4_flight *flight = dsv4_scheduler_land(&engine->scheduler);
    dsv4_time_drafts(engine, flight, &all);
    DSV4_TRY(settle_readouts(engine, flight, &all, err));
    undrafted waiting = {0};
    for (size_t i = 0, row = 0; i < flight->round_count; i++) {
        const dsv4_planned_round *round = &flight->rounds[i];
        dsv4_sequence *sequence = round->sequence;
        dsv4_reply *reply = &sequence->reply;
        const bool scores = round->segment.scores;
        const dsv4_round_output output = output_of_round(&all, i, row, reply->sampler.vocabulary);
        row += round->segment.logit_rows;
        sequence->rounds_in_flight--;

        const dsv4_status status =
            scores ? take_scores(round, &output, err) : take_tokens(engine, round, &output, err);
        if (status != DSV4_OK && reply->fault.status == DSV4_SAMPLED)
            return status;
        if (status != DSV4_OK)
            cut_short(sequence, DSV4_FINISH_ERROR);

        const dsv4_committed committed = {sequence->slot, reply,
                                          all.rounds ? all.rounds + i : NULL};
        if (!scores && forward->confirm && is_same_on_all_ranks(reply))
            forward->confirm(forward->context, committed);
        sequence->drafts.count = 0;
        if (scores || reply->finish != DSV4_UNFINISHED) {
            DSV4_TRY(finish_if_done(engine, sequence, err));
            continue;
        }
        sequence->rounds_in_flight++;
        sequence->drafts.count = flight->next_drafts;
        waiting.sequences[waiting.count] = sequence;
        waiting.jobs[waiting.count++] = (dsv4_draft_job){committed, &sequence->drafts};
        if (waiting.count == DSV4_DRAFTED_TOGETHER)
            DSV4_TRY(draft_and_release(engine, &waiting, err));
    }
    return draft_and_release(engine, &waiting, err);
}

/* ---- the loop ---- */

static dsv4_status submit_step(dsv4_engine *engine, dsv4_scheduled_step *step, dsv4_error *err)
{
    const size_t drafts = engine->scheduler.flight->next_drafts = dsv4_count_next_drafts(engine);
    step->next_drafts = engine->drafts.source == DSV4_DRAFTS_BY_MODEL ? drafts : 0;
    return engine->forward.submit(engine->forward.context, step, err);
}

dsv4_status dsv4_engine_submit(dsv4_engine *engine, bool *has_submitted, dsv4_error *err)
{
    dsv4_scheduler *s = &engine->scheduler;
    dsv4_scheduled_step step;
    dsv4_scheduler_plan(s);
    if (dsv4_scheduler_take_step(s, &step)) {
        *has_submitted = true;
        return submit_step(engine, &step, err);
    }
    bool is_paused = false;
    for (size_t age = 0; age < s->queue.running_count; age++)
        is_paused |= s->queue.running[age]->is_paused;
    return s->counts.steps_in_flight > 0 || is_paused || dsv4_engine_is_idle(engine)
               ? DSV4_OK
               : DSV4_FAIL(err, "the scheduler can run none of its %zu sequences",
                           s->queue.running_count + s->queue.waiting_count);
}

dsv4_status dsv4_engine_step(dsv4_engine *engine, dsv4_error *err)
{
    bool has_submitted = false;
    DSV4_TRY(dsv4_engine_submit(engine, &has_submitted, err));
    const bool settles = !has_submitted && engine->scheduler.counts.steps_in_flight > 0;
    return settles ? dsv4_engine_settle(engine, err) : DSV4_OK;
}

dsv4_status dsv4_engine_drain(dsv4_engine *engine, dsv4_error *err)
{
    while (engine->scheduler.counts.steps_in_flight > 0)
        DSV4_TRY(dsv4_engine_settle(engine, err));
    return DSV4_OK;
}

dsv4_status dsv4_engine_run_planned(dsv4_engine *engine, dsv4_error *err)
{
    dsv4_scheduled_step step;
    if (dsv4_scheduler_take_step(&engine->scheduler, &step))
        DSV4_TRY(submit_step(engine, &step, err));
    return dsv4_engine_drain(engine, err);
}
