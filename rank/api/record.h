/* What has been sampled for a reply, without the means to sample more. */
#ifndef DSV4_RANK_API_RECORD_H
#define DSV4_RANK_API_RECORD_H

#include "rank/sample/reply.h"

typedef struct {
    size_t count;
    int32_t *tokens;
    double mu;
    size_t columns;         /* 0 without log-probabilities */
    dsv4_logprob *logprobs; /* [count][columns], packed */
} dsv4_reply_record;

/* The caller frees `out` whether or not these two succeed. */
dsv4_status dsv4_record_init(size_t count, size_t columns, dsv4_reply_record *out, dsv4_error *err);
dsv4_status dsv4_record_of_reply(const dsv4_reply *reply, dsv4_reply_record *out, dsv4_error *err);
void dsv4_record_free(dsv4_reply_record *record);

dsv4_logprobs dsv4_record_logprobs(const dsv4_reply_record *record, size_t index);

#endif
