/* The stages that look at the history: the penalties, and DRY. */
#ifndef DSV4_RANK_SAMPLE_REPETITION_H
#define DSV4_RANK_SAMPLE_REPETITION_H

#include "rank/sample/candidates.h"
#include "rank/sample/settings.h"

typedef struct {
    const int32_t *tokens;
    size_t count;
    size_t generated; /* how many of the last are the reply */
} dsv4_history;

typedef struct {
    dsv4_breaker *breakers; /* sorted by their first token */
    size_t breaker_count;
    uint32_t *marks;   /* scratch, by token; all 0 between calls */
    uint32_t *matches; /* scratch, as long as the longest history */
} dsv4_repetition;

void dsv4_apply_penalties(dsv4_candidate_pool *pool, const dsv4_filter *filter,
                          dsv4_history history, const dsv4_repetition *repetition);
void dsv4_apply_dry(dsv4_candidate_pool *pool, const dsv4_filter *filter, dsv4_history history,
                    const dsv4_repetition *repetition);

#endif
