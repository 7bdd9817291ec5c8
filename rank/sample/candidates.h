/* The candidates that are still in the running, in no particular order.
 *
 * Listing a whole vocabulary costs more than most draws. So tokens stay *unlisted*, in a copy of
 * the logits with a ceiling for each block, until a stage changes them or needs them one by one. */
#ifndef DSV4_RANK_SAMPLE_CANDIDATES_H
#define DSV4_RANK_SAMPLE_CANDIDATES_H

#include <math.h>

#include "base/arena.h"
#include "rank/sample/heap.h"

enum { DSV4_FIELD_BLOCK = 64 };

typedef struct {
    dsv4_candidates list;
    size_t blocks;   /* of unlisted logits; 0 once every candidate is listed */
    float *unlisted; /* by token; -inf if it is masked or listed */
    float *ceilings; /* no unlisted logit of a block is higher */
    double divisor;  /* a temperature that the unlisted logits have yet to be divided by */

    size_t vocabulary;
    dsv4_candidate *storage;
} dsv4_field;

/* Running out of memory shows in the arena. */
void dsv4_field_init(dsv4_field *field, size_t vocabulary, dsv4_arena *arena);

/* Starts over, with every token whose logit is not -inf. False if there is a NaN or +inf. */
bool dsv4_field_load(dsv4_field *field, const float *logits);

/* Lists the token if it is an unlisted candidate, and returns it then; otherwise NULL. */
dsv4_candidate *dsv4_field_single_out(dsv4_field *field, int32_t token);

dsv4_candidates dsv4_field_list_all(dsv4_field *field);

/* The first in canonical order. In an empty field its token is -1. */
dsv4_candidate dsv4_field_leader(const dsv4_field *field);

void dsv4_field_keep_first(dsv4_field *field, size_t count);

/* Keeps the logits from `least` up, and at least the first `min_keep` candidates, or one. */
void dsv4_field_keep_from(dsv4_field *field, double least, size_t min_keep);

/* For a positive temperature. */
void dsv4_field_divide(dsv4_field *field, double temperature);

/* A softmax: a candidate's probability is exp(logit - top) / total. */
typedef struct {
    double top, total;
} dsv4_softmax;

/* Lists all candidates. */
dsv4_softmax dsv4_field_softmax(dsv4_field *field);

/* Keeps a logit, and sums of its squares, finite under any setting. A NaN becomes the lowest. */
static inline double dsv4_bounded_logit(double logit)
{
    return logit > 1e100 ? 1e100 : logit >= -1e100 ? logit : -1e100;
}

#endif
