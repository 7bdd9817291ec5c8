#include "rank/sample/sampler.h"

#include <math.h>
#include <stdlib.h>

#include "base/maths.h"
#include "rank/sample/seed.h"

/* Never empty, and in no particular order. */
typedef struct {
    dsv4_candidate *at;
    size_t count;
} field;

static bool precedes(dsv4_candidate a, dsv4_candidate b)
{
    return a.logit > b.logit || (a.logit == b.logit && a.token < b.token);
}

static dsv4_candidate *leader(field f)
{
    dsv4_candidate *best = f.at;
    for (size_t i = 1; i < f.count; i++)
        if (precedes(f.at[i], *best))
            best = &f.at[i];
    return best;
}

/* A heap yields just as much of the canonical order as a filter needs. */
static void sift_down(field heap, size_t at)
{
    const dsv4_candidate moving = heap.at[at];
    for (size_t child; (child = 2 * at + 1) < heap.count; at = child) {
        child += child + 1 < heap.count && precedes(heap.at[child + 1], heap.at[child]);
        if (!precedes(heap.at[child], moving))
            break;
        heap.at[at] = heap.at[child];
    }
    heap.at[at] = moving;
}

static field make_heap(field f)
{
    for (size_t i = f.count / 2; i-- > 0;)
        sift_down(f, i);
    return f;
}

/* What is taken gathers just past the heap's end. */
static dsv4_candidate take_first(field *heap)
{
    const dsv4_candidate first = heap->at[0];
    heap->at[0] = heap->at[--heap->count];
    sift_down(*heap, 0);
    return heap->at[heap->count] = first;
}

static field taken_from(field all, field heap)
{
    return (field){all.at + heap.count, all.count - heap.count};
}

static field top_k(field f, double k)
{
    if (k < 1 || k >= (double)f.count)
        return f;
    field heap = make_heap(f);
    for (size_t i = 0; i < (size_t)k; i++)
        take_first(&heap);
    return taken_from(f, heap);
}

static field top_p(field f, double p)
{
    if (p >= 1)
        return f;
    const double top = leader(f)->logit;
    double total = 0, mass = 0;
    for (size_t i = 0; i < f.count; i++)
        total += dsv4_exp(f.at[i].logit - top);
    field heap = make_heap(f);
    do
        mass += dsv4_exp(take_first(&heap).logit - top);
    while (heap.count > 0 && mass < p * total);
    return taken_from(f, heap);
}

static field min_p(field f, double p)
{
    if (p <= 0)
        return f;
    const double least = leader(f)->logit + dsv4_ln(fmin(p, 1));
    size_t kept = 0;
    for (size_t i = 0; i < f.count; i++)
        if (f.at[i].logit >= least)
            f.at[kept++] = f.at[i];
    return (field){f.at, kept};
}

static field temperature(field f, double t)
{
    if (t <= 0)
        return (field){leader(f), 1};
    t = fmax(t, 1e-30); /* keeps the logits finite */
    for (size_t i = 0; t != 1 && i < f.count; i++)
        f.at[i].logit /= t;
    return f;
}

/* The highest logit plus Gumbel noise is an exact sample of the softmax. */
static int32_t keyed_draw(field f, uint64_t position_key)
{
    dsv4_candidate best = f.at[0];
    double best_score = -INFINITY;
    for (size_t i = 0; i < f.count; i++) {
        const uint64_t key = dsv4_token_key(position_key, (uint64_t)f.at[i].token);
        /* With n leading ones in the key, the noise is below (n + 1) log 2, so few candidates
         * need its logarithms. The spare 1 covers rounding, even of a uniform next to 1. */
        const int ones = __builtin_clzll(~key | 1);
        if (ones < 52 && f.at[i].logit + (ones + 2) * M_LN2 < best_score)
            continue;
        const double score = f.at[i].logit + dsv4_key_gumbel(key);
        if (score > best_score || (score == best_score && precedes(f.at[i], best))) {
            best = f.at[i];
            best_score = score;
        }
    }
    return best.token;
}

dsv4_status dsv4_check_logits(const float *logits, size_t vocabulary, size_t position,
                              dsv4_error *err)
{
    for (size_t token = 0; token < vocabulary; token++)
        if (!(logits[token] < INFINITY))
            return DSV4_REFUSE(err,
                               "the model gave %s logits for position %zu, first at token "
                               "%zu; its weights are probably damaged",
                               isnan(logits[token]) ? "NaN" : "infinite", position, token);
    return DSV4_OK;
}

static bool is_banned(const dsv4_sampling *sampling, int32_t token)
{
    for (size_t i = 0; i < sampling->banned_count; i++)
        if (sampling->banned[i] == token)
            return true;
    return false;
}

dsv4_status dsv4_sample(dsv4_sampler *sampler, const dsv4_sampling *sampling, const float *logits,
                        uint64_t seed, size_t position, int32_t *token, dsv4_error *err)
{
    static field (*const FILTERS[])(field, double) = {[DSV4_TOP_K] = top_k,
                                                      [DSV4_TOP_P] = top_p,
                                                      [DSV4_MIN_P] = min_p,
                                                      [DSV4_TEMPERATURE] = temperature};
    DSV4_TRY(dsv4_check_logits(logits, sampler->vocabulary, position, err));
    field f = {sampler->candidates, 0};
    for (size_t t = 0; t < sampler->vocabulary; t++)
        if (logits[t] > -INFINITY && !is_banned(sampling, (int32_t)t))
            f.at[f.count++] = (dsv4_candidate){logits[t], (int32_t)t};
    if (f.count == 0)
        return DSV4_REFUSE(err, "every token is masked at position %zu", position);

    for (size_t i = 0; i < sampling->filter_count; i++)
        f = FILTERS[sampling->filters[i].kind](f, sampling->filters[i].value);
    sampler->kept = f.count;
    *token = keyed_draw(f, dsv4_position_key(seed, position));
    return DSV4_OK;
}

bool dsv4_sampling_is_greedy(const dsv4_sampling *sampling)
{
    for (size_t i = 0; i < sampling->filter_count; i++)
        if (sampling->filters[i].kind == DSV4_TEMPERATURE && sampling->filters[i].value <= 0)
            return true;
    return false;
}

dsv4_status dsv4_sampler_init(dsv4_sampler *sampler, size_t vocabulary, dsv4_error *err)
{
    *sampler = (dsv4_sampler){vocabulary, calloc(vocabulary, sizeof(dsv4_candidate)), 0};
    return sampler->candidates ? DSV4_OK : DSV4_NO_MEMORY(err);
}

void dsv4_sampler_free(dsv4_sampler *sampler)
{
    free(sampler->candidates);
    sampler->candidates = NULL;
}
