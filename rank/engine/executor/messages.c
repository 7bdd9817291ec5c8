#include "rank/engine/executor/messages.h"

#include <string.h>

static size_t after(size_t offset, size_t count, size_t item_bytes)
{
    return dsv4_round_up(offset + count * item_bytes, DSV4_MESSAGE_ALIGNMENT);
}

/* ---- frames ---- */

/* Followed by the segments, the tokens, the prefetch hint, the digests, the new replies and the
 * captured tracks. */
typedef struct {
    alignas(DSV4_MESSAGE_ALIGNMENT) uint64_t number;
    uint32_t digest_count, segment_count;
    uint64_t next_drafts, serialized_bytes, prefetch_count, captured_bytes;
    dsv4_expert_counts expert_counts;
} frame_header;

typedef struct {
    size_t tokens, prefetch, digests, serialized, captured, end;
} frame_layout;

static frame_layout lay_out_frame(size_t segments, size_t rows, size_t prefetch, size_t digests,
                                  size_t serialized_bytes, size_t captured_bytes)
{
    frame_layout at = {after(sizeof(frame_header), segments, sizeof(dsv4_segment))};
    at.prefetch = after(at.tokens, rows, sizeof(int32_t));
    at.digests = after(at.prefetch, prefetch, sizeof(int32_t));
    at.serialized = after(at.digests, digests, sizeof(dsv4_reply_digest));
    at.captured = after(at.serialized, serialized_bytes, 1);
    at.end = after(at.captured, captured_bytes, 1);
    return at;
}

/* Of its arrays, only the segments are read. */
static frame_layout layout_of(const dsv4_frame *frame)
{
    const dsv4_step *step = &frame->scheduled.step;
    return lay_out_frame(step->segment_count, dsv4_step_rows(step), step->prefetch.count,
                         frame->digest_count, frame->scheduled.serialized_bytes,
                         frame->captured_bytes);
}

size_t dsv4_frame_bytes(const dsv4_frame *frame)
{
    return layout_of(frame).end;
}

size_t dsv4_frame_captured_offset(const dsv4_frame *frame)
{
    return layout_of(frame).captured;
}

size_t dsv4_frame_most_bytes(const dsv4_limits *limits, size_t captured_bytes)
{
    const size_t rows = limits->rows;
    return lay_out_frame(dsv4_most_segments(limits), rows, rows, limits->slots,
                         limits->serialized_bytes, captured_bytes)
        .end;
}

/* An empty array may be NULL, which memcpy does not allow. */
static void put(void *message, size_t offset, const void *items, size_t count, size_t item_bytes)
{
    if (count > 0)
        memcpy((char *)message + offset, items, count * item_bytes);
}

void dsv4_frame_write(const dsv4_frame *frame, void *message)
{
    const dsv4_scheduled_step *scheduled = &frame->scheduled;
    const dsv4_step *step = &scheduled->step;
    *(frame_header *)message = (frame_header){
        .number = frame->number,
        .digest_count = (uint32_t)frame->digest_count,
        .segment_count = (uint32_t)step->segment_count,
        .next_drafts = scheduled->next_drafts,
        .serialized_bytes = scheduled->serialized_bytes,
        .prefetch_count = step->prefetch.count,
        .captured_bytes = frame->captured_bytes,
        .expert_counts = frame->expert_counts,
    };
    const frame_layout at = layout_of(frame);
    put(message, sizeof(frame_header), step->segments, step->segment_count, sizeof(dsv4_segment));
    put(message, at.tokens, step->tokens, dsv4_step_rows(step), sizeof(int32_t));
    put(message, at.prefetch, step->prefetch.tokens, step->prefetch.count, sizeof(int32_t));
    put(message, at.digests, frame->digests, frame->digest_count, sizeof *frame->digests);
    put(message, at.serialized, scheduled->serialized, scheduled->serialized_bytes, 1);
}

dsv4_frame dsv4_frame_read(const void *message)
{
    const frame_header *header = message;
    const char *bytes = message;
    dsv4_frame frame = {
        .scheduled = {.step = {(const dsv4_segment *)(header + 1), header->segment_count,
                               .prefetch.count = header->prefetch_count},
                      .next_drafts = header->next_drafts,
                      .serialized_bytes = header->serialized_bytes},
        .number = header->number,
        .digest_count = header->digest_count,
        .expert_counts = header->expert_counts,
        .captured_bytes = header->captured_bytes,
    };
    const frame_layout at = layout_of(&frame);
    frame.scheduled.step.tokens = (const int32_t *)(bytes + at.tokens);
    frame.scheduled.step.prefetch.tokens = (const int32_t *)(bytes + at.prefetch);
    frame.digests = (const dsv4_reply_digest *)(bytes + at.digests);
    frame.scheduled.serialized = bytes + at.serialized;
    frame.captured = bytes + at.captured;
    return frame;
}

/* ---- results ---- */

dsv4_result_layout dsv4_result_lay_out(const dsv4_limits *limits, size_t vocabulary,
                                       bool with_logprobs, size_t captured_bytes)
{
    const size_t rows = limits->logit_rows, rounds = dsv4_min(limits->slots, rows);
    dsv4_result_layout at = {after(sizeof(dsv4_result), rounds, sizeof(dsv4_round_result))};
    at.logits = after(at.logprobs, with_logprobs ? rows : 0, sizeof(dsv4_logprobs));
    at.end = after(at.logits, rows * vocabulary, sizeof(float)) + dsv4_most_rating_bytes(limits) +
             captured_bytes;
    return at;
}

dsv4_result_room dsv4_result_room_of(dsv4_result *result, dsv4_result_layout layout)
{
    char *bytes = (char *)result;
    return (dsv4_result_room){
        (dsv4_round_result *)(result + 1),
        layout.logits > layout.logprobs ? (dsv4_logprobs *)(bytes + layout.logprobs) : NULL,
        (float *)(bytes + layout.logits),
    };
}

static size_t readout_offset(const dsv4_result *result, dsv4_result_layout layout)
{
    if (result->logit_count > 0)
        return after(layout.logits, result->logit_count, sizeof(float));
    if (result->logprob_rows > 0)
        return after(layout.logprobs, result->logprob_rows, sizeof(dsv4_logprobs));
    return after(sizeof *result, result->round_count, sizeof(dsv4_round_result));
}

size_t dsv4_result_finish(dsv4_result *result, dsv4_result_layout layout,
                          const dsv4_logprob *ratings, const char *captured)
{
    const size_t offset = readout_offset(result, layout);
    put(result, offset, ratings, result->rating_bytes, 1);
    put(result, offset + result->rating_bytes, captured, result->captured_bytes, 1);
    return offset + result->rating_bytes + result->captured_bytes;
}

dsv4_step_output dsv4_result_read(const dsv4_result *result, dsv4_result_layout layout)
{
    const char *bytes = (const char *)result, *readout = bytes + readout_offset(result, layout);
    return (dsv4_step_output){
        result->logit_count > 0 ? (const float *)(bytes + layout.logits) : NULL,
        result->round_count > 0 ? (const dsv4_round_result *)(result + 1) : NULL,
        result->logprob_rows > 0 ? (const dsv4_logprobs *)(bytes + layout.logprobs) : NULL,
        (const dsv4_logprob *)readout,
        readout + result->rating_bytes,
        result->expert_counts,
    };
}
