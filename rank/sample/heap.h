/* Candidates, and their *canonical order*: higher logit first, then lower id. It settles all ties.
 * A heap yields just as much of that order as a stage needs, and unlike qsort never allocates. */
#ifndef DSV4_RANK_SAMPLE_HEAP_H
#define DSV4_RANK_SAMPLE_HEAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    double logit;
    int32_t token;
} dsv4_candidate;

typedef struct {
    dsv4_candidate *at;
    size_t count;
} dsv4_candidates;

static inline bool dsv4_precedes(dsv4_candidate a, dsv4_candidate b)
{
    return a.logit > b.logit || (a.logit == b.logit && a.token < b.token);
}

/* Rearranges the candidates in place. */
dsv4_candidates dsv4_heap_make(dsv4_candidates list);

/* What is taken gathers just past the heap's end, the latest first. */
dsv4_candidate dsv4_heap_take(dsv4_candidates *heap);

static inline dsv4_candidates dsv4_heap_taken(dsv4_candidates all, dsv4_candidates heap)
{
    return (dsv4_candidates){all.at + heap.count, all.count - heap.count};
}

/* The first `count` in canonical order, or all if there are fewer, listed in reverse. */
dsv4_candidates dsv4_first_reversed(dsv4_candidates list, size_t count);

/* The same, listed in order. */
dsv4_candidates dsv4_first_sorted(dsv4_candidates list, size_t count);

#endif
