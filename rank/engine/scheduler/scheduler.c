#include "rank/engine/scheduler/scheduler.h"

#include "rank/engine/scheduler/checkpoints.h"
#include "rank/engine/scheduler/feed.h"

enum { LEAST_CHUNK = 64 };
/* Before its own rows, a step costs about as much as this many rows of a prompt. */
enum { STEP_ROWS = 32 };

/* ---- running and waiting sequences ---- */

static bool is_decoding(const dsv4_sequence *sequence)
{
    return dsv4_sequence_unfed(sequence) <= 1 && !dsv4_sequence_scores(sequence) &&
           sequence->reply.finish == DSV4_UNFINISHED;
}

/* Only what is sampled must wait for the round before. */
static bool can_feed(const dsv4_sequence *sequence)
{
    return !sequence->is_paused &&
           (sequence->rounds_in_flight == 0 || sequence->fed < sequence->score_end);
}

/* Its prompt has no other sequences to keep the stages at work, so it takes whole chunks, and has
 * one in flight on each stage and on each link between them. */
static bool runs_one_sequence(const dsv4_scheduler *s)
{
    return s->queue.most_running == 1;
}

static void feed_rounds(dsv4_scheduler *s)
{
    for (size_t age = 0; age < s->queue.running_count; age++) {
        dsv4_sequence *sequence = s->queue.running[age];
        if (can_feed(sequence) && is_decoding(sequence))
            dsv4_scheduler_feed(s, sequence, NULL, s->step_rows);
    }
}

static void feed_prompts(dsv4_scheduler *s, const dsv4_sequence_group *group, size_t row_limit)
{
    for (size_t age = 0; age < s->queue.running_count; age++) {
        dsv4_sequence *sequence = s->queue.running[age];
        if (sequence->group == group && can_feed(sequence) && !is_decoding(sequence))
            dsv4_scheduler_feed(s, sequence, NULL, row_limit);
    }
}

/* Steps of unequal size leave stages idle, so the prompts at hand are spread over all of them. */
static size_t prompt_row_limit(const dsv4_scheduler *s)
{
    if (runs_one_sequence(s))
        return s->step_rows;
    size_t rows = 0, sequences = s->queue.running_count;
    for (size_t age = 0; age < s->queue.running_count; age++)
        rows += dsv4_sequence_unfed(s->queue.running[age]);
    for (const dsv4_sequence *next = s->queue.waiting; next && sequences++ < s->queue.most_running;
         next = next->next)
        rows += dsv4_reply_length(&next->reply);
    const size_t chunk = dsv4_max(LEAST_CHUNK, dsv4_ceil_div(rows, s->config.stages));
    return dsv4_min(s->step_rows, s->rows + chunk);
}

/* Finds the sequence a prefix to start from, and pages for the rest beside those that the running
 * ones are about to take. A sequence that is alone always fits. */
static bool find_start(dsv4_scheduler *s, const dsv4_sequence *sequence, dsv4_prefix_match *out)
{
    size_t promised = 0;
    for (size_t age = 0; age < s->queue.running_count; age++) {
        const dsv4_sequence *other = s->queue.running[age];
        promised += dsv4_pages_spanned(&s->slots.pages, other->fed,
                                       other->fed + dsv4_sequence_unfed(other) + 1);
    }
    const size_t length = dsv4_reply_length(&sequence->reply);
    dsv4_prefix_query query = {sequence->reply.history, dsv4_sequence_first_needed(sequence),
                               sequence->scope};
    if (dsv4_sequence_rates(sequence)) { /* one row is left to rate, so that it ends with a step */
        query.rated_count = dsv4_min(query.count, sequence->rate_end - 1);
        query.columns = sequence->ratings->columns;
        query.count = dsv4_min(query.count, sequence->rate_next);
    }
    *out = dsv4_prefix_cache_match(&s->slots.prefixes, query);
    const size_t pages = promised + dsv4_pages_spanned(&s->slots.pages, out->length, length);
    return dsv4_slots_free_pages(&s->slots, pages, out->prefix);
}

