/* How a stage's shards gather: by NCCL between GPUs, in shared memory on one host, or else by MPI.
 */
#ifndef DSV4_RANK_ENGINE_EXECUTOR_SHARD_EXCHANGE_H
#define DSV4_RANK_ENGINE_EXECUTOR_SHARD_EXCHANGE_H

#include "comm/all_gather.h"
#include "comm/gpu_gather.h"
#include "rank/engine/executor/transport.h"

/* Zero-initialise it. */
typedef struct {
    dsv4_exchange exchange; /* for the back end */
    const char *transport;  /* for people; NULL without shards */
    dsv4_all_gather *on_host;
    dsv4_gpu_gather *on_gpus;
} dsv4_shard_exchange;

/* Collective over `shards`. The caller closes `out` whether or not this succeeds. */
dsv4_status dsv4_shard_exchange_open(dsv4_comm *shards, dsv4_transport transport,
                                     const dsv4_layout *layout, dsv4_shard_exchange *out,
                                     dsv4_error *err);

/* After the back end has gone. */
void dsv4_shard_exchange_close(dsv4_shard_exchange *exchange);

#endif
