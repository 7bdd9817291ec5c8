/* Chooses how many drafts a round verifies, from how many have lately been right and how long
 * rounds have lately taken. No token depends on the choice. */
#ifndef DSV4_RANK_ENGINE_DRAFT_LENGTH_H
#define DSV4_RANK_ENGINE_DRAFT_LENGTH_H

#include "rank/model/draft/drafter.h"

enum { DSV4_CONFIDENCE_BINS = 8 };

/* Drafts, with the older ones fading. */
typedef struct {
    double right, judged;
} dsv4_draft_record;

typedef struct {
    size_t least, most;
    double costs[DSV4_MAX_DRAFTS + 1]; /* guessed for a round with so many drafts, in any unit */

    /* A step takes shortest * (1 + slope * what `costs` adds to the narrowest round). */
    double shortest, slope, weight;
    size_t since_narrowest, timing_gap; /* steps: since one was timed, and until one is due */
    size_t attempts;                    /* at one, since it became due */

    dsv4_draft_record all, by_confidence[DSV4_CONFIDENCE_BINS];
    bool has_confidences;
    size_t rested, rest; /* rounds without a draft, and how many until one is tried again */
} dsv4_draft_length;

/* The caller fills in the costs. */
dsv4_draft_length dsv4_draft_length_start(size_t least, size_t most);

/* How many to ask for. */
size_t dsv4_draft_length_choose(dsv4_draft_length *draft_length);
/* Drops the last drafts while their confidence does not pay for verifying them. */
void dsv4_draft_length_trim(dsv4_draft_length *draft_length, dsv4_drafts *drafts);

/* The first `drafted` were verified. */
void dsv4_draft_length_learn(dsv4_draft_length *draft_length, const dsv4_drafts *drafts,
                             size_t drafted, size_t accepted);

/* Of a step that only decoded, with the making of its drafts. `drafts` is its rounds' mean. */
void dsv4_draft_length_time(dsv4_draft_length *draft_length, double drafts, double seconds);
/* Steps are of another size from now on. */
void dsv4_draft_length_forget_times(dsv4_draft_length *draft_length);

#endif
