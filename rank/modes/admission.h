/* From the sampling flags and a prompt to a request that is sure to fit, on every rank. */
#ifndef DSV4_RANK_MODES_ADMISSION_H
#define DSV4_RANK_MODES_ADMISSION_H

#include "rank/decode/reply.h"
#include "rank/modes/input.h"
#include "rank/modes/sampling_flags.h"

typedef struct {
    dsv4_request request;

    /* On rank 0. */
    const int32_t *prompt;        /* borrowed from the input */
    dsv4_buffer biases, breakers; /* arrays of dsv4_bias and dsv4_breaker */
    json_t *stop_strings;         /* an array, or NULL */
} dsv4_admission;

/* For rank 0. The caller frees `out`, zero-initialised, whether or not this succeeds. */
dsv4_status dsv4_admit(dsv4_sampling_flags flags, const dsv4_input *input,
                       const dsv4_config *config, size_t context, dsv4_admission *out,
                       dsv4_error *err);

/* Collective. Gives every rank the request, and a reply that is ready to draw. The caller frees the
 * reply whether or not this succeeds. */
dsv4_status dsv4_admission_share(dsv4_comm *comm, dsv4_admission *admission, size_t vocabulary,
                                 dsv4_reply *reply, dsv4_error *err);

void dsv4_admission_free(dsv4_admission *admission);

#endif
