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
    dsv4_channel *channel = *out = dsv4_world_take(comm->world, 1, sizeof *channel);
    for (size_t i = 0; channel && i < BUFFERS; i++) {
        channel->comm = comm;
        pattern.done = true;
        pattern.data = dsv4_world_take(comm->world, pattern.bytes, 1);
        pattern.requests =
            dsv4_world_take(comm->world, (size_t)pattern.peer_count, sizeof(MPI_Request));
        channel->transfers[i] = pattern;
        if (!pattern.data || !pattern.requests)
            return DSV4_NO_MEMORY(err);
    }
    return channel ? DSV4_OK : DSV4_NO_MEMORY(err);
}

dsv4_status dsv4_channel_open_to(dsv4_comm *comm, size_t first, size_t end, int label,
                                 size_t capacity, dsv4_channel **out, dsv4_error *err)
{
    const dsv4_transfer pattern = {
        .sending = true,
        .bytes = capacity,
        .tag = dsv4_tag(comm, KIND_FIRST_CHANNEL + label, comm->rank, (int)first),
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
    const dsv4_transfer pattern = {
        .bytes = capacity,
        .tag = dsv4_tag(comm, KIND_FIRST_CHANNEL + label, (int)rank, comm->rank),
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

typedef struct {
    dsv4_channel *const *channels;
    size_t count;
} choice;

/* The transfers change only under the lock. */
static size_t first_with_message(const choice *c)
{
    size_t i = 0;
    while (i < c->count &&
           !(c->channels[i] && c->channels[i]->transfers[c->channels[i]->messages % BUFFERS].done))
        i++;
    return i;
}

static bool any_has_message(const void *context)
{
    const choice *c = context;
    return first_with_message(c) < c->count;
}

dsv4_status dsv4_channel_await_any(dsv4_channel *const *channels, size_t count, size_t *out,
                                   dsv4_error *err)
{
    const choice c = {channels, count};
    size_t first = 0;
    while (!channels[first])
        first++;
    dsv4_comm *comm = channels[first]->comm;
    DSV4_TRY(dsv4_wait_until(comm, *channels[first]->transfers->peers, any_has_message, &c, err));
    pthread_mutex_lock(&comm->world->lock);
    *out = first_with_message(&c);
    pthread_mutex_unlock(&comm->world->lock);
    return DSV4_OK;
}

double dsv4_channel_arrival(const dsv4_channel *channel)
{
    return channel->transfers[(channel->messages - 1) % BUFFERS].done_at;
}
