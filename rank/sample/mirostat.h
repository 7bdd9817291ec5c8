/* Mirostat steers the surprise of drawn tokens toward tau, by moving a limit mu. All in bits. */
#ifndef DSV4_RANK_SAMPLE_MIROSTAT_H
#define DSV4_RANK_SAMPLE_MIROSTAT_H

#include "rank/sample/candidates.h"
#include "rank/sample/settings.h"

void dsv4_mirostat_1_truncate(dsv4_candidate_pool *pool, double mu);
void dsv4_mirostat_2_truncate(dsv4_candidate_pool *pool, double mu);

/* Of the candidate with this logit, among those in the pool. */
double dsv4_surprise(dsv4_candidate_pool *pool, double logit);

static inline double dsv4_mirostat_first_mu(const dsv4_sampling *sampling)
{
    return 2 * sampling->tau;
}

static inline double dsv4_mirostat_next_mu(const dsv4_sampling *sampling, double mu,
                                           double surprise)
{
    return mu - sampling->eta * (surprise - sampling->tau);
}

#endif
