#include "rank/engine/drafting.h"

#include <math.h>
#include <string.h>

#include "rank/engine/forced_drafts.h"

/* Drafts must not crowd out other sequences. */
static size_t room_for_drafts(const dsv4_scheduler *s)
{
    return dsv4_max(1, s->config.limits.logit_rows / dsv4_max(1, dsv4_scheduler_share(s))) - 1;
}

/* Drops the drafts that its constraint forbids, and takes the forced ones if those are no fewer. */
static void constrain_drafts(const dsv4_engine *engine, dsv4_sequence *sequence)
{
    dsv4_reply *reply = &sequence->reply;
    sequence->drafts.count =
        dsv4_reply_allowed(reply, sequence->drafts.tokens, sequence->drafts.count);
    const size_t wanted = engine->tokenizer ? dsv4_min(engine->drafts.most_forced,
                                                       room_for_drafts(&engine->scheduler))
                                            : 0;
    int32_t forced[DSV4_MAX_DRAFTS];
    size_t count = dsv4_forced_drafts(&reply->matcher, engine->tokenizer,
                                      dsv4_drafts_that_fit(reply, wanted), forced);
    count = dsv4_reply_allowed(reply, forced, count); /* the model may lack one of the tokens */
    sequence->has_forced_drafts = count > 0 && count >= sequence->drafts.count;
    if (!sequence->has_forced_drafts)
        return;
    memcpy(sequence->drafts.tokens, forced, count * sizeof *forced);
    sequence->drafts.count = count;
}

size_t dsv4_count_next_drafts(dsv4_engine *engine)
{
    const dsv4_scheduler *s = &engine->scheduler;
    const size_t rounds = dsv4_scheduler_share(s);
    if (!engine->drafts.source || s->flight->round_count == 0)
        return 0;
    if (rounds != engine->priced_rounds)
        engine->forward.price(engine->forward.context, rounds, engine->draft_length.costs);
    engine->priced_rounds = rounds;
    return dsv4_min(dsv4_draft_length_choose(&engine->draft_length), room_for_drafts(s));
}

static void draft_without_model(const dsv4_draft_config *config, dsv4_sequence *sequence)
{
    const dsv4_reply *reply = &sequence->reply;
    const dsv4_tokens *script = &config->script;
    dsv4_drafts *drafts = &sequence->drafts;
    if (config->source == DSV4_DRAFTS_BY_LOOKUP) {
        drafts->count =
            dsv4_lookup_propose(&sequence->lookup, reply->history, dsv4_reply_length(reply),
                                drafts->count, drafts->tokens);
        return;
    }
    drafts->count = dsv4_min(drafts->count, script->count - dsv4_min(script->count, reply->count));
    for (size_t i = 0; i < drafts->count; i++)
        drafts->tokens[i] = script->ids[reply->count + i];
}

dsv4_status dsv4_make_drafts(dsv4_engine *engine, dsv4_sequence *const *sequences,
                             const dsv4_draft_job *jobs, size_t count, dsv4_error *err)
{
    dsv4_draft_job for_model[DSV4_DRAFTED_TOGETHER];
    size_t asked = 0;
    for (size_t i = 0; i < count; i++) {
        dsv4_drafts *drafts = jobs[i].drafts;
        drafts->count = dsv4_drafts_that_fit(jobs[i].round.reply, drafts->count);
        for (size_t k = 0; k < drafts->count; k++)
            drafts->confidences[k] = NAN;
        if (drafts->count > 0 && engine->drafts.source == DSV4_DRAFTS_BY_MODEL)
            for_model[asked++] = jobs[i];
        else if (drafts->count > 0)
            draft_without_model(&engine->drafts, sequences[i]);
    }
    if (asked > 0)
        DSV4_TRY(engine->forward.draft(engine->forward.context, for_model, asked, err));
    for (size_t i = 0; i < count; i++) {
        if (jobs[i].drafts->count > 0)
            dsv4_draft_length_trim(&engine->draft_length, jobs[i].drafts);
        if (sequences[i]->reply.matcher.grammar)
            constrain_drafts(engine, sequences[i]);
    }
    return DSV4_OK;
}

/* A step's time runs from the return of the one before. Another rank's drafting in it was for the
 * next round, and counts with that. */
void dsv4_time_drafts(dsv4_engine *engine, const dsv4_flight *flight,
                      const dsv4_step_output *output)
{
    if (!engine->drafts.source || !engine->forward.clock)
        return;
    const size_t rounds = flight->round_count;
    const double now = engine->forward.clock(), start = engine->last_decoded;
    double seconds = now - start;
    size_t rows = 0;
    for (size_t i = 0; i < rounds; i++) {
        dsv4_sequence *sequence = flight->rounds[i].sequence;
        const double drafting = output->rounds ? output->rounds[i].draft_seconds : 0;
        seconds += sequence->draft_seconds - drafting;
        sequence->draft_seconds = drafting;
        rows += flight->rounds[i].segment.scores ? 0 : flight->rounds[i].segment.logit_rows;
    }
    const bool only_decodes = rounds > 0 && rows == flight->rows;
    engine->last_decoded = only_decodes ? now : 0;
    if (!only_decodes || start == 0 || seconds <= 0)
        return;
    if (4 * rounds > 5 * engine->timed_rounds + 4 || 5 * rounds + 4 < 4 * engine->timed_rounds ||
        engine->timed_rounds == 0) {
        dsv4_draft_length_forget_times(&engine->draft_length);
        engine->timed_rounds = rounds;
    }
    dsv4_draft_length_time(&engine->draft_length, (double)(rows - rounds) / (double)rounds,
                           seconds);
}
