/* Top-p, which for a large pool needs neither a sort nor an exponential for each candidate. */
#ifndef DSV4_RANK_SAMPLE_TOP_P_H
#define DSV4_RANK_SAMPLE_TOP_P_H

#include "rank/sample/candidates.h"

/* Keeps the fewest first candidates, at least `min_keep`, whose probabilities reach `p`. */
void dsv4_keep_top_p(dsv4_candidate_pool *pool, double p, size_t min_keep);

#endif
