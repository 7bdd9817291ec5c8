/* The model's own log-probabilities, which no sampling setting changes. */
#ifndef DSV4_RANK_SAMPLE_LOGPROBS_H
#define DSV4_RANK_SAMPLE_LOGPROBS_H

#include "rank/sample/field.h"

enum { DSV4_MAX_ALTERNATIVES = 20 };

typedef struct {
    int32_t token;
    double logprob;
} dsv4_logprob;

typedef struct {
    dsv4_logprob chosen;
    size_t top_count;
    dsv4_logprob top[DSV4_MAX_ALTERNATIVES]; /* the likeliest first */
} dsv4_logprobs;

/* For logits that a token has been drawn from. It overwrites the field. */
void dsv4_logprobs_of(dsv4_field *scratch, const float *logits, int32_t chosen, size_t alternatives,
                      dsv4_logprobs *out);

#endif
