/* Adds one sequence's tokens to the step that is being planned, and finds pages for them. */
#include <string.h>

#include "rank/engine/scheduler/scheduler_internal.h"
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
    dsv4_scheduler_stop(s, sequence);
    dsv4_slots_clear(&s->slots, sequence->slot);
    dsv4_slots_release(&s->slots, sequence->slot);
    dsv4_run_queue_add_first(&s->queue, sequence);
    s->counts.dropped++;
}

/* A round in flight cannot be taken back, so then the needy one waits for the next step. */
static bool drop_newest(dsv4_scheduler *s, const dsv4_sequence *needy)
{
    dsv4_sequence *newest = s->queue.running[s->queue.running_count - 1];
    if (newest == needy || newest->in_round || has_tokens_in_step(s, newest->slot))
        return false;
    dsv4_scheduler_preempt(s, newest);
    return true;
}

static bool make_room(dsv4_scheduler *s, const dsv4_sequence *sequence, size_t rows)
{
    const size_t pages = dsv4_pages_spanned(&s->slots.pages, sequence->fed, sequence->fed + rows);
    while (!dsv4_slots_free_pages(&s->slots, pages, NULL))
        if (!drop_newest(s, sequence))
            return false;
    return true;
}

/* ---- feeding a sequence ---- */

static bool has_room_for_round(const dsv4_scheduler *s, const dsv4_sequence *sequence)
{
    const dsv4_limits *limits = &s->options.limits;
    return s->flight->round_count < dsv4_scheduler_share(s) && s->logit_rows < limits->logit_rows &&
           (sequence->is_serialized || dsv4_reply_serialized_bytes(&sequence->reply) <=
                                           limits->serialized_bytes - s->serialized_bytes);
}

static void begin_round(dsv4_scheduler *s, dsv4_sequence *sequence)
{
    s->flight->rounds[s->flight->round_count++] = sequence;
    sequence->in_round = true;
    if (sequence->is_serialized)
        return;
    dsv4_reply_serialize(&sequence->reply, sequence->slot, s->serialized + s->serialized_bytes);
    s->serialized_bytes += dsv4_reply_serialized_bytes(&sequence->reply);
    sequence->is_serialized = true;
}

/* A kept prefix can be taken up again a little before its end, so it must be exact from there. */
static size_t shallow_tokens(const dsv4_scheduler *s, const dsv4_sequence *sequence)
{
    const size_t checkpoint = sequence->checkpoint;
    return dsv4_shallow_tokens(s->options.tail, sequence->fed,
                               checkpoint > 0 ? checkpoint - DSV4_MAX_REWIND
                                              : dsv4_reply_length(&sequence->reply));
}

static void add_segment(dsv4_scheduler *s, dsv4_segment segment)
{
    dsv4_slots_add(&s->slots, segment);
    s->rows += segment.count;
    s->logit_rows += segment.logit_rows;
}

/* Each chunk is a round, since the rank that rates it needs the reply. */
static void feed_to_score(dsv4_scheduler *s, dsv4_sequence *sequence, dsv4_segment segment,
                          size_t rows_left)
{
    const size_t count = dsv4_min(dsv4_min(dsv4_sequence_unfed(sequence) - 1, rows_left),
                                  s->options.limits.logit_rows - s->logit_rows);
    if (count == 0 || !has_room_for_round(s, sequence) || !make_room(s, sequence, count))
        return;
    memcpy(s->tokens + s->rows, sequence->reply.history + sequence->fed, count * sizeof(int32_t));
    segment.count = segment.logit_rows = (uint32_t)count;
    segment.scores = true;
    begin_round(s, sequence);
    add_segment(s, segment);
    sequence->scored_rows = count;
    sequence->fed += count;
    s->counts.read += count;
}

/* The step that feeds its last token has its round, with as many of its drafts as fit. */
static void feed_to_draw(dsv4_scheduler *s, dsv4_sequence *sequence, dsv4_segment segment,
                         size_t rows_left)
{
    const size_t unfed = dsv4_sequence_unfed(sequence);
    const size_t shallow = shallow_tokens(s, sequence);
    const size_t ahead = shallow > 0                ? shallow
                         : sequence->checkpoint > 0 ? sequence->checkpoint - sequence->fed
                                                    : unfed - !has_room_for_round(s, sequence);
    size_t count = dsv4_min(ahead, rows_left);
    if (count == unfed)
        sequence->draft_count =
            dsv4_min(sequence->draft_count,
                     dsv4_min(rows_left - count, s->options.limits.logit_rows - s->logit_rows - 1));
    if (count > 0 && !make_room(s, sequence, count + sequence->draft_count))
        count = 0;

    memcpy(s->tokens + s->rows, sequence->reply.history + sequence->fed, count * sizeof(int32_t));
    s->counts.read += sequence->is_serialized && sequence->reply.count > 0 ? 0 : count;
    if (count == unfed) {
        memcpy(s->tokens + s->rows + count, sequence->drafts,
               sequence->draft_count * sizeof(int32_t));
        segment.logit_rows = (uint32_t)(1 + sequence->draft_count);
        segment.count = (uint32_t)sequence->draft_count;
        begin_round(s, sequence);
    }
    segment.count += (uint32_t)count;
    segment.shallow = shallow > 0 && count > 0;
    sequence->fed += count;
    if (count > 0 && count < unfed)
        s->prefetch = (dsv4_prefetch_hint){sequence->reply.history + sequence->fed,
                                           dsv4_min(unfed - count, s->options.limits.rows)};
    if (count > 0 || segment.forks)
        add_segment(s, segment);
}

void dsv4_scheduler_feed(dsv4_scheduler *s, dsv4_sequence *sequence, const dsv4_prefix *parent,
                         size_t row_limit)
{
    const size_t rows_left = row_limit - dsv4_min(row_limit, s->rows);
    const dsv4_segment segment = {(uint32_t)sequence->slot, (uint32_t)sequence->fed,
                                  .forks = parent != NULL,
                                  .parent = parent ? (uint32_t)parent->slot : 0};
    (sequence->scores ? feed_to_score : feed_to_draw)(s, sequence, segment, rows_left);
}
