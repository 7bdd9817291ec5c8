#include "rank/sample/mirostat.h"

#include "base/maths.h"

enum { FITTED_CANDIDATES = 100 };

/* The exponent of the Zipf law that fits the likeliest candidates best. */
static double zipf_exponent(dsv4_candidates list)
{
    const dsv4_candidates first = dsv4_first_sorted(list, FITTED_CANDIDATES);
    double products = 0, squares = 0;
    for (size_t i = 0; i + 1 < first.count; i++) {
        const double rank_step = dsv4_ln((double)(i + 2) / (double)(i + 1));
        products += rank_step * (first.at[i].logit - first.at[i + 1].logit);
        squares += rank_step * rank_step;
    }
    return squares > 0 ? products / squares : NAN;
}

void dsv4_mirostat_1_truncate(dsv4_candidate_pool *pool, double mu)
{
    const double s = zipf_exponent(dsv4_candidates_list_all(pool));
    const double tail = dsv4_exp((1 - s) * dsv4_ln((double)pool->vocabulary));
    const double k = dsv4_exp(dsv4_ln((s - 1) * dsv4_exp(mu * M_LN2) / (1 - tail)) / s);
    if (k < (double)pool->list.count) /* a NaN keeps all */
        dsv4_candidates_keep_first(pool, k < 1 ? 1 : (size_t)k);
}

void dsv4_mirostat_2_truncate(dsv4_candidate_pool *pool, double mu)
{
    const dsv4_softmax softmax = dsv4_candidates_softmax(pool);
    dsv4_candidates_keep_from(pool, softmax.top + dsv4_ln(softmax.total) - mu * M_LN2, 1);
}

double dsv4_surprise(dsv4_candidate_pool *pool, double logit)
{
    const dsv4_softmax softmax = dsv4_candidates_softmax(pool);
    return (softmax.top - logit + dsv4_ln(softmax.total)) * M_LOG2E;
}
