/* The log-probabilities of the tokens that a step's rated rows lead to, on the rank that has their
 * logits. Each row's rating is packed, in one column more than its segment has alternatives. */
#ifndef DSV4_RANK_SAMPLE_RATING_H
#define DSV4_RANK_SAMPLE_RATING_H

#include "kernels/cpu/pool.h"
#include "rank/model/step.h"
#include "rank/sample/logprobs.h"
#include "rank/sample/sampler.h"

/* Set the first four, and zero the rest. */
typedef struct {
    dsv4_pool *threads;
    size_t vocabulary;
    const dsv4_step *step;
    dsv4_logprob *next;          /* where the next rating goes */
    size_t segment, start, done; /* the segment at hand, its first row, and its rows so far */
} dsv4_rater;

/* Rates the step's next rated rows. `rater` is a dsv4_rater. */
void dsv4_rate_rows(void *rater, const float *logits, size_t rows);

size_t dsv4_rating_bytes(const dsv4_step *step);

/* What was wrong with the logits of a rating, if anything. */
dsv4_sample_fault dsv4_rating_fault(const dsv4_logprob *rating, size_t position);

#endif
