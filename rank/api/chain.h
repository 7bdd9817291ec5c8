/* From the sampling flags to the stages of the sampler, in order. */
#ifndef DSV4_RANK_API_CHAIN_H
#define DSV4_RANK_API_CHAIN_H

#include "rank/api/sampling_flags.h"
#include "rank/sample/sampler.h"

/* Leaves out the stages that are off. */
dsv4_status dsv4_build_chain(const dsv4_sampling_flags *flags, dsv4_sampling *out, dsv4_error *err);

bool dsv4_chain_has(const dsv4_sampling *sampling, dsv4_filter_kind kind);

#endif
