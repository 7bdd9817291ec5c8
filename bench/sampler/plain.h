/* Sampling by the plain formulas, with no shortcut: what the sampler is timed and tested against.
 */
#ifndef DSV4_BENCH_SAMPLER_PLAIN_H
#define DSV4_BENCH_SAMPLER_PLAIN_H

#include "rank/sample/heap.h"

/* In the order in which they apply. */
typedef struct {
    size_t top_k; /* 0 keeps all */
    double top_p, min_p, temperature;
} plain_settings;

/* The candidates that the settings leave, in `storage`, which has room for the vocabulary. */
dsv4_candidates plain_filter(const float *logits, size_t vocabulary, plain_settings settings,
                             dsv4_candidate *storage);

int32_t plain_draw(dsv4_candidates list, uint64_t seed, size_t position);

/* Uniform in +-6; or peaked, where each further 1.5 is reached by half as many tokens. */
void make_test_logits(uint64_t *random, bool peaked, float *logits, size_t vocabulary);

#endif
