#include "rank/sample/candidates.h"

#include "base/maths.h"
#include "base/util.h"

enum { BLOCK = DSV4_CANDIDATE_BLOCK, LANES = 4 };
typedef float float_lanes __attribute__((vector_size(LANES * sizeof(float))));
typedef int32_t mask_lanes __attribute__((vector_size(LANES * sizeof(float))));

void dsv4_candidates_init(dsv4_candidate_pool *pool, size_t vocabulary, dsv4_arena *arena)
{
    const size_t blocks = vocabulary / BLOCK + 1;
    *pool = (dsv4_candidate_pool){
        .unlisted = dsv4_arena_take(arena, blocks * BLOCK, sizeof(float)),
        .ceilings = dsv4_arena_take(arena, blocks, sizeof(float)),
        .vocabulary = vocabulary,
        .storage = dsv4_arena_take(arena, vocabulary + 1, sizeof(dsv4_candidate)),
    };
}

/* Returns the block's ceiling. Lanes of `valid` are cleared by a NaN or +inf. */
static inline float copy_block(const float *from, float *to, mask_lanes *valid)
{
    float highest[LANES] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY};
    for (size_t i = 0; i < BLOCK; i += LANES) {
        float_lanes values;
        memcpy(&values, from + i, sizeof values);
        memcpy(to + i, &values, sizeof values);
        *valid &= values < INFINITY;
        for (size_t lane = 0; lane < LANES; lane++)
            highest[lane] = highest[lane] > values[lane] ? highest[lane] : values[lane];
    }
    float ceiling = highest[0];
    for (size_t lane = 1; lane < LANES; lane++)
        ceiling = ceiling > highest[lane] ? ceiling : highest[lane];
    return ceiling;
}

bool dsv4_candidates_load(dsv4_candidate_pool *pool, const float *logits)
{
    const size_t whole = pool->vocabulary / BLOCK;
    float padded[BLOCK];
    for (size_t i = 0; i < BLOCK; i++)
        padded[i] = whole * BLOCK + i < pool->vocabulary ? logits[whole * BLOCK + i] : -INFINITY;

    mask_lanes valid = {-1, -1, -1, -1};
    for (size_t b = 0; b <= whole; b++)
        pool->ceilings[b] =
            copy_block(b < whole ? logits + b * BLOCK : padded, pool->unlisted + b * BLOCK, &valid);
    pool->list = (dsv4_candidates){pool->storage, 0};
    pool->blocks = whole + 1;
    pool->divisor = 1;
    return valid[0] && valid[1] && valid[2] && valid[3];
}

void dsv4_candidates_restrict(dsv4_candidate_pool *pool, const uint64_t *mask)
{
    _Static_assert(BLOCK == 64, "a word of the mask is a block");
    for (size_t b = 0; b < dsv4_ceil_div(pool->vocabulary, BLOCK); b++) {
        float *logits = pool->unlisted + b * BLOCK;
        if (mask[b] == 0) {
            for (size_t i = 0; i < BLOCK; i++)
                logits[i] = -INFINITY;
            pool->ceilings[b] = -INFINITY;
            continue;
        }
        for (uint64_t dropped = ~mask[b]; dropped; dropped &= dropped - 1)
            logits[__builtin_ctzll(dropped)] = -INFINITY;
    }
}

dsv4_candidate *dsv4_candidates_single_out(dsv4_candidate_pool *pool, int32_t token)
{
    if (pool->blocks == 0 || (size_t)token >= pool->vocabulary ||
        pool->unlisted[token] == -INFINITY)
        return NULL;
    dsv4_candidate *listed = &pool->list.at[pool->list.count++];
    *listed = (dsv4_candidate){pool->unlisted[token] / pool->divisor, token};
    pool->unlisted[token] = -INFINITY;
    return listed;
}

/* Lists the unlisted candidates whose logit is at least `least`. The others stay as they are. */
static void list_from(dsv4_candidate_pool *pool, double least)
{
    const double divisor = pool->divisor;
    dsv4_candidates list = pool->list;
    least = fmax(least, -0x1p1023);
    for (size_t b = 0; b < pool->blocks; b++) {
        if (pool->ceilings[b] / divisor < least)
            continue;
        for (size_t t = b * BLOCK; t < (b + 1) * BLOCK; t++) {
            const double logit = divisor == 1 ? pool->unlisted[t] : pool->unlisted[t] / divisor;
            list.at[list.count] = (dsv4_candidate){logit, (int32_t)t};
            list.count += logit >= least;
        }
    }
    pool->list = list;
}

