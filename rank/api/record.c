#include "rank/api/record.h"

#include <stdlib.h>
#include <string.h>

dsv4_status dsv4_record_init(size_t count, size_t columns, dsv4_reply_record *out, dsv4_error *err)
{
    *out = (dsv4_reply_record){count, calloc(count + 1, sizeof *out->tokens), 0, columns,
                               calloc(count * columns + 1, sizeof *out->logprobs)};
    return out->tokens && out->logprobs ? DSV4_OK : DSV4_NO_MEMORY(err);
}

dsv4_status dsv4_record_of_reply(const dsv4_reply *reply, dsv4_reply_record *out, dsv4_error *err)
{
    DSV4_TRY(dsv4_record_init(reply->count, dsv4_logprob_columns(&reply->params), out, err));
    if (reply->count > 0)
        memcpy(out->tokens, reply->tokens, reply->count * sizeof *reply->tokens);
    out->mu = reply->mu;
    if (reply->logprobs)
        memcpy(out->logprobs, reply->logprobs, out->count * out->columns * sizeof *out->logprobs);
    return DSV4_OK;
}

void dsv4_record_free(dsv4_reply_record *record)
{
    free(record->tokens);
    free(record->logprobs);
    *record = (dsv4_reply_record){0};
}

dsv4_logprobs dsv4_record_logprobs(const dsv4_reply_record *record, size_t index)
{
    return dsv4_logprobs_unpack(record->logprobs + index * record->columns, record->columns);
}
