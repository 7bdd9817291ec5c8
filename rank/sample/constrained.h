/* A draw among the tokens that a matcher allows. The mask comes before every other step of the
 * chain. */
#ifndef DSV4_RANK_SAMPLE_CONSTRAINED_H
#define DSV4_RANK_SAMPLE_CONSTRAINED_H

#include "rank/sample/constrain/matcher.h"
#include "rank/sample/sampler.h"

typedef struct {
    const int32_t *at; /* at least one */
    size_t count;
} dsv4_end_tokens;

/* As dsv4_sample. An end token is allowed where the reply may end, whatever it spells. Where
 * nothing else is left, the first is given even if it is banned. */
dsv4_status dsv4_sample_constrained(dsv4_sampler *sampler, dsv4_matcher *matcher,
                                    dsv4_end_tokens ends, const float *logits,
                                    dsv4_occasion occasion, dsv4_sampled *out, dsv4_error *err);

static inline bool dsv4_is_end_token(dsv4_end_tokens ends, int32_t token)
{
    for (size_t i = 0; i < ends.count; i++)
        if (token == ends.at[i])
            return true;
    return false;
}

#endif
