/* The highest of many scores, by first finding a bound that few reach. */
#include "kernels/cpu/simd/simd.h"

enum { MOST_GROUPS = 4096, MOST_KEPT = 2 * MOST_GROUPS };

/* As dsv4_rank_of, less 2^31. */
static vint ranks_of(const float *scores)
{
    const vint bits = (vint)(v_load(scores) + 0.0f), is_nan = (bits & INT32_MAX) > 0x7f800000;
    return ((bits ^ (bits >> 31 & INT32_MAX)) & ~is_nan) | (is_nan & INT32_MAX);
}

/* At least `wanted` groups of scores have a maximum this high, and so as many scores. */
static int32_t find_bound(const float *scores, size_t count, size_t wanted, size_t groups)
{
    vint best[MOST_GROUPS / LANES];
    for (size_t g = 0; g < groups; g += LANES)
        best[g / LANES] = ranks_of(scores + g);
    for (size_t first = groups; first + groups <= count; first += groups)
        for (size_t g = 0; g < groups; g += LANES) {
            const vint ranks = ranks_of(scores + first + g), wins = ranks > best[g / LANES];
            best[g / LANES] = (ranks & wins) | (best[g / LANES] & ~wins);
        }
    /* Its leading bits will do. */
    uint32_t bound = 0;
    for (uint32_t bit = 1u << 31; bit >= 1u << 12; bit >>= 1) {
        vint reach = {0};
        for (size_t g = 0; g < groups; g += LANES)
            reach -= best[g / LANES] >= (int32_t)((bound | bit) ^ 1u << 31);
        size_t total = 0;
        for (size_t lane = 0; lane < LANES; lane++)
            total += (size_t)reach[lane];
        bound |= total >= wanted ? bit : 0;
    }
    return (int32_t)(bound ^ 1u << 31);
}

void dsv4_find_top_k(const float *scores, size_t count, size_t wanted, int32_t *indices)
{
    const size_t groups = dsv4_round_up(2 * wanted, LANES);
    if (wanted == 0 || groups > MOST_GROUPS || count < groups) {
        dsv4_top_k(scores, count, wanted, indices);
        return;
    }
    const int32_t bound = find_bound(scores, count, wanted, groups);
    float kept_scores[MOST_KEPT];
    int32_t kept_indices[MOST_KEPT];
    size_t kept = 0, at = 0;
    for (; at + LANES <= count && kept + 2 * LANES <= MOST_KEPT; at += LANES)
        for (uint32_t lanes = v_true_lanes(ranks_of(scores + at) >= bound); lanes;
             lanes &= lanes - 1)
            kept_indices[kept++] = (int32_t)at + __builtin_ctz(lanes);
    if (at + LANES <= count) { /* many are alike */
        dsv4_top_k(scores, count, wanted, indices);
        return;
    }
    for (; at < count; at++)
        kept_indices[kept++] = (int32_t)at;
    for (size_t i = 0; i < kept; i++)
        kept_scores[i] = scores[kept_indices[i]];
    dsv4_top_k(kept_scores, kept, wanted, indices);
    for (size_t i = 0; i < wanted; i++)
        indices[i] = kept_indices[indices[i]];
}
