/* Collectives for setting a job up. They are made of plain messages because those, unlike MPI's
 * collectives, can be withdrawn when a rank fails before it joins in. */
#include <limits.h>
#include <string.h>

#include "comm/internal.h"

static dsv4_status make_room(dsv4_comm *comm, size_t bytes, dsv4_error *err)
{
    dsv4_transfer *transfer = &comm->collective;
    DSV4_TRY(dsv4_transfer_wait(comm, transfer, err));
    if (bytes > INT_MAX)
        return DSV4_FAIL(err, "a message of %zu MiB is beyond MPI's limit", bytes >> 20);
    if (!transfer->requests)
        transfer->requests = dsv4_arena_take(&comm->arena, (size_t)comm->size, sizeof(MPI_Request));
    if (!transfer->data || bytes > comm->collective_capacity) {
        comm->collective_capacity = 2 * bytes;
        transfer->data = dsv4_arena_take(&comm->arena, comm->collective_capacity, 1);
    }
    transfer->bytes = bytes;
    transfer->tag = TAG_COLLECTIVE;
    return comm->arena.failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

static dsv4_status exchange(dsv4_comm *comm, bool sending, int first_peer, int peers,
                            dsv4_error *err)
{
    dsv4_transfer *transfer = &comm->collective;
    transfer->sending = sending;
    transfer->first_peer = first_peer;
    transfer->peers = peers;
    dsv4_transfer_post(comm, transfer);
    return dsv4_transfer_wait(comm, transfer, err);
}

static dsv4_status send_to(dsv4_comm *comm, int first_peer, int peers, const void *data,
                           size_t bytes, dsv4_error *err)
{
    DSV4_TRY(make_room(comm, bytes, err));
    memcpy(comm->collective.data, data, bytes);
    return exchange(comm, true, first_peer, peers, err);
}

static dsv4_status receive_from(dsv4_comm *comm, int peer, void *data, size_t bytes,
                                dsv4_error *err)
{
    DSV4_TRY(make_room(comm, bytes, err));
    DSV4_TRY(exchange(comm, false, peer, 1, err));
    memcpy(data, comm->collective.data, bytes);
    return DSV4_OK;
}

dsv4_status dsv4_comm_broadcast(dsv4_comm *comm, void *data, size_t bytes, dsv4_error *err)
{
    if (comm->rank == 0)
        return send_to(comm, 1, comm->size - 1, data, bytes, err);
    return receive_from(comm, 0, data, bytes, err);
}

dsv4_status dsv4_comm_gather(dsv4_comm *comm, const void *mine, size_t bytes, void *all,
                             dsv4_error *err)
{
    if (comm->rank != 0)
        return send_to(comm, 0, 1, mine, bytes, err);
    memcpy(all, mine, bytes);
    for (int peer = 1; peer < comm->size; peer++)
        DSV4_TRY(receive_from(comm, peer, (char *)all + (size_t)peer * bytes, bytes, err));
    return DSV4_OK;
}

dsv4_status dsv4_comm_swap(dsv4_comm *comm, size_t peer, const void *mine, void *theirs,
                           size_t bytes, dsv4_error *err)
{
    const bool first = comm->rank < (int)peer;
    if (first)
        DSV4_TRY(send_to(comm, (int)peer, 1, mine, bytes, err));
    DSV4_TRY(receive_from(comm, (int)peer, theirs, bytes, err));
    return first ? DSV4_OK : send_to(comm, (int)peer, 1, mine, bytes, err);
}
