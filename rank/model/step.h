/* The unit of work. Prompt chunks, decode rows and drafts are all segments. */
#ifndef DSV4_RANK_MODEL_STEP_H
#define DSV4_RANK_MODEL_STEP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* How far behind the furthest position that it has reached a sequence can go on. */
enum { DSV4_MAX_REWIND = 16, DSV4_MAX_DRAFTS = DSV4_MAX_REWIND - 1 };

/* Some of a segment's rows, counted from its first. */
typedef struct {
    uint32_t first, count;
} dsv4_row_range;

/* Consecutive tokens of one sequence. Position 0 starts the slot afresh, so without tokens it frees
 * the slot's pages. A position before the sequence's end first undoes the tokens from there on. */
typedef struct {
    uint32_t slot, position, count;
    uint32_t logit_rows; /* how many of its last rows need logits */
    /* If `forks`, the slot first becomes a copy of slot `parent`, which has had no tokens yet in
     * this step. Such a segment needs no tokens. */
    uint32_t forks, parent;
    uint32_t shallow; /* its tokens only make entries and keys; see tail.h */
    uint32_t scores;  /* nothing is sampled from its logits */

    /* Rows whose logits stay on the last stage, and give the log-probability of the next token with
     * so many alternatives. `next_token` follows the segment. */
    dsv4_row_range rated;
    uint32_t alternatives;
    int32_t next_token;
    /* Rows whose activations are captured: the experts of all, and the streams of the last few. */
    dsv4_row_range captured;
    uint32_t stream_rows;
} dsv4_segment;

/* Consecutive tokens that the next step is likely to bring, no more than it can hold. They change
 * no result, and only let a stage fetch their Engram rows while it computes. */
typedef struct {
    const int32_t *tokens;
    size_t count;
} dsv4_prefetch_hint;

typedef struct {
    const dsv4_segment *segments; /* of those for one slot, only the last has tokens */
    size_t segment_count;
    const int32_t *tokens; /* of all the segments, in order */
    dsv4_prefetch_hint prefetch;
} dsv4_step;

static inline size_t dsv4_step_rows(const dsv4_step *step)
{
    size_t rows = 0;
    for (size_t i = 0; i < step->segment_count; i++)
        rows += step->segments[i].count;
    return rows;
}

static inline size_t dsv4_step_deep_rows(const dsv4_step *step)
{
    size_t rows = 0;
    for (size_t i = 0; i < step->segment_count; i++)
        rows += step->segments[i].shallow ? 0 : step->segments[i].count;
    return rows;
}

static inline size_t dsv4_step_logit_rows(const dsv4_step *step)
{
    size_t rows = 0;
    for (size_t i = 0; i < step->segment_count; i++)
        rows += step->segments[i].logit_rows;
    return rows;
}

static inline bool dsv4_segment_reads_out(const dsv4_segment *segment)
{
    return segment->rated.count + segment->captured.count > 0;
}

/* What memory is planned for. */
typedef struct {
    size_t rows, logit_rows; /* in one step */
    size_t slots;            /* sequences at once */
    size_t positions;        /* of one sequence */
    size_t total_positions;  /* of all sequences together */
    size_t serialized_bytes; /* of the replies that one step hands to the ranks that sample */
    size_t prefixes;         /* how many of the slots keep a prefix for later sequences */
    bool counts_whole_pages; /* total_positions includes what pages leave unfilled */
} dsv4_limits;

/* Within a step, a sequence can keep a prefix in place of another, lose that again, be dropped and
 * start over. */
static inline size_t dsv4_most_segments(const dsv4_limits *limits)
{
    return 6 * limits->slots;
}

static inline size_t dsv4_most_sequences(const dsv4_limits *limits)
{
    return limits->slots - limits->prefixes;
}

#endif
