#include "rank/sample/constrained.h"

static dsv4_status sample_masked(dsv4_sampler *sampler, dsv4_matcher *matcher, dsv4_end_tokens ends,
                                 bool may_end, const float *logits, dsv4_occasion occasion,
                                 dsv4_sampled *out, dsv4_error *err)
{
    uint64_t *mask = dsv4_matcher_mask(matcher);
    for (size_t i = 0; may_end && i < ends.count; i++)
        if ((size_t)ends.at[i] < sampler->vocabulary)
            dsv4_mask_add(mask, (size_t)ends.at[i]);
    occasion.allowed = mask;
    const dsv4_status status = dsv4_sample(sampler, logits, &occasion, out, err);
    if (out->status != DSV4_ALL_MASKED || !may_end)
        return status;
    *out = (dsv4_sampled){DSV4_SAMPLED, *ends.at, occasion.mu};
    return DSV4_OK;
}

dsv4_status dsv4_sample_constrained(dsv4_sampler *sampler, dsv4_matcher *matcher,
                                    dsv4_end_tokens ends, const float *logits,
                                    dsv4_occasion occasion, dsv4_sampled *out, dsv4_error *err)
{
    const bool may_end = dsv4_matcher_may_end(matcher), is_free = dsv4_matcher_is_free(matcher);
    if (!may_end) {
        occasion.banned = ends.at;
        occasion.banned_count = ends.count;
    }
    /* A model mostly keeps to the format, and then one check does for the mask. */
    dsv4_status status = DSV4_OK;
    bool needs_mask = true;
    if (is_free || dsv4_sampling_is_pointwise(&sampler->sampling)) {
        status = dsv4_sample(sampler, logits, &occasion, out, err);
        needs_mask = !is_free && status == DSV4_OK && !dsv4_is_end_token(ends, out->token) &&
                     !dsv4_matcher_allows(matcher, out->token);
    }
    if (needs_mask)
        status = sample_masked(sampler, matcher, ends, may_end, logits, occasion, out, err);
    if (!matcher->store.failed)
        return status;
    *out = (dsv4_sampled){DSV4_NO_MATCHER_MEMORY, -1};
    return dsv4_explain_sample_fault(
        (dsv4_sample_fault){out->status, -1, (uint32_t)occasion.position}, err);
}
