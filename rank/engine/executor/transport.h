/* How activations cross each cut: by NCCL between two GPUs, or else inside the MPI frame. */
#ifndef DSV4_RANK_ENGINE_EXECUTOR_TRANSPORT_H
#define DSV4_RANK_ENGINE_EXECUTOR_TRANSPORT_H

#include "comm/link.h"
#include "rank/engine/placement/layout.h"

typedef enum { DSV4_TRANSPORT_AUTO, DSV4_TRANSPORT_NCCL, DSV4_TRANSPORT_MPI } dsv4_transport;

typedef struct {
    dsv4_link *in, *out; /* NULL for MPI */
    char failure[255];   /* why `out` is NULL, if it was tried */
} dsv4_links;

/* Refuses DSV4_TRANSPORT_NCCL for a layout that cannot have it. */
dsv4_status dsv4_check_transport(dsv4_transport transport, const dsv4_layout *layout,
                                 dsv4_error *err);

/* Whether it can join the shards from rank `first` on. */
bool dsv4_shards_suit_nccl(dsv4_transport transport, const dsv4_layout *layout, size_t first);

/* Collective over the job. `bytes` is the most that a step sends. Rank 0 says which cuts fell back
 * on MPI, and why. The caller closes `out`, zero-initialised, whether or not this succeeds. */
dsv4_status dsv4_links_open(dsv4_comm *job, dsv4_comm *stages, dsv4_transport transport,
                            const dsv4_layout *layout, size_t bytes, void *stream, dsv4_links *out,
                            dsv4_error *err);

/* Not collective. The stream must still exist. */
void dsv4_links_close(dsv4_links *links);

#endif
