#include "rank/sample/serialized_reply.h"

#include <string.h>

/* Followed by the history, the biases, the breakers and the grammar. */
typedef struct {
    size_t slot, count, grammar_bytes;
    dsv4_reply_params params;
    uint64_t digest;
    dsv4_budget_state budget;
    double mu;
} label;

enum { ARRAYS = 3 };

typedef struct {
    struct {
        void *data;
        size_t bytes;
    } at[ARRAYS];
} arrays;

static arrays arrays_of(const dsv4_reply *reply)
{
    const dsv4_sampler *sampler = &reply->sampler;
    return (arrays){{
        {reply->history, dsv4_reply_length(reply) * sizeof *reply->history},
        {sampler->biases, sampler->sampling.bias_count * sizeof(dsv4_bias)},
        {sampler->repetition.breakers, sampler->sampling.breaker_count * sizeof(dsv4_breaker)},
    }};
}

static size_t grammar_bytes(const dsv4_reply *reply)
{
    return reply->matcher.grammar ? reply->matcher.grammar->size : 0;
}

size_t dsv4_reply_serialized_bytes(const dsv4_reply *reply)
{
    const arrays parts = arrays_of(reply);
    size_t bytes = sizeof(label) + grammar_bytes(reply);
    for (size_t i = 0; i < ARRAYS; i++)
        bytes += parts.at[i].bytes;
    return dsv4_round_up(bytes, 8);
}

void dsv4_reply_serialize(const dsv4_reply *reply, size_t slot, void *serialized)
{
    *(label *)serialized =
        (label){slot,          reply->count, grammar_bytes(reply), reply->params, reply->digest,
                reply->budget, reply->mu};
    const arrays parts = arrays_of(reply);
    char *to = (char *)serialized + sizeof(label);
    for (size_t i = 0; i < ARRAYS; to += parts.at[i++].bytes)
        memcpy(to, parts.at[i].data, parts.at[i].bytes);
    if (reply->matcher.grammar)
        dsv4_grammar_write(reply->matcher.grammar, to);
}

size_t dsv4_serialized_slot(const void *serialized)
{
    return ((const label *)serialized)->slot;
}

dsv4_status dsv4_reply_deserialize(const void *serialized, const dsv4_sampler *scratch,
                                   dsv4_reply *out, dsv4_error *err)
{
    const label *packed = serialized;
    DSV4_TRY(dsv4_reply_init(out, &packed->params, (const int32_t *)(packed + 1), scratch, err));
    out->count = packed->count;
    out->digest = packed->digest;
    out->budget = packed->budget;
    out->mu = packed->mu;
    const arrays parts = arrays_of(out);
    const char *from = (const char *)(packed + 1);
    for (size_t i = 0; i < ARRAYS; from += parts.at[i++].bytes)
        memcpy(parts.at[i].data, from, parts.at[i].bytes);
    if (packed->grammar_bytes == 0)
        return DSV4_OK;
    dsv4_grammar *grammar = dsv4_grammar_copy(from, packed->grammar_bytes);
    const dsv4_status status =
        grammar ? dsv4_reply_constrain(out, grammar, err) : DSV4_NO_MEMORY(err);
    dsv4_grammar_release(grammar);
    if (status == DSV4_OK)
        dsv4_reply_catch_up(out);
    return status;
}
