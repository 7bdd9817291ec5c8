#include "rank/engine/scheduler/scheduler_internal.h"

enum { LEAST_QUEUE = 64 };

dsv4_status dsv4_scheduler_open(const dsv4_scheduler_options *options, dsv4_arena *arena,
                                dsv4_scheduler **out, dsv4_error *err)
{
    const dsv4_limits *limits = &options->limits;
    dsv4_scheduler *s = *out = dsv4_arena_take(arena, 1, sizeof *s);
    if (!s)
        return DSV4_NO_MEMORY(err);
    s->options = *options;
    const size_t parallel = dsv4_most_sequences(limits);
    dsv4_run_queue_init(&s->queue, parallel, arena);
    s->slots = dsv4_slots_plan(limits, options->page_positions, options->tail, arena);
    s->flights = dsv4_arena_take(arena, options->stages, sizeof *s->flights);
    for (size_t i = 0; s->flights && i < options->stages; i++)
        s->flights[i].rounds = dsv4_arena_take(arena, parallel, sizeof(dsv4_sequence *));
    s->tokens = dsv4_arena_take(arena, limits->rows, sizeof *s->tokens);
    s->serialized = dsv4_arena_take(arena, limits->serialized_bytes, 1);
    return arena->failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

dsv4_scheduler_counts dsv4_scheduler_count(const dsv4_scheduler *s)
{
    dsv4_scheduler_counts counts = s->counts;
    counts.waiting = s->queue.waiting_count;
    counts.running = s->queue.running_count;
    counts.share = dsv4_scheduler_share(s);
    counts.pages = s->slots.pages.count;
    counts.free_pages = s->slots.pages.free_count;
    return counts;
}

bool dsv4_scheduler_wants_more(const dsv4_scheduler *s)
{
    return s->queue.running_count + s->queue.waiting_count < s->queue.most_running + LEAST_QUEUE;
}

void dsv4_scheduler_add(dsv4_scheduler *s, dsv4_sequence *sequence)
{
    dsv4_groups_enter(&s->groups, sequence->group);
    dsv4_run_queue_add(&s->queue, sequence);
}

dsv4_prefix_cache *dsv4_scheduler_prefixes(dsv4_scheduler *s)
{
    return &s->slots.prefixes;
}

void dsv4_scheduler_forget(dsv4_scheduler *s, dsv4_prefix *prefix)
{
    dsv4_slots_release_prefix(&s->slots, prefix);
}

/* ---- what comes of a step ---- */

typedef struct {
    dsv4_scheduler *scheduler;
    dsv4_sequence *sequence;
} emitter;

static dsv4_status emit(void *context, int32_t token, dsv4_error *err)
{
    const emitter *e = context;
    const dsv4_scheduler_hooks *hooks = &e->scheduler->options.hooks;
    e->scheduler->counts.generated++;
    return hooks->emit(hooks->context, e->sequence, token, err);
}

static dsv4_status commit(dsv4_scheduler *s, dsv4_sequence *sequence, const dsv4_round_output *next,
                          dsv4_error *err)
{
    const dsv4_decode_hooks hooks = {&(emitter){s, sequence}, .emit = emit};
    size_t accepted = 0;
    sequence->keeps = s->options.keeps_turns && sequence->reply.count == 0;
    DSV4_TRY(dsv4_commit_round(&sequence->reply, next, sequence->drafts, sequence->draft_count,
                               &hooks, &accepted, err));
    s->counts.decode.rounds++;
    s->counts.decode.drafted += sequence->draft_count;
    s->counts.decode.accepted += accepted;
    if (sequence->draft_count > 0)
        dsv4_draft_length_learn(s->options.draft_length, sequence->draft_count, accepted);
    sequence->fed = dsv4_reply_length(&sequence->reply) - 1;
    return DSV4_OK;
}

static dsv4_status take_ratings(dsv4_scheduler *s, dsv4_sequence *sequence,
                                const dsv4_round_output *next, dsv4_error *err)
{
    const dsv4_scheduler_hooks *hooks = &s->options.hooks;
    if (sequence->scores) {
        sequence->reply.fault = next->fault;
        DSV4_TRY(dsv4_explain_sample_fault(next->fault, err));
    }
    for (size_t row = 0; sequence->scores && row < sequence->scored_rows; row++) {
        const size_t position = sequence->fed - sequence->scored_rows + row + 1;
        dsv4_logprobs own;
        if (next->logits)
            DSV4_TRY(dsv4_reply_rate(&sequence->reply, position,
                                     next->logits + row * sequence->reply.sampler.vocabulary, &own,
                                     err));
        hooks->rate(hooks->context, sequence, position, next->logits ? &own : &next->logprobs[row]);
    }
    sequence->scores &= dsv4_sequence_unfed(sequence) > 1;
    sequence->scored_rows = 0;
    return DSV4_OK;
}

static dsv4_status finish(dsv4_scheduler *s, dsv4_sequence *sequence, dsv4_error *err)
{
    dsv4_scheduler_stop(s, sequence);
    dsv4_groups_leave(&s->groups, sequence->group);
    if (s->options.keeps_turns && sequence->reply.finish != DSV4_FINISH_ERROR)
        dsv4_slots_cache(&s->slots, sequence->slot, dsv4_sequence_prefix(sequence, true));
    else
        dsv4_slots_release(&s->slots, sequence->slot);
    return s->options.hooks.finish(s->options.hooks.context, sequence, err);
}

dsv4_status dsv4_scheduler_settle(dsv4_scheduler *s, const dsv4_step_output *answer,
                                  dsv4_error *err)
{
    const dsv4_scheduler_hooks *hooks = &s->options.hooks;
    const dsv4_flight *landed =
        &s->flights[(s->counts.steps - s->counts.steps_in_flight--) % s->options.stages];
    for (size_t round = 0, row = 0; round < landed->round_count; round++) {
        dsv4_sequence *sequence = landed->rounds[round];
        const bool scored = sequence->scored_rows > 0;
        const size_t rows = scored ? sequence->scored_rows : 1 + sequence->draft_count;
        const dsv4_round_output next =
            dsv4_round_output_of(answer, round, row, rows, sequence->reply.sampler.vocabulary);
        row += rows;
        sequence->in_round = false;
        const dsv4_status status = (scored ? take_ratings : commit)(s, sequence, &next, err);
        if (status != DSV4_OK && sequence->reply.fault.outcome == DSV4_SAMPLED)
            return status;
        if (status != DSV4_OK) {
            sequence->reply.finish = DSV4_FINISH_ERROR;
            sequence->scores = false;
        }

        sequence->draft_count =
            dsv4_drafts_that_fit(&sequence->reply, scored ? 0 : landed->next_drafts);
        if (sequence->draft_count > 0)
            DSV4_TRY(hooks->draft(hooks->context, sequence,
                                  answer->outcomes ? &answer->outcomes[round] : NULL,
                                  sequence->drafts, &sequence->draft_count, err));
        if (sequence->reply.finish != DSV4_UNFINISHED && !sequence->scores)
            DSV4_TRY(finish(s, sequence, err));
    }
    return DSV4_OK;
}

dsv4_status dsv4_scheduler_cancel(dsv4_scheduler *s, dsv4_sequence *sequence, dsv4_error *err)
{
    sequence->reply.finish = DSV4_FINISH_CANCELLED;
    sequence->scores = false;
    if (sequence->running)
        return sequence->in_round ? DSV4_OK : finish(s, sequence, err);
    dsv4_run_queue_remove(&s->queue, sequence);
    dsv4_groups_leave(&s->groups, sequence->group);
    return s->options.hooks.finish(s->options.hooks.context, sequence, err);
}
