#include "rank/decode/reply.h"

#include <stdlib.h>

#include "rank/sample/seed.h"

dsv4_status dsv4_reply_init(dsv4_reply *reply, const dsv4_request *request, size_t vocabulary,
                            dsv4_error *err)
{
    *reply = (dsv4_reply){
        .request = *request,
        .tokens = calloc(request->limit + 1, sizeof *reply->tokens),
        .digest = request->seed,
        .finish = request->limit > 0 ? DSV4_UNFINISHED : DSV4_FINISH_LENGTH,
    };
    return reply->tokens ? dsv4_sampler_init(&reply->sampler, vocabulary, err)
                         : DSV4_NO_MEMORY(err);
}

void dsv4_reply_free(dsv4_reply *reply)
{
    dsv4_sampler_free(&reply->sampler);
    free(reply->tokens);
    reply->tokens = NULL;
}

dsv4_status dsv4_reply_choose(dsv4_reply *reply, const float *logits, int32_t *token,
                              dsv4_error *err)
{
    const dsv4_request *request = &reply->request;
    return dsv4_sample(&reply->sampler, &request->sampling, logits, request->seed,
                       request->prompt_length + reply->count, token, err);
}

void dsv4_reply_commit(dsv4_reply *reply, int32_t token)
{
    const dsv4_request *request = &reply->request;
    reply->tokens[reply->count++] = token;
    reply->digest = dsv4_token_key(dsv4_position_key(reply->digest, reply->count), (uint64_t)token);
    if (reply->count == request->limit)
        reply->finish = DSV4_FINISH_LENGTH;
    for (size_t i = 0; i < request->end_token_count; i++)
        if (token == request->end_tokens[i])
            reply->finish = DSV4_FINISH_END_TOKEN;
}
