/* The model's own log-probabilities, which no sampling setting changes. */
#ifndef DSV4_RANK_SAMPLE_LOGPROBS_H
#define DSV4_RANK_SAMPLE_LOGPROBS_H

#include "rank/sample/candidates.h"

enum { DSV4_MAX_ALTERNATIVES = 20 };

typedef struct {
    int32_t token;
    int32_t rank; /* from 1 for the likeliest; only in the rating of a prompt */
    double logprob;
} dsv4_logprob;

typedef struct {
    dsv4_logprob chosen;
    size_t top_count;
    dsv4_logprob top[DSV4_MAX_ALTERNATIVES]; /* the likeliest first */
} dsv4_logprobs;

/* A row of `columns` is the compact form: the token's, then the likeliest, padded by token -1. */
void dsv4_logprobs_pack(const dsv4_logprobs *from, size_t columns, dsv4_logprob *row);
dsv4_logprobs dsv4_logprobs_unpack(const dsv4_logprob *row, size_t columns);

/* For logits without NaN or +inf. */
void dsv4_logprobs_of(const float *logits, size_t vocabulary, int32_t chosen, size_t alternatives,
                      dsv4_logprobs *out);

#endif
