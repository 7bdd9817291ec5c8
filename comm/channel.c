#include "comm/channel.h"

#include <limits.h>

#include "comm/internal.h"

enum { BUFFERS = 2 };

struct dsv4_channel {
    dsv4_comm *comm;
    dsv4_transfer transfers[BUFFERS];
    size_t messages; /* sent or received so far */
};

static dsv4_status open_channel(dsv4_comm *comm, dsv4_transfer pattern, dsv4_channel **out,
                                dsv4_error *err)
{
    if (pattern.bytes > INT_MAX)
        return DSV4_REFUSE(err, "a step would send %zu MiB at once, beyond MPI's limit; lower -ub",
                           pattern.bytes >> 20);
    dsv4_channel *channel = *out = dsv4_arena_take(&comm->world->arena, 1, sizeof *channel);
    for (size_t i = 0; channel && i < BUFFERS; i++) {
        channel->comm = comm;
        pattern.done = true;
        pattern.data = dsv4_arena_take(&comm->world->arena, pattern.bytes, 1);
        pattern.requests =
            dsv4_arena_take(&comm->world->arena, (size_t)pattern.peer_count, sizeof(MPI_Request));
        channel->transfers[i] = pattern;
    }
    return !channel || comm->world->arena.failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

dsv4_status dsv4_channel_open_to(dsv4_comm *comm, size_t first, size_t end, int label,
                                 size_t capacity, dsv4_channel **out, dsv4_error *err)
{
    const dsv4_transfer pattern = {.sending = true,
                                   .bytes = capacity,
                                   .tag = comm->first_tag + 1 + label,
                                   .peers = comm->members + first,
                                   .peer_count = (int)(end - first)};
    return open_channel(comm, pattern, out, err);
}

dsv4_status dsv4_channel_draft(dsv4_channel *channel, void **buffer, dsv4_error *err)
{
    const dsv4_transfer *transfer = &channel->transfers[channel->messages % BUFFERS];
    *buffer = transfer->data;
    return dsv4_transfer_wait(channel->comm, transfer, err);
}

void dsv4_channel_send(dsv4_channel *channel, size_t bytes)
{
    dsv4_transfer *transfer = &channel->transfers[channel->messages++ % BUFFERS];
    transfer->bytes = bytes;
    dsv4_transfer_post(channel->comm->world, transfer);
}

dsv4_status dsv4_channel_flush(dsv4_channel *channel, dsv4_error *err)
{
    for (size_t i = 0; i < BUFFERS; i++)
        DSV4_TRY(dsv4_transfer_wait(channel->comm, &channel->transfers[i], err));
    return DSV4_OK;
}

dsv4_status dsv4_channel_open_from(dsv4_comm *comm, size_t rank, int label, size_t capacity,
                                   dsv4_channel **out, dsv4_error *err)
{
    const dsv4_transfer pattern = {.bytes = capacity,
                                   .tag = comm->first_tag + 1 + label,
                                   .peers = comm->members + rank,
                                   .peer_count = 1};
    DSV4_TRY(open_channel(comm, pattern, out, err));
    for (size_t i = 0; i < BUFFERS; i++)
        dsv4_transfer_post(comm->world, &(*out)->transfers[i]);
    return DSV4_OK;
}

dsv4_status dsv4_channel_receive(dsv4_channel *channel, const void **message, dsv4_error *err)
{
    if (channel->messages > 0)
        dsv4_transfer_post(channel->comm->world,
                           &channel->transfers[(channel->messages - 1) % BUFFERS]);
    const dsv4_transfer *transfer = &channel->transfers[channel->messages++ % BUFFERS];
    *message = transfer->data;
    return dsv4_transfer_wait(channel->comm, transfer, err);
}

double dsv4_channel_arrival(const dsv4_channel *channel)
{
    return channel->transfers[(channel->messages - 1) % BUFFERS].done_at;
}
