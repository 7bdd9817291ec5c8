#include "rank/engine/scheduler/feed.h"

#include <string.h>

#include "rank/model/kv_cache/tail.h"
#include "rank/sample/serialized_reply.h"

/* ---- pages ---- */

static bool has_tokens_in_step(const dsv4_scheduler *s, size_t slot)
{
    for (size_t i = 0; i < s->slots.segment_count; i++)
        if (s->slots.segments[i].slot == slot && s->slots.segments[i].count > 0)
            return true;
    return false;
}

void dsv4_scheduler_preempt(dsv4_scheduler *s, dsv4_sequence *sequence)
{
    dsv4_run_queue_remove(&s->queue, sequence);
    dsv4_slots_clear(&s->slots, sequence->slot);
    dsv4_slots_release(&s->slots, sequence->slot);
    dsv4_run_queue_add_first(&s->queue, sequence);
    s->counts.preempted++;
}

/* A round in flight cannot be taken back, so then the needy one waits for the next step. */
static bool preempt_newest(dsv4_scheduler *s, const dsv4_sequence *needy)
{
    dsv4_sequence *newest = s->queue.running[s->queue.running_count - 1];
    if (newest == needy || newest->rounds_in_flight > 0 || has_tokens_in_step(s, newest->slot))
        return false;
    dsv4_scheduler_preempt(s, newest);
    return true;
}

static bool make_room(dsv4_scheduler *s, const dsv4_sequence *sequence, size_t rows)
{
    const size_t pages =
        dsv4_pages_lacking(&s->slots.pages, sequence->slot, sequence->fed, sequence->fed + rows);
    while (!dsv4_slots_free_pages(&s->slots, pages, NULL))
        if (!preempt_newest(s, sequence))
            return false;
    return true;
}

/* ---- feeding a sequence ---- */

static bool rates(const dsv4_sequence *sequence)
{
    return dsv4_sequence_scores(sequence) && sequence->reply.logprobs;
}

static bool needs_reply(const dsv4_sequence *sequence)
{
    return !dsv4_sequence_scores(sequence) || rates(sequence);
}

/* A job in which only rank 0 samples plans no room for them. */
static size_t bytes_to_serialize(const dsv4_scheduler *s, const dsv4_sequence *sequence)
{
    const bool travels = needs_reply(sequence) && s->config.limits.serialized_bytes > 0;
    return travels && !sequence->is_serialized ? dsv4_reply_serialized_bytes(&sequence->reply) : 0;
}

static size_t logit_rows_left(const dsv4_scheduler *s, const dsv4_sequence *sequence)
{
    const dsv4_limits *limits = &s->config.limits;
    const bool takes_round =
        s->flight->round_count < dsv4_scheduler_share(s) &&
        bytes_to_serialize(s, sequence) <= limits->serialized_bytes - s->serialized_bytes;
    return takes_round ? limits->logit_rows - s->logit_rows : 0;
}

static void begin_round(dsv4_scheduler *s, dsv4_sequence *sequence, dsv4_segment segment)
{
    s->flight->rounds[s->flight->round_count++] = (dsv4_planned_round){sequence, segment};
    sequence->rounds_in_flight++;
    const size_t bytes = bytes_to_serialize(s, sequence);
    if (bytes > 0)
        dsv4_reply_serialize(&sequence->reply, sequence->slot, s->serialized + s->serialized_bytes);
    s->serialized_bytes += bytes;
    sequence->is_serialized |= needs_reply(sequence);
}

/* A chunk ends where shallow tokens do, or at a checkpoint. Rows that need logits make it a round,
 * which gets as many of the sequence's drafts as fit. */
void dsv4_scheduler_feed(dsv4_scheduler *s, dsv4_sequence *sequence, const dsv4_prefix *parent,
                         size_t row_limit)
{
    const bool scores = dsv4_sequence_scores(sequence);
    const size_t fed = sequence->fed, checkpoint = sequence->checkpoint;
    const size_t first_logits = dsv4_sequence_first_logits(sequence);
    const size_t end = scores ? sequence->score_end : first_logits + 1;
    /* A cached prefix can be taken up again a little before its end, so it is exact from there. */
    const size_t shallow = dsv4_shallow_tokens(
        s->config.tail, fed, checkpoint > 0 ? checkpoint - DSV4_MAX_REWIND : first_logits + 1);
    const size_t ahead = shallow > 0 ? shallow : (checkpoint > 0 ? checkpoint : end) - fed;

    const size_t plain = first_logits - dsv4_min(first_logits, fed);
    const size_t room =
        dsv4_min(row_limit - dsv4_min(row_limit, s->rows), plain + logit_rows_left(s, sequence));
    size_t count = dsv4_min(ahead, room);
    size_t drafts = count > plain ? dsv4_min(sequence->draft_count, room - count) : 0;
    if (count > 0 && !make_room(s, sequence, count + drafts))
        count = drafts = 0;

    const dsv4_segment segment = {
        .slot = (uint32_t)sequence->slot,
        .position = (uint32_t)fed,
        .count = (uint32_t)(count + drafts),
        .logit_rows = (uint32_t)(count - dsv4_min(count, plain) + drafts),
        .forks = parent != NULL,
        .parent = parent ? (uint32_t)parent->slot : 0,
        .shallow = shallow > 0 && count > 0,
        .scores = scores,
        .rates = rates(sequence),
    };
    memcpy(s->tokens + s->rows, sequence->reply.history + fed, count * sizeof *s->tokens);
    memcpy(s->tokens + s->rows + count, sequence->drafts, drafts * sizeof *s->tokens);
    s->counts.computed += sequence->is_serialized && sequence->reply.count > 0 ? 0 : count;
    sequence->fed += count;
    if (segment.logit_rows > 0)
        begin_round(s, sequence, segment);
    if (count > 0 && sequence->fed < end)
        s->prefetch = (dsv4_prefetch_hint){sequence->reply.history + sequence->fed,
                                           dsv4_min(end - sequence->fed, s->step_rows)};
    if (count > 0 || segment.forks)
        dsv4_slots_add(&s->slots, segment);
    s->rows += segment.count;
    s->logit_rows += segment.logit_rows;
}