static void start(dsv4_scheduler *s, dsv4_sequence *sequence, dsv4_prefix_match match,
                  size_t row_limit)
{
    sequence->slot = dsv4_slots_take(&s->slots);
    s->counts.cached += match.length;
    if (sequence->reply.count == 0)
        sequence->cached = match.length;
    sequence->fed = match.length;
    for (; dsv4_sequence_rates(sequence) && sequence->rate_next < match.length;
         sequence->rate_next++) {
        const dsv4_ratings *known = match.prefix->ratings;
        dsv4_ratings_add(sequence->ratings,
                         known->rows + sequence->ratings->count * known->columns);
    }
    if (sequence->is_last_of_preamble)
        dsv4_prefix_cache_unpin(
            &s->slots.prefixes,
            (dsv4_prefix_query){sequence->reply.history, sequence->preamble, sequence->scope});
    sequence->is_serialized = sequence->keeps = false;
    sequence->drafts.count = 0;
    /* One that was preempted has lost the prefix at its prompt's end, and passes there again. */
    sequence->branch = !s->config.keeps_turns      ? 0
                       : sequence->reply.count > 0 ? sequence->reply.params.prompt_length
                                                   : match.branch;
    dsv4_choose_checkpoint(s, sequence);
    dsv4_scheduler_feed(s, sequence, match.prefix, row_limit);
}

/* A group may take a slot beyond its share only if no other lacks that one. */
static bool has_slot_for(const dsv4_scheduler *s, const dsv4_sequence_group *group)
{
    const size_t unused = s->queue.most_running - s->queue.running_count;
    if (!group || unused == 0)
        return unused > 0;
    const dsv4_slot_share share = dsv4_share_slots(&s->groups, s->queue.most_running);
    return group->running < share.each || unused > share.unmet;
}

/* False if a sequence lacks pages. */
static bool start_waiting(dsv4_scheduler *s, const dsv4_sequence_group *group, size_t row_limit)
{
    size_t checkpoints = dsv4_count_checkpoints(&s->queue);
    /* With more at once, new prefixes would push each other out unused. */
    const size_t most_checkpoints = s->config.limits.prefixes / 2;
    for (dsv4_sequence **link = &s->queue.waiting, *sequence; (sequence = *link);) {
        if (sequence->group != group ||
            (checkpoints > 0 && dsv4_awaits_checkpoint(&s->queue, sequence))) {
            link = &sequence->next;
            continue;
        }
        const bool is_crowded = checkpoints > 0 && checkpoints >= most_checkpoints;
        const bool is_first = group && group->running == 0;
        if (s->rows >= row_limit || (is_crowded && !is_first) || !has_slot_for(s, group))
            break;
        dsv4_prefix_match prefix;
        if (!find_start(s, sequence, &prefix))
            return false;
        dsv4_run_queue_start(&s->queue, link);
        start(s, sequence, prefix, row_limit);
        checkpoints += sequence->checkpoint > 0;
    }
    return true;
}

/* ---- a server's requests ---- */

/* Between steps. A sequence that makes way leaves its KV cache as a prefix, to go on from. */
static void share_slots(dsv4_scheduler *s)
{
    for (;;) {
        const dsv4_slot_share share = dsv4_share_slots(&s->groups, s->queue.most_running);
        if (share.unmet <= s->queue.most_running - s->queue.running_count)
            return;
        dsv4_sequence *surplus = dsv4_beyond_share(&s->queue, share.each);
        if (!surplus)
            return;
        dsv4_run_queue_remove(&s->queue, surplus);
        dsv4_slots_cache(&s->slots, surplus->slot, dsv4_sequence_prefix(surplus, true));
        dsv4_run_queue_add_first(&s->queue, surplus);
    }
}

/* The first request that has nothing running takes pages from those that run several sequences. */
static void share_pages(dsv4_scheduler *s)
{
    const dsv4_sequence_group *needy = s->groups.first;
    while (needy && needy->running > 0)
        needy = needy->next;
    const dsv4_sequence *next = needy ? s->queue.waiting : NULL;
    while (next && next->group != needy)
        next = next->next;
    dsv4_prefix_match unused;
    for (dsv4_sequence *surplus;
         next && (surplus = dsv4_beyond_share(&s->queue, 1)) && !find_start(s, next, &unused);)
        dsv4_scheduler_preempt(s, surplus);
}

