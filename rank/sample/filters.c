#include "rank/sample/filters.h"

#include "base/maths.h"
#include "rank/sample/top_p.h"

static double probability(dsv4_softmax softmax, double logit)
{
    return dsv4_exp(logit - softmax.top) / softmax.total;
}

/* How far below the top a drawn logit lies on average. The entropy is this plus ln(total). */
static double mean_depth(dsv4_candidates list, dsv4_softmax softmax)
{
    double sum = 0;
    for (size_t i = 0; i < list.count; i++)
        sum += probability(softmax, list.at[i].logit) * (softmax.top - list.at[i].logit);
    return sum;
}

void dsv4_apply_top_n_sigma(dsv4_candidate_pool *pool, const dsv4_filter *filter)
{
    const double top = dsv4_candidates_leader(pool).logit;
    const dsv4_candidates list = dsv4_candidates_list_all(pool);
    double sum = 0, squares = 0;
    for (size_t i = 0; i < list.count; i++)
        sum += list.at[i].logit;
    const double mean = sum / (double)list.count;
    for (size_t i = 0; i < list.count; i++)
        squares += (list.at[i].logit - mean) * (list.at[i].logit - mean);
    dsv4_candidates_keep_from(pool, top - filter->value * sqrt(squares / (double)list.count), 1);
}

void dsv4_apply_top_k(dsv4_candidate_pool *pool, const dsv4_filter *filter)
{
    if (filter->value < (double)pool->vocabulary)
        dsv4_candidates_keep_first(pool, (size_t)filter->value);
}

/* Steps a window of three probabilities on to candidate `i`, and gives its second difference. */
static double next_bend(dsv4_candidates sorted, dsv4_softmax softmax, size_t i, double window[3])
{
    for (size_t j = i == 0 ? 0 : 2; j < 3; j++) {
        window[0] = window[1];
        window[1] = window[2];
        window[2] = probability(softmax, sorted.at[i + j].logit);
    }
    return fabs(window[0] - 2 * window[1] + window[2]);
}

void dsv4_apply_tail_free(dsv4_candidate_pool *pool, const dsv4_filter *filter)
{
    const dsv4_softmax softmax = dsv4_candidates_softmax(pool);
    if (pool->list.count <= 2)
        return;
    const dsv4_candidates sorted = pool->list = dsv4_first_sorted(pool->list, SIZE_MAX);
    const size_t bends = sorted.count - 2;
    double window[3] = {0}, total = 0, share = 0;
    for (size_t i = 0; i < bends; i++)
        total += next_bend(sorted, softmax, i, window);
    for (size_t i = 0; i < bends; i++) {
        share += total > 1e-6 ? next_bend(sorted, softmax, i, window) / total : 1 / (double)bends;
        if (share > filter->value && i >= dsv4_max(filter->min_keep, 1)) {
            pool->list.count = i;
            return;
        }
    }
}

static void negate(dsv4_candidates list)
{
    for (size_t i = 0; i < list.count; i++)
        list.at[i].logit = -list.at[i].logit;
}

/* A surprise differs from the entropy by the logit's distance from the mean logit. So two heaps
 * are merged, which lead away from that mean: upward, by negated logits, and downward. */
void dsv4_apply_typical(dsv4_candidate_pool *pool, const dsv4_filter *filter)
{
    const dsv4_softmax softmax = dsv4_candidates_softmax(pool);
    const dsv4_candidates list = pool->list;
    const double mean = softmax.top - mean_depth(list, softmax);
    dsv4_candidates upper = {list.at, 0};
    for (size_t i = 0; i < list.count; i++) {
        const dsv4_candidate next = list.at[i];
        if (next.logit > mean) {
            list.at[i] = list.at[upper.count];
            list.at[upper.count++] = next;
        }
    }
    const dsv4_candidates lower = {list.at + upper.count, list.count - upper.count};
    negate(upper);
    dsv4_candidates up = dsv4_heap_make(upper), down = dsv4_heap_make(lower);
    double mass = 0;
    size_t kept = 0;
    do {
        const bool upward =
            down.count == 0 || (up.count > 0 && -up.at->logit - mean <= mean - down.at->logit);
        mass +=
            probability(softmax, upward ? -dsv4_heap_take(&up).logit : dsv4_heap_take(&down).logit);
    } while (++kept < list.count && (mass <= filter->value || kept < filter->min_keep));

    const dsv4_candidates above = dsv4_heap_taken(upper, up), below = dsv4_heap_taken(lower, down);
    negate(above);
    memmove(above.at + above.count, below.at, below.count * sizeof *below.at);
    pool->list = (dsv4_candidates){above.at, kept};
}

void dsv4_apply_top_p(dsv4_candidate_pool *pool, const dsv4_filter *filter)
{
    dsv4_keep_top_p(pool, filter->value, filter->min_keep);
}

void dsv4_apply_min_p(dsv4_candidate_pool *pool, const dsv4_filter *filter)
{
    const double least = dsv4_candidates_leader(pool).logit + dsv4_ln(fmin(filter->value, 1));
    dsv4_candidates_keep_from(pool, least, filter->min_keep);
}

void dsv4_apply_xtc(dsv4_candidate_pool *pool, const dsv4_filter *filter)
{
    const dsv4_softmax softmax = dsv4_candidates_softmax(pool);
    const size_t count = pool->list.count;
    dsv4_candidates heap = dsv4_heap_make(pool->list);
    while (heap.count > 0 && probability(softmax, heap.at->logit) >= filter->threshold)
        dsv4_heap_take(&heap);
    /* The least likely of those taken lies just past the heap, and stays. */
    if (count - heap.count >= 2 && heap.count + 1 >= filter->min_keep)
        pool->list.count = heap.count + 1;
}

static double dynamic_temperature(dsv4_candidate_pool *pool, const dsv4_filter *filter)
{
    const dsv4_softmax softmax = dsv4_candidates_softmax(pool);
    if (pool->list.count == 1)
        return filter->value;
    const double entropy = mean_depth(pool->list, softmax) + dsv4_ln(softmax.total);
    const double share = entropy / dsv4_ln((double)pool->list.count);
    const double power = filter->exponent == 0 ? 1 : dsv4_exp(filter->exponent * dsv4_ln(share));
    const double lowest = fmax(0, filter->value - filter->range);
    return lowest + (filter->value + filter->range - lowest) * power;
}

void dsv4_apply_temperature(dsv4_candidate_pool *pool, const dsv4_filter *filter)
{
    const double t = filter->range > 0 ? dynamic_temperature(pool, filter) : filter->value;
    if (t > 0)
        dsv4_candidates_divide(pool, t);
    else
        dsv4_candidates_keep_first(pool, 1);
}
