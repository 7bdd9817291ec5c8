/* The one part of admission that needs the other ranks. */
#include "rank/api/admission.h"

static dsv4_status share_array(dsv4_comm *comm, void *array, size_t bytes, dsv4_error *err)
{
    return bytes > 0 ? dsv4_comm_broadcast(comm, array, bytes, err) : DSV4_OK;
}

dsv4_status dsv4_admission_share(dsv4_comm *comm, dsv4_admission *admission, size_t vocabulary,
                                 dsv4_reply *reply, dsv4_error *err)
{
    DSV4_TRY(dsv4_comm_broadcast(comm, &admission->request, sizeof admission->request, err));
    dsv4_reply_params request = admission->request;
    request.wants_logprobs &= dsv4_comm_rank(comm) == 0; /* no other rank would report them */
    DSV4_TRY(dsv4_reply_init(reply, &request, vocabulary, err));
    if (dsv4_comm_rank(comm) == 0)
        dsv4_admission_fill(admission, reply);
    DSV4_TRY(share_array(comm, reply->history, request.prompt_length * sizeof(int32_t), err));
    DSV4_TRY(share_array(comm, reply->sampler.biases,
                         request.sampling.bias_count * sizeof(dsv4_bias), err));
    return share_array(comm, reply->sampler.repetition.breakers,
                       request.sampling.breaker_count * sizeof(dsv4_breaker), err);
}