/* A reply would crawl if each of its steps carried a chunk of a long prompt. So after a chunk, the
 * others decode for about as long as it took. */
static bool yields_to_others(const dsv4_scheduler *s, const dsv4_sequence_group *group)
{
    if (group->debt == 0 || s->flight->round_count + s->counts.steps_in_flight == 0)
        return false;
    for (size_t age = 0; age < s->queue.running_count; age++)
        if (s->queue.running[age]->group != group && is_decoding(s->queue.running[age]))
            return true;
    return false;
}

/* Others may pass a request that lacks pages only while it waits for an earlier one anyway. */
static bool may_pass(const dsv4_scheduler *s, const dsv4_sequence_group *group,
                     const dsv4_sequence_group *blocked)
{
    for (size_t age = 0; group->running == 0 && age < s->queue.running_count; age++)
        if (s->queue.running[age]->group->arrival <= blocked->arrival)
            return true;
    return false;
}

/* Requests that have nothing running come first, and otherwise those that have waited longest.
 * After a step that started some, the prompts under way come first, or they might never end. */
static void take_turns(dsv4_scheduler *s, size_t row_limit)
{
    const size_t paid = s->flight->round_count > 0 ? STEP_ROWS + s->rows : 0;
    for (dsv4_sequence_group *group = s->groups.first; group; group = group->next)
        group->debt -= dsv4_min(group->debt, paid);
    for (dsv4_sequence_group *group = s->groups.first; group && s->started_requests;
         group = group->next) {
        const size_t rows = s->rows;
        if (!yields_to_others(s, group))
            feed_prompts(s, group, row_limit);
        group->was_served = s->rows > rows;
        group->debt += s->rows - rows;
    }
    s->started_requests = false;
    const dsv4_sequence_group *blocked = NULL;
    for (int under_way = 0; under_way < 2; under_way++)
        for (dsv4_sequence_group *group = s->groups.first; group && s->rows < row_limit;
             group = group->next) {
            if (group->was_served || (group->running > 0) != under_way ||
                yields_to_others(s, group))
                continue;
            const size_t rows = s->rows, segments = s->slots.segment_count;
            feed_prompts(s, group, row_limit);
            if (group->waiting > 0 && (!blocked || may_pass(s, group, blocked)) &&
                !start_waiting(s, group, row_limit) && !blocked)
                blocked = group;
            group->debt = s->rows - rows;
            group->was_served = s->slots.segment_count > segments;
            s->started_requests |= group->was_served && !under_way;
        }
    dsv4_groups_rotate(&s->groups);
}

/* ---- a whole step ---- */

static void keep_prefixes(dsv4_scheduler *s)
{
    for (size_t age = 0; age < s->queue.running_count; age++) {
        dsv4_sequence *sequence = s->queue.running[age];
        /* The prefix is to have the ratings of all its tokens. */
        const bool awaits_ratings =
            sequence->ratings && sequence->ratings->count <= sequence->rate_next;
        if (sequence->checkpoint > 0 && sequence->fed == sequence->checkpoint && !awaits_ratings) {
            dsv4_prefix prefix = dsv4_sequence_prefix(
                sequence, sequence->checkpoint == sequence->reply.params.prompt_length &&
                              s->config.keeps_turns);
            prefix.is_spare = sequence->is_spare_checkpoint;
            prefix.is_pinned =
                sequence->checkpoint == sequence->preamble && !sequence->is_last_of_preamble;
            dsv4_slots_keep_copy(&s->slots, sequence->slot, prefix);
            dsv4_choose_checkpoint(s, sequence);
        } else if (sequence->keeps) {
            dsv4_slots_keep_copy(&s->slots, sequence->slot, dsv4_sequence_prefix(sequence, true));
        }
        sequence->keeps = false;
    }
}

static void begin_step(dsv4_scheduler *s)
{
    s->flight = &s->flights[s->counts.steps % dsv4_flight_count(s)];
    s->flight->round_count = s->flight->readout_count = s->flight->next_drafts = 0;
    s->rows = s->logit_rows = s->serialized_bytes = s->captured_bytes = s->prefetch.count = 0;
    dsv4_slots_begin_step(&s->slots);
}

