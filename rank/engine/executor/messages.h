/* How the pipeline's two messages lie in memory. All ranks are one build, so nothing is converted
 * or checked. A message must be aligned to a cache line, and then each of its parts is. */
#ifndef DSV4_RANK_ENGINE_EXECUTOR_MESSAGES_H
#define DSV4_RANK_ENGINE_EXECUTOR_MESSAGES_H

#include <stdalign.h>

#include "rank/engine/forward.h"

enum { DSV4_MESSAGE_ALIGNMENT = 64 };

/* ---- A frame takes a step down the ranks. The activations follow it in the message. ---- */

typedef struct {
    uint64_t slot, digest;
} dsv4_reply_digest;

typedef struct {
    dsv4_scheduled_step scheduled; /* one without segments closes the pipeline */
    uint64_t number;
    const dsv4_reply_digest *digests; /* of what rank 0 has committed since its last frame */
    size_t digest_count;
    dsv4_expert_counts expert_counts; /* of the stages so far, since the job began */
    const char *captured;             /* the tracks of those stages, in this step */
    size_t captured_bytes;
} dsv4_frame;

size_t dsv4_frame_bytes(const dsv4_frame *frame);
size_t dsv4_frame_most_bytes(const dsv4_limits *limits, size_t captured_bytes);

/* Where in the message the captured tracks lie. The next function leaves them be. */
size_t dsv4_frame_captured_offset(const dsv4_frame *frame);

void dsv4_frame_write(const dsv4_frame *frame, void *message);

/* It points into the message. */
dsv4_frame dsv4_frame_read(const void *message);

/* ---- A result brings the step's output back. It is made in place, and sent as far as it goes.
 * ---- */

/* Followed by room for each round's result, perhaps for each row's log-probabilities, and for
 * the logits. What was read out follows the last of those that is used. */
typedef struct {
    alignas(DSV4_MESSAGE_ALIGNMENT) uint64_t number;
    uint64_t round_count, logprob_rows;
    uint64_t logit_count; /* 0 if the step asked for none, or only tokens travel */
    uint64_t rating_bytes, captured_bytes;
    dsv4_expert_counts expert_counts;
} dsv4_result;

/* Offsets from its start, which hold for a whole job. */
typedef struct {
    size_t logprobs, logits, end;
} dsv4_result_layout;

dsv4_result_layout dsv4_result_lay_out(const dsv4_limits *limits, size_t vocabulary,
                                       bool with_logprobs, size_t captured_bytes);

static inline size_t dsv4_most_rating_bytes(const dsv4_limits *limits)
{
    return limits->rows * (1 + DSV4_MAX_ALTERNATIVES) * sizeof(dsv4_logprob);
}

typedef struct {
    dsv4_round_result *rounds;
    dsv4_logprobs *logprobs; /* NULL if the layout has no room for them */
    float *logits;
} dsv4_result_room;

dsv4_result_room dsv4_result_room_of(dsv4_result *result, dsv4_result_layout layout);

/* The last thing to do to a result, whose sizes are set. Returns how much of it is to be sent. */
size_t dsv4_result_finish(dsv4_result *result, dsv4_result_layout layout,
                          const dsv4_logprob *ratings, const char *captured);

/* It points into the result. */
dsv4_step_output dsv4_result_read(const dsv4_result *result, dsv4_result_layout layout);

#endif
