/* For builds without NCCL's header. */
#include "comm/gpu_gather.h"

#define ABSENCE "this build has no NCCL support"

dsv4_status dsv4_link_open(dsv4_comm *comm, dsv4_link_options options, dsv4_link **out,
                           dsv4_error *err)
{
    (void)comm, (void)options;
    *out = NULL;
    dsv4_error_set(err, ABSENCE);
    return DSV4_OK;
}

dsv4_status dsv4_link_send(dsv4_link *link, const void *data, size_t bytes, dsv4_error *err)
{
    (void)data, (void)bytes;
    return dsv4_link_flush(link, err);
}

dsv4_status dsv4_link_receive(dsv4_link *link, void *data, size_t bytes, dsv4_error *err)
{
    (void)data, (void)bytes;
    return dsv4_link_flush(link, err);
}

dsv4_status dsv4_link_flush(dsv4_link *link, dsv4_error *err)
{
    (void)link;
    return DSV4_FAIL(err, ABSENCE);
}

bool dsv4_link_close(dsv4_link *link)
{
    return !link;
}

dsv4_status dsv4_gpu_gather_open(dsv4_comm *comm, dsv4_gpu_gather **out, dsv4_error *err)
{
    (void)comm;
    *out = NULL;
    dsv4_error_set(err, ABSENCE);
    return DSV4_OK;
}

uint64_t *dsv4_gpu_gather_progress(const dsv4_gpu_gather *gather)
{
    (void)gather;
    return NULL;
}

dsv4_status dsv4_gpu_gather_share(dsv4_gpu_gather *gather, void *blocks, size_t bytes, void *stream,
                                  dsv4_error *err)
{
    (void)gather, (void)blocks, (void)bytes, (void)stream;
    return DSV4_FAIL(err, ABSENCE);
}

void dsv4_gpu_gather_close(dsv4_gpu_gather *gather)
{
    (void)gather;
}
