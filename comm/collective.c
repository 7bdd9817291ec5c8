/* Collectives for setting a job up. They are made of plain messages because those, unlike MPI's
 * collectives, can be withdrawn when a rank fails before it joins in. */
#include <limits.h>
#include <math.h>
#include <string.h>

#include "base/log.h"
#include "comm/internal.h"

enum { CLOCK_READINGS = 16 };

static dsv4_status make_room(dsv4_comm *comm, size_t bytes, dsv4_error *err)
{
    dsv4_transfer *transfer = &comm->collective;
    DSV4_TRY(dsv4_transfer_wait(comm, transfer, err));
    if (bytes > INT_MAX)
        return DSV4_FAIL(err, "a message of %zu MiB is beyond MPI's limit", bytes >> 20);
    if (!transfer->requests)
        transfer->requests = dsv4_world_take(comm->world, (size_t)comm->size, sizeof(MPI_Request));
    if (!transfer->data || bytes > comm->collective_capacity) {
        comm->collective_capacity = 2 * bytes;
        transfer->data = dsv4_world_take(comm->world, comm->collective_capacity, 1);
    }
    transfer->bytes = bytes;
    return transfer->requests && transfer->data ? DSV4_OK : DSV4_NO_MEMORY(err);
}

static dsv4_status exchange(dsv4_comm *comm, bool sending, int first_peer, int peers,
                            dsv4_error *err)
{
    dsv4_transfer *transfer = &comm->collective;
    transfer->sending = sending;
    transfer->tag = dsv4_tag(comm, KIND_COLLECTIVE, sending ? comm->rank : first_peer,
                             sending ? first_peer : comm->rank);
    transfer->peers = comm->members + first_peer;
    transfer->peer_count = peers;
    dsv4_transfer_post(comm->world, transfer);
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

dsv4_status dsv4_comm_send(dsv4_comm *comm, size_t peer, const void *data, size_t bytes,
                           dsv4_error *err)
{
    return send_to(comm, (int)peer, 1, data, bytes, err);
}

dsv4_status dsv4_comm_receive(dsv4_comm *comm, size_t peer, void *data, size_t bytes,
                              dsv4_error *err)
{
    return receive_from(comm, (int)peer, data, bytes, err);
}

dsv4_status dsv4_comm_broadcast(dsv4_comm *comm, void *data, size_t bytes, dsv4_error *err)
{
    if (comm->size == 1)
        return DSV4_OK;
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

dsv4_status dsv4_comm_gather_to_all(dsv4_comm *comm, const void *mine, size_t bytes, void *all,
                                    dsv4_error *err)
{
    DSV4_TRY(dsv4_comm_gather(comm, mine, bytes, all, err));
    return dsv4_comm_broadcast(comm, all, (size_t)comm->size * bytes, err);
}

static dsv4_status receive_buffer(dsv4_comm *comm, int peer, dsv4_buffer *out, dsv4_error *err)
{
    size_t size;
    DSV4_TRY(receive_from(comm, peer, &size, sizeof size, err));
    out->size = 0;
    if (!dsv4_buffer_reserve(out, size))
        return DSV4_NO_MEMORY(err);
    out->size = size;
    out->data[size] = '\0';
    return size > 0 ? receive_from(comm, peer, out->data, size, err) : DSV4_OK;
}

dsv4_status dsv4_comm_gather_buffers(dsv4_comm *comm, const dsv4_buffer *mine, dsv4_buffer *all,
                                     dsv4_error *err)
{
    if (mine->failed)
        return DSV4_NO_MEMORY(err);
    if (comm->rank != 0) {
        DSV4_TRY(send_to(comm, 0, 1, &mine->size, sizeof mine->size, err));
        return mine->size > 0 ? send_to(comm, 0, 1, mine->data, mine->size, err) : DSV4_OK;
    }
    for (int peer = 1; peer < comm->size; peer++)
        DSV4_TRY(receive_buffer(comm, peer, &all[peer], err));
    all->size = 0;
    dsv4_buffer_append(all, mine->data ? mine->data : "", mine->size);
    return all->failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

dsv4_status dsv4_comm_barrier(dsv4_comm *comm, dsv4_error *err)
{
    char token = 0;
    if (comm->rank != 0)
        DSV4_TRY(send_to(comm, 0, 1, &token, sizeof token, err));
    for (int peer = 1; comm->rank == 0 && peer < comm->size; peer++)
        DSV4_TRY(receive_from(comm, peer, &token, sizeof token, err));
    return dsv4_comm_broadcast(comm, &token, sizeof token, err);
}

/* The quickest round trip bounds the error best. */
static dsv4_status read_clock_of(dsv4_comm *comm, int peer, double *ahead, dsv4_error *err)
{
    double quickest = INFINITY;
    for (int i = 0; i < CLOCK_READINGS; i++) {
        double asked = dsv4_now(), theirs;
        DSV4_TRY(send_to(comm, peer, 1, &asked, sizeof asked, err));
        DSV4_TRY(receive_from(comm, peer, &theirs, sizeof theirs, err));
        const double trip = dsv4_now() - asked, difference = theirs - (asked + trip / 2);
        if (trip < quickest) /* ranks on one host share a clock, and should not seem not to */
            *ahead = fabs(difference) <= trip / 2 ? 0 : difference;
        quickest = fmin(quickest, trip);
    }
    return DSV4_OK;
}

dsv4_status dsv4_comm_compare_clocks(dsv4_comm *comm, double *ahead, dsv4_error *err)
{
    for (int i = 0; comm->rank != 0 && i < CLOCK_READINGS; i++) {
        double time;
        DSV4_TRY(receive_from(comm, 0, &time, sizeof time, err));
        time = dsv4_now();
        DSV4_TRY(send_to(comm, 0, 1, &time, sizeof time, err));
    }
    if (comm->rank == 0)
        ahead[0] = 0;
    for (int peer = 1; comm->rank == 0 && peer < comm->size; peer++)
        DSV4_TRY(read_clock_of(comm, peer, &ahead[peer], err));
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
