/* From the sampling flags and a prompt to a request that is sure to fit. For rank 0. */
#ifndef DSV4_RANK_MODES_ADMISSION_H
#define DSV4_RANK_MODES_ADMISSION_H

#include "io/text/prompt.h"
#include "rank/decode/reply.h"

/* What no flag gave is INT64_MIN or NAN, and is then taken from --messages or the defaults. */
typedef struct {
    int64_t limit, seed, salt, top_k;
    double temperature, top_p, min_p;
    bool ignore_eos;
} dsv4_sampling_flags;

extern const dsv4_sampling_flags dsv4_unset_sampling_flags;
extern const dsv4_option dsv4_sampling_options[];

dsv4_status dsv4_admit(dsv4_sampling_flags flags, const dsv4_prompt *prompt,
                       const dsv4_config *config, size_t context, dsv4_request *out,
                       dsv4_error *err);

#endif
