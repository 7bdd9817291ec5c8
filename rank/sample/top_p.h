/* Top-p, which for a large field needs neither a sort nor an exponential for each candidate. */
#ifndef DSV4_RANK_SAMPLE_TOP_P_H
#define DSV4_RANK_SAMPLE_TOP_P_H

#include "rank/sample/candidates.h"

/* Keeps the fewest first candidates, at least `min_keep`, whose probabilities reach `p`. */
void dsv4_keep_top_p(dsv4_field *field, double p, size_t min_keep);

#endif
