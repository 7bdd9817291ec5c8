/* Logit biases, from -l or a request's logit_bias, and from --ignore-eos. */
#ifndef DSV4_RANK_API_BIASES_H
#define DSV4_RANK_API_BIASES_H

#include "base/buffer.h"
#include "rank/api/sampling_flags.h"
#include "rank/model/config.h"

/* Appends one dsv4_bias for each biased token; several for the same token add up. `banned` is one
 * more token to ban, or -1. The caller frees `out` whether or not this succeeds. */
dsv4_status dsv4_collect_biases(const dsv4_sampling_flags *flags, const dsv4_config *config,
                                int32_t banned, dsv4_buffer *out, dsv4_error *err);

#endif
