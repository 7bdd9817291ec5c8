/* Chooses how many drafts a round verifies, from how many have lately been right. It reads no
 * clock, so a request repeats its rounds as well as its tokens. */
#ifndef DSV4_RANK_ENGINE_DRAFT_LENGTH_H
#define DSV4_RANK_ENGINE_DRAFT_LENGTH_H

#include "rank/model/step.h"

typedef struct {
    size_t least, most;
    double costs[DSV4_MAX_DRAFTS + 1]; /* of a round with so many drafts, in any unit */

    double right, judged; /* drafts, with the older ones fading */
    size_t rested, rest;  /* rounds without a draft, and how many until one is tried again */
} dsv4_draft_length;

/* The caller fills in the costs. */
dsv4_draft_length dsv4_draft_length_start(size_t least, size_t most);

size_t dsv4_draft_length_choose(dsv4_draft_length *draft_length);
void dsv4_draft_length_learn(dsv4_draft_length *draft_length, size_t drafted, size_t accepted);

#endif
