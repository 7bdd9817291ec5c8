#include "rank/sample/top_p.h"

#include "base/maths.h"

/* Candidates go into bins by how far they lie below the top. The last bin takes all that are too
 * deep to matter: each of them weighs less than e^-40. */
enum { BINS_PER_UNIT = 64, BINS = 40 * BINS_PER_UNIT + 1, FEWEST_TO_BIN = 512 };

static void keep_by_sorting(dsv4_candidate_pool *pool, double p, size_t min_keep)
{
    const dsv4_softmax softmax = dsv4_candidates_softmax(pool);
    dsv4_candidates heap = dsv4_heap_make(pool->list);
    double mass = 0;
    do
        mass += dsv4_exp(dsv4_heap_take(&heap).logit - softmax.top);
    while (heap.count > 0 &&
           (mass < p * softmax.total || pool->list.count - heap.count < min_keep));
    pool->list = dsv4_heap_taken(pool->list, heap);
}

/* In bins. */
static inline double depth_of(double logit, double top)
{
    const double depth = (top - logit) * BINS_PER_UNIT;
    return depth < BINS - 1 ? depth : BINS - 1;
}

/* Returns the total. Within a bin a short series gives the exponential to 1e-11. */
static double weigh_bins(dsv4_candidates list, double top, double masses[BINS])
{
    for (size_t i = 0; i < list.count; i++) {
        const double depth = depth_of(list.at[i].logit, top);
        const int bin = (int)depth;
        const double x = (bin - depth) / BINS_PER_UNIT, square = x * x;
        masses[bin] += (1 + x) + square * (0.5 + x * (1.0 / 6) + square * (1.0 / 24));
    }
    const double step = dsv4_exp(-1.0 / BINS_PER_UNIT);
    double total = 0, scale = 1;
    for (size_t bin = 0; bin < BINS; bin++) {
        masses[bin] *= scale;
        total += masses[bin];
        scale *= step;
    }
    return total;
}

/* Finds the last candidate to keep, sorting only the bin in which the mass is reached. False if
 * the cut is so close that rounding could make keep_by_sorting put it elsewhere. */
static bool find_cut(dsv4_candidates list, double top, double p, dsv4_candidate *last)
{
    double masses[BINS] = {0};
    const double total = weigh_bins(list, top, masses), wanted = p * total;
    const double doubt = total * (1e-10 + (double)list.count * 0x1p-50);
    double mass = 0;
    int bin = 0;
    while (bin < BINS - 1 && mass + masses[bin] < wanted)
        mass += masses[bin++];

    dsv4_candidates heap = {list.at, 0};
    for (size_t i = 0; i < list.count; i++) {
        const dsv4_candidate next = list.at[i];
        if ((int)depth_of(next.logit, top) == bin) {
            list.at[i] = list.at[heap.count];
            list.at[heap.count++] = next;
        }
    }
    for (heap = dsv4_heap_make(heap); heap.count > 0 && mass < wanted - doubt;) {
        *last = dsv4_heap_take(&heap);
        mass += dsv4_exp(last->logit - top);
        if (mass > wanted + doubt)
            return true;
    }
    return false;
}

void dsv4_keep_top_p(dsv4_candidate_pool *pool, double p, size_t min_keep)
{
    const double top = dsv4_candidates_leader(pool).logit;
    const dsv4_candidates list = dsv4_candidates_list_all(pool);
    dsv4_candidate last;
    if (list.count < FEWEST_TO_BIN || !find_cut(list, top, p, &last)) {
        keep_by_sorting(pool, p, min_keep);
        return;
    }
    /* Swapping keeps the others at hand for min_keep, and a sum needs no branch to mispredict. */
    size_t kept = 0;
    for (size_t i = 0; i < list.count; i++) {
        const dsv4_candidate next = list.at[i];
        if (min_keep > 1)
            list.at[i] = list.at[kept];
        list.at[kept] = next;
        kept += next.logit > last.logit;
        if (next.logit == last.logit)
            kept += next.token <= last.token;
    }
    if (kept < min_keep)
        dsv4_candidates_keep_first(pool, min_keep);
    else
        pool->list.count = kept;
}
