/* The log-probabilities of a prompt's tokens. A prefix that is kept of the prompt shares them, so
 * that a later prompt with the same start need not compute those again. */
#ifndef DSV4_RANK_ENGINE_SCHEDULER_RATINGS_H
#define DSV4_RANK_ENGINE_SCHEDULER_RATINGS_H

#include <stdatomic.h>

#include "rank/sample/logprobs.h"

typedef struct {
    atomic_uint references;
    size_t length, columns;
    size_t count;        /* of the rows that are known, from the first. Those never change */
    dsv4_logprob rows[]; /* [length][columns], packed; the first token's log-probability is NAN */
} dsv4_ratings;

/* NULL without memory. */
dsv4_ratings *dsv4_ratings_make(int32_t first_token, size_t length, size_t alternatives);

/* These take NULL. The last release frees them. */
dsv4_ratings *dsv4_ratings_retain(dsv4_ratings *ratings);
void dsv4_ratings_release(dsv4_ratings *ratings);

/* Adds a row, which may have more columns. */
void dsv4_ratings_add(dsv4_ratings *ratings, const dsv4_logprob *row);

/* With at most so many alternatives. */
dsv4_logprobs dsv4_ratings_at(const dsv4_ratings *ratings, size_t position, size_t alternatives);

#endif
