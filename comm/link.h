/* A one-way NCCL connection from a rank's GPU to the next rank's. In a build without NCCL's header,
 * link_absent.c stands in and never makes one.
 *
 * A link has its own stream and two buffers, so a message travels while both ends compute. The
 * caller's stream never waits for the peer: the host does, and gives up when the job has ended.
 * After a failure a link can only be closed. */
#ifndef DSV4_COMM_LINK_H
#define DSV4_COMM_LINK_H

#include "comm/comm.h"

enum { DSV4_LINK_BUFFERS = 2 };

/* A channel takes a multiprocessor while a transfer waits, and device memory: by NCCL's default
 * sizes, 10 MiB for each of its ring, its tree and its one peer. */
enum { DSV4_LINK_CHANNELS = 4, DSV4_LINK_CHANNEL_BYTES = 32 << 20 };

/* The device memory that one end takes, NCCL's included. */
static inline size_t dsv4_link_bytes(size_t capacity)
{
    return DSV4_LINK_BUFFERS * capacity + (size_t)DSV4_LINK_CHANNELS * DSV4_LINK_CHANNEL_BYTES;
}

typedef struct dsv4_link dsv4_link;

typedef struct {
    size_t peer;
    bool sending;
    size_t capacity; /* bytes of the largest message */
    void *stream;    /* the cudaStream_t that makes or uses the messages, on the current device */
} dsv4_link_options;

/* Both ends call it. It loads NCCL, connects, and checks a message. If any of that fails at either
 * end, both get DSV4_OK, a NULL *out and the same reason in `err`. The caller closes the link. */
dsv4_status dsv4_link_open(dsv4_comm *comm, dsv4_link_options options, dsv4_link **out,
                           dsv4_error *err);

/* Sends device memory as it will be once the stream's earlier work is done. Later work may
 * overwrite it. Waits only for a free buffer. */
dsv4_status dsv4_link_send(dsv4_link *link, const void *data, size_t bytes, dsv4_error *err);

/* Waits for a message that the peer has sent, for at most the job's timeout once it is computed.
 * The stream's later work finds it in `data`; its earlier work is not waited for. */
dsv4_status dsv4_link_receive(dsv4_link *link, void *data, size_t bytes, dsv4_error *err);

/* Both ends call it, after the same messages. Then none is under way, and either may close. */
dsv4_status dsv4_link_flush(dsv4_link *link, dsv4_error *err);

/* Abandons whatever is under way. NULL is allowed. The stream must still exist. False if NCCL
 * hangs; then so may any later use of the GPU, and the process should end. */
bool dsv4_link_close(dsv4_link *link);

#endif
