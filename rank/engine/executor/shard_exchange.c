#include "rank/engine/executor/shard_exchange.h"

static void *draft(void *gather)
{
    return dsv4_all_gather_draft(gather);
}

static dsv4_status share(void *gather, size_t bytes, const void **blocks, dsv4_error *err)
{
    return dsv4_all_gather_share(gather, bytes, blocks, err);
}

static dsv4_status share_on_stream(void *gather, void *blocks, size_t bytes, void *stream,
                                   dsv4_error *err)
{
    return dsv4_gpu_gather_share(gather, blocks, bytes, stream, err);
}

static dsv4_status try_nccl(dsv4_comm *shards, dsv4_transport transport, dsv4_shard_exchange *out,
                            dsv4_error *err)
{
    DSV4_TRY(dsv4_gpu_gather_open(shards, &out->on_gpus, err));
    if (!out->on_gpus && transport == DSV4_TRANSPORT_NCCL)
        return DSV4_FAILED;
    if (!out->on_gpus && dsv4_comm_rank(shards) == 0)
        dsv4_log("warning: the shards from rank %zu on gather through host memory, which is slow, "
                 "since %s",
                 dsv4_comm_job_rank(shards, 0), err->message);
    return DSV4_OK;
}

dsv4_status dsv4_shard_exchange_open(dsv4_comm *shards, dsv4_transport transport,
                                     const dsv4_layout *layout, dsv4_shard_exchange *out,
                                     dsv4_error *err)
{
    if (dsv4_comm_size(shards) == 1)
        return DSV4_OK;
    if (transport != DSV4_TRANSPORT_MPI &&
        dsv4_shards_suit_nccl(transport, layout, dsv4_comm_job_rank(shards, 0)))
        DSV4_TRY(try_nccl(shards, transport, out, err));
    if (out->on_gpus) {
        out->exchange = (dsv4_exchange){out->on_gpus, SIZE_MAX, .share_on_stream = share_on_stream,
                                        dsv4_gpu_gather_progress(out->on_gpus)};
        out->transport = "NCCL";
        return DSV4_OK;
    }
    DSV4_TRY(dsv4_all_gather_open(shards, transport != DSV4_TRANSPORT_MPI, &out->on_host, err));
    out->exchange = (dsv4_exchange){out->on_host, DSV4_ALL_GATHER_BYTES, draft, share};
    out->transport = dsv4_all_gather_shares_memory(out->on_host) ? "shared memory" : "MPI";
    return DSV4_OK;
}

void dsv4_shard_exchange_close(dsv4_shard_exchange *exchange)
{
    dsv4_all_gather_close(exchange->on_host);
    dsv4_gpu_gather_close(exchange->on_gpus);
    *exchange = (dsv4_shard_exchange){0};
}