void dsv4_scheduler_plan(dsv4_scheduler *s)
{
    const size_t depth = runs_one_sequence(s) ? dsv4_flight_count(s) : s->config.stages;
    if (s->counts.steps_in_flight == depth || dsv4_scheduler_share(s) == 0)
        return;
    share_slots(s);
    begin_step(s);
    keep_prefixes(s);
    share_pages(s);
    feed_rounds(s);
    const size_t row_limit = prompt_row_limit(s);
    if (s->groups.first) {
        take_turns(s, row_limit);
    } else {
        feed_prompts(s, NULL, row_limit);
        start_waiting(s, NULL, row_limit);
    }
}

void dsv4_scheduler_plan_starts(dsv4_scheduler *s)
{
    begin_step(s);
    dsv4_prefix_match prefix;
    for (dsv4_sequence *next;
         (next = s->queue.waiting) && has_slot_for(s, NULL) && find_start(s, next, &prefix);) {
        dsv4_run_queue_start(&s->queue, &s->queue.waiting);
        start(s, next, prefix, 0);
    }
}

dsv4_prefix *dsv4_scheduler_plan_prefix(dsv4_scheduler *s, const dsv4_prefix *wanted)
{
    begin_step(s);
    return dsv4_slots_reserve(&s->slots, *wanted);
}

bool dsv4_scheduler_take_step(dsv4_scheduler *s, dsv4_scheduled_step *out)
{
    if (s->slots.segment_count == 0)
        return false;
    *out = (dsv4_scheduled_step){
        .step = {s->slots.segments, s->slots.segment_count, s->tokens, s->prefetch},
        .serialized = s->serialized,
        .serialized_bytes = s->serialized_bytes};
    s->slots.segment_count = 0;
    s->flight->rows = s->rows;
    s->counts.steps++;
    s->counts.steps_in_flight++;
    return true;
}

const dsv4_flight *dsv4_scheduler_land(dsv4_scheduler *s)
{
    const size_t number = s->counts.steps - s->counts.steps_in_flight--;
    const dsv4_flight *flight = &s->flights[number % dsv4_flight_count(s)];
    s->counts.settled_rows += flight->rows;
    return flight;
}

/* ---- its life, and its sequences' ---- */

void dsv4_scheduler_init(dsv4_scheduler *s, const dsv4_scheduler_config *config, dsv4_arena *arena)
{
    const dsv4_limits *limits = &config->limits;
    const size_t parallel = dsv4_most_sequences(limits);
    *s = (dsv4_scheduler){.config = *config, .step_rows = limits->rows};
    dsv4_run_queue_init(&s->queue, parallel, arena);
    s->slots = dsv4_slots_plan(limits, config->page_positions, config->tail, arena);
    s->slots.prefixes.weighs = config->keeps_turns;
    s->flights = dsv4_arena_take(arena, dsv4_flight_count(s), sizeof *s->flights);
    for (size_t i = 0; s->flights && i < dsv4_flight_count(s); i++) {
        s->flights[i].rounds = dsv4_arena_take(arena, parallel, sizeof(dsv4_planned_round));
        s->flights[i].readouts = dsv4_arena_take(arena, parallel, sizeof(dsv4_planned_round));
    }
    s->tokens = dsv4_arena_take(arena, limits->rows, sizeof *s->tokens);
    s->serialized = dsv4_arena_take(arena, limits->serialized_bytes, 1);
}

void dsv4_scheduler_add(dsv4_scheduler *s, dsv4_sequence *sequence)
{
    dsv4_groups_enter(&s->groups, sequence->group);
    dsv4_run_queue_add(&s->queue, sequence);
}

void dsv4_scheduler_remove(dsv4_scheduler *s, dsv4_sequence *sequence)
{
    const bool has_slot = sequence->running;
    dsv4_run_queue_remove(&s->queue, sequence);
    dsv4_groups_leave(&s->groups, sequence->group);
    if (!has_slot)
        return;
    if ((s->config.keeps_turns || sequence->keeps) && sequence->reply.finish != DSV4_FINISH_ERROR)
        dsv4_slots_cache(&s->slots, sequence->slot, dsv4_sequence_prefix(sequence, true));
    else
        dsv4_slots_release(&s->slots, sequence->slot);
}
