#include "rank/sample/draw.h"

#include "base/maths.h"
#include "rank/sample/seed.h"

/* With n leading ones in a key, the noise is below (n + 1) ln 2, so few candidates need its
 * logarithms. A spare 1 covers rounding. From this many ones on, the uniform may round to 1. */
enum { UNBOUNDED_ONES = 52 };

typedef struct {
    dsv4_candidate candidate;
    double score;
} contender;

static inline void challenge(contender *best, dsv4_candidate next, uint64_t key)
{
    const int ones = __builtin_clzll(~key | 1);
    if (ones < UNBOUNDED_ONES && next.logit + (ones + 2) * M_LN2 < best->score)
        return;
    const double score = next.logit + dsv4_key_gumbel(key);
    if (score > best->score || (score == best->score && dsv4_precedes(next, best->candidate)))
        *best = (contender){next, score};
}

/* No lower key can lift a logit of at most `ceiling` to `score`. */
static uint64_t least_useful_key(double ceiling, double score)
{
    const double ones = (score - ceiling) * M_LOG2E - 2;
    /* Among huge logits the noise is lost in rounding, and the difference proves nothing. */
    if (!(ones >= 1) || fabs(score) > 0x1p40)
        return 0;
    return ~(UINT64_MAX >> (ones < UNBOUNDED_ONES ? (int)ones : UNBOUNDED_ONES));
}

dsv4_candidate dsv4_keyed_draw(const dsv4_candidate_pool *pool, uint64_t position_key)
{
    contender best = {{-INFINITY, -1}, -INFINITY};
    const dsv4_candidates list = pool->list;
    for (size_t i = 0; i < list.count; i++)
        challenge(&best, list.at[i], dsv4_token_key(position_key, (uint64_t)list.at[i].token));

    for (size_t b = 0; b < pool->blocks; b++) {
        if (pool->ceilings[b] == -INFINITY)
            continue;
        const uint64_t least = least_useful_key(pool->ceilings[b] / pool->divisor, best.score);
        for (size_t t = b * DSV4_CANDIDATE_BLOCK; t < (b + 1) * DSV4_CANDIDATE_BLOCK; t++) {
            const uint64_t key = dsv4_token_key(position_key, t);
            if (__builtin_expect(key >= least, 0) && pool->unlisted[t] > -INFINITY)
                challenge(&best, (dsv4_candidate){pool->unlisted[t] / pool->divisor, (int32_t)t},
                          key);
        }
    }
    return best.candidate;
}

dsv4_candidate dsv4_walking_draw(dsv4_candidate_pool *pool, double uniform)
{
    const dsv4_softmax softmax = dsv4_candidates_softmax(pool);
    dsv4_candidates heap = dsv4_heap_make(pool->list);
    dsv4_candidate reached;
    double mass = 0;
    do {
        reached = dsv4_heap_take(&heap);
        mass += dsv4_exp(reached.logit - softmax.top);
    } while (heap.count > 0 && mass < uniform * softmax.total);
    return reached;
}
