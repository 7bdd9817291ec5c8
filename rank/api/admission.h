/* From the sampling flags and a prompt to a request that is sure to fit, on every rank. */
#ifndef DSV4_RANK_API_ADMISSION_H
#define DSV4_RANK_API_ADMISSION_H

#include "base/buffer.h"
#include "comm/comm.h"
#include "io/text/prompt.h"
#include "rank/api/sampling_flags.h"
#include "rank/sample/reply.h"

typedef struct {
    dsv4_reply_params request;

    /* On rank 0. */
    const int32_t *prompt;        /* borrowed */
    dsv4_buffer biases, breakers; /* arrays of dsv4_bias and dsv4_breaker */
    json_t *stop_strings;         /* an array, or NULL */
    bool overflows;               /* it was refused for want of room in the context */
} dsv4_admission;

/* Refuses a prompt that is empty, or beyond the vocabulary or the context. */
dsv4_status dsv4_check_prompt(const dsv4_tokens *prompt, const dsv4_config *config, size_t context,
                              dsv4_error *err);

/* For rank 0, with a checked prompt, and flags that have taken its request's numbers. `tokenizer`
 * may be NULL. The caller frees `out`, zero-initialised, whether or not this succeeds. */
dsv4_status dsv4_admit(const dsv4_sampling_flags *flags, const dsv4_prompt *prompt,
                       const dsv4_tokenizer *tokenizer, const dsv4_config *config, size_t context,
                       dsv4_admission *out, dsv4_error *err);

/* On rank 0. Gives a new reply its prompt and its sampler's tables. */
void dsv4_admission_fill(const dsv4_admission *admission, dsv4_reply *reply);

/* Collective. Gives every rank the request, and a reply that is ready to draw. The caller frees the
 * reply whether or not this succeeds. */
dsv4_status dsv4_admission_share(dsv4_comm *comm, dsv4_admission *admission, size_t vocabulary,
                                 dsv4_reply *reply, dsv4_error *err);

void dsv4_admission_free(dsv4_admission *admission);

#endif
