/* One-way, ordered streams of messages. They are double-buffered, so a message travels while both
 * ends compute. Channels and their buffers belong to the dsv4_comm and last as long as it does.
 * Opening one is not collective; both ends name the same `label` and `capacity`.
 * A failure ends the job, as in comm.h. */
#ifndef DSV4_COMM_CHANNEL_H
#define DSV4_COMM_CHANNEL_H

#include "comm/comm.h"

typedef struct dsv4_channel dsv4_channel;

enum { DSV4_CHANNEL_LABELS = 16 }; /* a label is below this */

/* Each message goes to all the ranks from `first` up to `end`. */
dsv4_status dsv4_channel_open_to(dsv4_comm *comm, size_t first, size_t end, int label,
                                 size_t capacity, dsv4_channel **out, dsv4_error *err);

/* Waits for a buffer, aligned to a cache line, in which to write the next message. */
dsv4_status dsv4_channel_draft(dsv4_channel *channel, void **buffer, dsv4_error *err);

/* Sends the draft without waiting. It can still be read until the next one is asked for. */
void dsv4_channel_send(dsv4_channel *channel, size_t bytes);

/* Waits until all that was sent has left. */
dsv4_status dsv4_channel_flush(dsv4_channel *channel, dsv4_error *err);

dsv4_status dsv4_channel_open_from(dsv4_comm *comm, size_t rank, int label, size_t capacity,
                                   dsv4_channel **out, dsv4_error *err);

/* Waits for the next message, which is valid until this is called again. */
dsv4_status dsv4_channel_receive(dsv4_channel *channel, const void **message, dsv4_error *err);

/* Waits until one of the channels has a message to receive, and gives the first such. Some of them
 * may be NULL, but not all. */
dsv4_status dsv4_channel_await_any(dsv4_channel *const *channels, size_t count, size_t *out,
                                   dsv4_error *err);

/* When the last message that was received had all arrived, by dsv4_now. */
double dsv4_channel_arrival(const dsv4_channel *channel);

#endif
