/* The random ways to take one candidate from a pool that is not empty. */
#ifndef DSV4_RANK_SAMPLE_DRAW_H
#define DSV4_RANK_SAMPLE_DRAW_H

#include "rank/sample/candidates.h"

/* The highest logit plus Gumbel noise, which is an exact sample of the softmax. */
dsv4_candidate dsv4_keyed_draw(const dsv4_candidate_pool *pool, uint64_t position_key);

/* The candidate at which the running probability, in canonical order, reaches `uniform`. */
dsv4_candidate dsv4_walking_draw(dsv4_candidate_pool *pool, double uniform);

#endif
