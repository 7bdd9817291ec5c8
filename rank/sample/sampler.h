/* From logits to a token: biases, a chain of filters, then a selector.
 * The caller owns the history, the seed and mu, so a draw changes nothing but scratch memory. */
#ifndef DSV4_RANK_SAMPLE_SAMPLER_H
#define DSV4_RANK_SAMPLE_SAMPLER_H

#include "base/error.h"
#include "rank/sample/repetition.h"

/* Whether the filter's settings ask for anything. */
bool dsv4_filter_is_on(const dsv4_filter *filter);

/* Whether the chain ends by taking the likeliest token that is left. */
bool dsv4_sampling_is_greedy(const dsv4_sampling *sampling);

/* Whether a token's rank in the draw depends on no other token. Then the token that is drawn from
 * all is also the one drawn from any part that has it. */
bool dsv4_sampling_is_pointwise(const dsv4_sampling *sampling);

typedef struct {
    dsv4_sampling sampling;
    size_t vocabulary;
    dsv4_bias *biases; /* at most one for a token */
    dsv4_repetition repetition;
    dsv4_candidate_pool pool;   /* what the last draw chose among */
    struct dsv4_masker *masker; /* borrowed; NULL if no reply has a constraint */
    dsv4_arena arena;
} dsv4_sampler;

/* Takes all the memory that draws will need. The caller then fills `biases` and
 * `repetition.breakers`, and frees the sampler whether or not this succeeds. */
dsv4_status dsv4_sampler_init(dsv4_sampler *sampler, const dsv4_sampling *sampling,
                              size_t vocabulary, size_t longest_history, dsv4_error *err);
/* Likewise, but it draws in the scratch memory of `lender`, which must outlive it. */
dsv4_status dsv4_sampler_init_sharing(dsv4_sampler *sampler, const dsv4_sampling *sampling,
                                      const dsv4_sampler *lender, dsv4_error *err);
void dsv4_sampler_free(dsv4_sampler *sampler);

/* All that a draw depends on besides the logits. */
typedef struct {
    uint64_t seed;
    size_t position; /* that the token will occupy */
    dsv4_history history;
    double mu;             /* for Mirostat */
    const int32_t *banned; /* for this draw, beside the biases */
    size_t banned_count;
    const uint64_t *allowed; /* a bit for each token; NULL for all */
} dsv4_occasion;

typedef enum {
    DSV4_SAMPLED,
    DSV4_NO_LOGITS,
    DSV4_NAN_LOGIT,
    DSV4_INFINITE_LOGIT,
    DSV4_ALL_MASKED,
    DSV4_NO_SELECTION,
    DSV4_NO_MATCHER_MEMORY,
} dsv4_sample_status;

typedef struct {
    dsv4_sample_status status;
    int32_t token;  /* the one drawn, or the first with an invalid logit */
    double next_mu; /* what mu becomes if the token is committed */
} dsv4_sampled;

/* A logit of -inf is a mask. Every status but DSV4_SAMPLED is a refusal, after which the sampler
 * can draw again. */
dsv4_status dsv4_sample(dsv4_sampler *sampler, const float *logits, const dsv4_occasion *occasion,
                        dsv4_sampled *out, dsv4_error *err);

/* Why there is no token at a position. Plain data; zero-initialised, it is no fault. */
typedef struct {
    dsv4_sample_status status;
    int32_t token;
    uint32_t position;
} dsv4_sample_fault;

/* NaN or +inf among the logits that predict `position`, if there is any. */
dsv4_sample_fault dsv4_logits_fault(const float *logits, size_t vocabulary, size_t position);

/* A refusal, unless it is no fault. */
dsv4_status dsv4_explain_sample_fault(dsv4_sample_fault fault, dsv4_error *err);

#endif
