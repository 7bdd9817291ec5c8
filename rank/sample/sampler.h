/* From logits to a token: a chain of filters, then the keyed draw.
 * Ties always go to the *canonical order*: higher logit first, then lower id. */
#ifndef DSV4_RANK_SAMPLE_SAMPLER_H
#define DSV4_RANK_SAMPLE_SAMPLER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

typedef enum {
    DSV4_TOP_K,       /* off at 0 */
    DSV4_TOP_P,       /* off at 1 */
    DSV4_MIN_P,       /* off at 0 */
    DSV4_TEMPERATURE, /* 0 keeps only the likeliest token */
} dsv4_filter_kind;

typedef struct {
    dsv4_filter_kind kind;
    double value;
} dsv4_filter;

enum { DSV4_MAX_FILTERS = 8, DSV4_MAX_BANNED = 8 };

/* Plain data, so that it can be sent to other ranks. */
typedef struct {
    size_t filter_count, banned_count;
    dsv4_filter filters[DSV4_MAX_FILTERS];
    int32_t banned[DSV4_MAX_BANNED];
} dsv4_sampling;

/* Whether the result is the likeliest token, whatever the seed. */
bool dsv4_sampling_is_greedy(const dsv4_sampling *sampling);

typedef struct {
    double logit;
    int32_t token;
} dsv4_candidate;

/* The scratch memory of draws, which allocate nothing. */
typedef struct {
    size_t vocabulary;
    dsv4_candidate *candidates;
    size_t kept; /* how many the last draw chose among */
} dsv4_sampler;

dsv4_status dsv4_sampler_init(dsv4_sampler *sampler, size_t vocabulary, dsv4_error *err);
void dsv4_sampler_free(dsv4_sampler *sampler);

/* Draws the token that will occupy `position`. A logit of -inf is a mask; NaN, +inf and a
 * vocabulary that is masked whole are refused. */
dsv4_status dsv4_sample(dsv4_sampler *sampler, const dsv4_sampling *sampling, const float *logits,
                        uint64_t seed, size_t position, int32_t *token, dsv4_error *err);

/* Refuses NaN and +inf among the logits that predict `position`. */
dsv4_status dsv4_check_logits(const float *logits, size_t vocabulary, size_t position,
                              dsv4_error *err);

#endif
