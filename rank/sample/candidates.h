/* The candidates that are still in the running, in no particular order.
 *
 * Listing a whole vocabulary costs more than most draws. So tokens stay *unlisted*, in a copy of
 * the logits with a ceiling for each block, until a stage changes them or needs them one by one. */
#ifndef DSV4_RANK_SAMPLE_CANDIDATES_H
#define DSV4_RANK_SAMPLE_CANDIDATES_H

#include <math.h>

#include "base/arena.h"
#include "rank/sample/heap.h"

enum { DSV4_CANDIDATE_BLOCK = 64 };

typedef struct {
    dsv4_candidates list;
    size_t blocks;   /* of unlisted logits; 0 once every candidate is listed */
    float *unlisted; /* by token; -inf if it is masked or listed */
    float *ceilings; /* no unlisted logit of a block is higher */
    double divisor;  /* a temperature that the unlisted logits have yet to be divided by */

    size_t vocabulary;
    dsv4_candidate *storage;
} dsv4_candidate_pool;

/* Running out of memory shows in the arena. */
void dsv4_candidates_init(dsv4_candidate_pool *pool, size_t vocabulary, dsv4_arena *arena);

/* Starts over, with every token whose logit is not -inf. False if there is a NaN or +inf. */
bool dsv4_candidates_load(dsv4_candidate_pool *pool, const float *logits);

/* Just after a load: drops the tokens whose bit is clear. A word of the mask is a block. */
void dsv4_candidates_restrict(dsv4_candidate_pool *pool, const uint64_t *mask);

/* Lists the token if it is an unlisted candidate, and returns it then; otherwise NULL. */
dsv4_candidate *dsv4_candidates_single_out(dsv4_candidate_pool *pool, int32_t token);

dsv4_candidates dsv4_candidates_list_all(dsv4_candidate_pool *pool);

/* The first in canonical order. In an empty pool its token is -1. */
dsv4_candidate dsv4_candidates_leader(const dsv4_candidate_pool *pool);

void dsv4_candidates_keep_first(dsv4_candidate_pool *pool, size_t count);

/* Keeps the logits from `least` up, and at least the first `min_keep` candidates, or one. */
void dsv4_candidates_keep_from(dsv4_candidate_pool *pool, double least, size_t min_keep);

/* For a positive temperature. */
void dsv4_candidates_divide(dsv4_candidate_pool *pool, double temperature);

/* A softmax: a candidate's probability is exp(logit - top) / total. */
typedef struct {
    double top, total;
} dsv4_softmax;

/* Lists all candidates. */
dsv4_softmax dsv4_candidates_softmax(dsv4_candidate_pool *pool);

/* Keeps a logit, and sums of its squares, finite under any setting. A NaN becomes the lowest. */
static inline double dsv4_bounded_logit(double logit)
{
    return logit > 1e100 ? 1e100 : logit >= -1e100 ? logit : -1e100;
}

#endif