dsv4_candidates dsv4_candidates_list_all(dsv4_candidate_pool *pool)
{
    list_from(pool, -INFINITY);
    pool->blocks = 0;
    return pool->list;
}

dsv4_candidate dsv4_candidates_leader(const dsv4_candidate_pool *pool)
{
    dsv4_candidate best = {-INFINITY, -1};
    for (size_t i = 0; i < pool->list.count; i++)
        if (dsv4_precedes(pool->list.at[i], best))
            best = pool->list.at[i];
    for (size_t b = 0; b < pool->blocks; b++) {
        if (pool->ceilings[b] / pool->divisor < best.logit)
            continue;
        for (size_t t = b * BLOCK; t < (b + 1) * BLOCK; t++) {
            const dsv4_candidate next = {pool->unlisted[t] / pool->divisor, (int32_t)t};
            if (dsv4_precedes(next, best))
                best = next;
        }
    }
    return best;
}

/* A logit that `count` unlisted candidates reach: each block has one at its ceiling, but for the
 * blocks whose best has been listed or banned. The free end of the list serves as scratch. */
static double floor_of_first(const dsv4_candidate_pool *pool, size_t count)
{
    if (count >= pool->blocks || pool->list.count + pool->blocks > pool->vocabulary)
        return -INFINITY;
    dsv4_candidates heap = {pool->list.at + pool->list.count, pool->blocks};
    for (size_t b = 0; b < pool->blocks; b++)
        heap.at[b] = (dsv4_candidate){pool->ceilings[b], (int32_t)b};
    for (heap = dsv4_heap_make(heap); heap.count > 0;) {
        const dsv4_candidate block = dsv4_heap_take(&heap);
        bool reached = false;
        for (size_t i = 0; i < BLOCK; i++)
            reached |= pool->unlisted[(size_t)block.token * BLOCK + i] == block.logit;
        if (reached && --count == 0)
            return block.logit / pool->divisor;
    }
    return -INFINITY;
}

void dsv4_candidates_keep_first(dsv4_candidate_pool *pool, size_t count)
{
    if (count == 1) {
        pool->list.at[0] = dsv4_candidates_leader(pool);
        pool->list.count = 1;
    } else {
        list_from(pool, floor_of_first(pool, count));
        if (count < pool->list.count)
            pool->list = dsv4_first_reversed(pool->list, count);
    }
    pool->blocks = 0;
}

void dsv4_candidates_keep_from(dsv4_candidate_pool *pool, double least, size_t min_keep)
{
    const size_t listed = pool->list.count;
    list_from(pool, least);
    dsv4_candidates list = pool->list;
    size_t kept = 0;
    for (size_t i = 0; i < list.count; i++)
        kept += list.at[i].logit >= least;
    if (kept < dsv4_max(min_keep, 1)) {
        pool->list.count = listed;
        dsv4_candidates_keep_first(pool, dsv4_max(min_keep, 1));
        return;
    }
    kept = 0;
    for (size_t i = 0; i < list.count; i++) {
        const dsv4_candidate next = list.at[i];
        list.at[kept] = next;
        kept += next.logit >= least;
    }
    pool->list.count = kept;
    pool->blocks = 0;
}

void dsv4_candidates_divide(dsv4_candidate_pool *pool, double temperature)
{
    /* Within these limits no float divided by it leaves the bounds of a logit. */
    temperature = fmin(fmax(temperature, 1e-30), 1e30);
    if (pool->divisor != 1)
        dsv4_candidates_list_all(pool);
    pool->divisor = temperature;
    for (size_t i = 0; i < pool->list.count; i++)
        pool->list.at[i].logit = dsv4_bounded_logit(pool->list.at[i].logit / temperature);
}

dsv4_softmax dsv4_candidates_softmax(dsv4_candidate_pool *pool)
{
    dsv4_softmax softmax = {dsv4_candidates_leader(pool).logit, 0};
    const dsv4_candidates list = dsv4_candidates_list_all(pool);
    for (size_t i = 0; i < list.count; i++)
        softmax.total += dsv4_exp(list.at[i].logit - softmax.top);
    return softmax;
}
