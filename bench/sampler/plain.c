#include "bench/sampler/plain.h"

#include <math.h>
#include <stdlib.h>

#include "base/maths.h"
#include "base/random.h"
#include "rank/sample/seed.h"

static int compare(const void *left, const void *right)
{
    const dsv4_candidate *a = left, *b = right;
    return dsv4_precedes(*b, *a) - dsv4_precedes(*a, *b);
}

static size_t count_reaching(dsv4_candidates sorted, double p)
{
    double total = 0, mass = 0;
    for (size_t i = 0; i < sorted.count; i++)
        total += dsv4_exp(sorted.at[i].logit - sorted.at[0].logit);
    size_t count = 0;
    do
        mass += dsv4_exp(sorted.at[count].logit - sorted.at[0].logit);
    while (++count < sorted.count && mass < p * total);
    return count;
}

dsv4_candidates plain_filter(const float *logits, size_t vocabulary, plain_settings settings,
                             dsv4_candidate *storage)
{
    dsv4_candidates list = {storage, 0};
    for (size_t t = 0; t < vocabulary; t++)
        if (logits[t] > -INFINITY)
            list.at[list.count++] = (dsv4_candidate){logits[t], (int32_t)t};
    if (settings.top_k > 0 || settings.top_p < 1 || settings.min_p > 0)
        qsort(list.at, list.count, sizeof *list.at, compare);
    if (settings.top_k > 0)
        list.count = dsv4_min(list.count, settings.top_k);
    if (settings.top_p < 1)
        list.count = count_reaching(list, settings.top_p);
    while (list.at[list.count - 1].logit < list.at[0].logit + dsv4_ln(settings.min_p))
        list.count--;
    for (size_t i = 0; i < list.count; i++)
        list.at[i].logit /= settings.temperature;
    return list;
}

int32_t plain_draw(dsv4_candidates list, uint64_t seed, size_t position)
{
    const uint64_t position_key = dsv4_position_key(seed, position);
    dsv4_candidate best = list.at[0];
    double best_score = -INFINITY;
    for (size_t i = 0; i < list.count; i++) {
        const dsv4_candidate next = list.at[i];
        const double score =
            next.logit + dsv4_key_gumbel(dsv4_token_key(position_key, (uint64_t)next.token));
        if (score > best_score || (score == best_score && dsv4_precedes(next, best))) {
            best = next;
            best_score = score;
        }
    }
    return best.token;
}

void make_test_logits(uint64_t *random, bool peaked, float *logits, size_t vocabulary)
{
    dsv4_random_floats(random, peaked ? 0.5f : 6, logits, vocabulary);
    for (size_t t = 0; peaked && t < vocabulary; t++)
        logits[t] += 1.5f * (float)__builtin_clz(dsv4_random_word(random) | 1 << 11);
}
