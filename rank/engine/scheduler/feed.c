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
    if (newest == needy || dsv4_sequence_is_in_flight(newest) ||
        has_tokens_in_step(s, newest->slot))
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

static bool needs_reply(const dsv4_sequence *sequence)
{
    return !dsv4_sequence_scores(sequence);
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

/* ---- what is read out ---- */

/* Of `count` rows from `position`, those from *next up to `end`. It moves *next on. */
static dsv4_row_range take_rows(size_t position, size_t count, size_t *next, size_t end)
{
    const size_t first = *next;
    *next = dsv4_max(first, dsv4_min(end, position + count));
    return *next > first ? (dsv4_row_range){(uint32_t)(first - position), (uint32_t)(*next - first)}
                         : (dsv4_row_range){0};
}

static size_t bytes_to_capture(const dsv4_scheduler *s, size_t rows, size_t stream_rows)
{
    const dsv4_segment some = {.captured.count = (uint32_t)rows,
                               .stream_rows = (uint32_t)stream_rows};
    return dsv4_captured_bytes(s->config.tracks, DSV4_MAX_LAYERS, &some, 1);
}

/* How many rows the sequence can have before the step's room for tracks runs out. */
static size_t rows_to_capture(const dsv4_scheduler *s, const dsv4_sequence *sequence)
{
    if (!dsv4_sequence_captures(sequence))
        return SIZE_MAX;
    const size_t room = dsv4_capture_capacity(s->config.tracks) - s->captured_bytes;
    const size_t last = bytes_to_capture(s, 1, 1),
                 other = bytes_to_capture(s, 1, s->config.tracks->has_all_streams);
    const size_t rows = room < last ? 0 : 1 + (room - last) / dsv4_max(other, 1);
    return sequence->capture_next + rows >= sequence->capture_end
               ? SIZE_MAX
               : sequence->capture_next + rows - sequence->fed;
}

static void plan_readout(dsv4_scheduler *s, dsv4_sequence *sequence, dsv4_segment *segment)
{
    segment->rated =
        take_rows(segment->position, segment->count, &sequence->rate_next, sequence->rate_end);
    segment->captured = take_rows(segment->position, segment->count, &sequence->capture_next,
                                  sequence->capture_end);
    if (segment->rated.count > 0) {
        segment->alternatives = (uint32_t)sequence->ratings->columns - 1;
        segment->next_token = sequence->reply.history[sequence->rate_next];
    }
    if (segment->captured.count > 0) {
        segment->stream_rows = s->config.tracks->has_all_streams
                                   ? segment->captured.count
                                   : !dsv4_sequence_captures(sequence);
        s->captured_bytes += bytes_to_capture(s, segment->captured.count, segment->stream_rows);
    }
    if (!dsv4_segment_reads_out(segment))
        return;
    s->flight->readouts[s->flight->readout_count++] = (dsv4_planned_round){sequence, *segment};
    sequence->readouts_in_flight++;
}

/* ---- a segment ---- */

/* Up to where it is to be fed, without waiting for a token. */
static size_t end_of_feeding(const dsv4_sequence *sequence)
{
    if (dsv4_sequence_scores(sequence))
        return sequence->score_end;
    if (sequence->reply.finish == DSV4_UNFINISHED)
        return dsv4_reply_length(&sequence->reply);
    return dsv4_max(sequence->fed, dsv4_max(sequence->rate_end, sequence->capture_end));
}

/* How many tokens it has when it must be exact. A cached prefix can be taken up again a little
 * before its end, so it is exact from there. */
static size_t exact_length(const dsv4_sequence *sequence)
{
    size_t length = dsv4_sequence_first_needed(sequence) + 1;
    if (dsv4_sequence_rates(sequence))
        length = dsv4_min(length, sequence->rate_next + 1);
    return sequence->checkpoint > 0 ? dsv4_min(length, sequence->checkpoint - DSV4_MAX_REWIND)
                                    : length;
}

/* A chunk ends where shallow tokens do, or at a checkpoint. Rows that need logits make it a round,
 * which gets as many of the sequence's drafts as fit. */
void dsv4_scheduler_feed(dsv4_scheduler *s, dsv4_sequence *sequence, const dsv4_prefix *parent,
                         size_t row_limit)
{
    const bool scores = dsv4_sequence_scores(sequence);
    const size_t fed = sequence->fed, checkpoint = sequence->checkpoint,
                 end = end_of_feeding(sequence);
    const size_t first_logits = scores || sequence->reply.finish == DSV4_UNFINISHED
                                    ? dsv4_sequence_first_logits(sequence)
                                    : end;
    const size_t shallow = dsv4_shallow_tokens(s->config.tail, fed, exact_length(sequence));
    const size_t ahead = dsv4_min(end - fed, shallow > 0      ? shallow
                                             : checkpoint > 0 ? checkpoint - fed
                                                              : SIZE_MAX);

    const size_t plain = first_logits - dsv4_min(first_logits, fed);
    const size_t room =
        dsv4_min(row_limit - dsv4_min(row_limit, s->rows), plain + logit_rows_left(s, sequence));
    size_t count = dsv4_min(dsv4_min(ahead, room), rows_to_capture(s, sequence));
    size_t drafts = count > plain ? dsv4_min(sequence->drafts.count, room - count) : 0;
    if (count > 0 && !make_room(s, sequence, count + drafts))
        count = drafts = 0;

    dsv4_segment segment = {
        .slot = (uint32_t)sequence->slot,
        .position = (uint32_t)fed,
        .count = (uint32_t)(count + drafts),
        .logit_rows = (uint32_t)(count - dsv4_min(count, plain) + drafts),
        .forks = parent != NULL,
        .parent = parent ? (uint32_t)parent->slot : 0,
        .shallow = shallow > 0 && count > 0,
        .scores = scores,
    };
    plan_readout(s, sequence, &segment);
    memcpy(s->tokens + s->rows, sequence->reply.history + fed, count * sizeof *s->tokens);
    memcpy(s->tokens + s->rows + count, sequence->drafts.tokens, drafts * sizeof *s->tokens);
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
