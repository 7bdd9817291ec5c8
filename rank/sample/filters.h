/* The stages that judge candidates by their logits alone. Each leaves at least one. */
#ifndef DSV4_RANK_SAMPLE_FILTERS_H
#define DSV4_RANK_SAMPLE_FILTERS_H

#include "rank/sample/candidates.h"
#include "rank/sample/settings.h"

void dsv4_apply_top_n_sigma(dsv4_candidate_pool *pool, const dsv4_filter *filter);
void dsv4_apply_top_k(dsv4_candidate_pool *pool, const dsv4_filter *filter);
void dsv4_apply_tail_free(dsv4_candidate_pool *pool, const dsv4_filter *filter);
void dsv4_apply_typical(dsv4_candidate_pool *pool, const dsv4_filter *filter);
void dsv4_apply_top_p(dsv4_candidate_pool *pool, const dsv4_filter *filter);
void dsv4_apply_min_p(dsv4_candidate_pool *pool, const dsv4_filter *filter);
void dsv4_apply_xtc(dsv4_candidate_pool *pool,
                    const dsv4_filter *filter); /* once its coin has said so */
void dsv4_apply_temperature(dsv4_candidate_pool *pool, const dsv4_filter *filter);

#endif
