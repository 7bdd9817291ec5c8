#include "rank/modes/measure/links.h"

#include <math.h>
#include <stdalign.h>
#include <string.h>

#include "base/log.h"
#include "rank/engine/placement/fitting.h"
#include "rank/modes/measure/interfaces.h"
#include "rank/modes/measure/turns.h"

enum { PINGS = 15, PING_BYTES = 64, BURSTS = 3 };
enum { MESSAGE_BYTES = 4 << 20, FIRST_BURST_BYTES = 1 << 20, MOST_BURST_BYTES = 256 << 20 };
static const double BURST_SECONDS = 0.02;

/* The payload follows, unless NCCL carries it. One without any is the last. */
typedef struct {
    alignas(64) size_t bytes;
    bool wants_answer;
} header;

typedef struct {
    dsv4_channel *messages, *answers;
    dsv4_link *link;
    void *device_memory;
    size_t capacity;
} end;

static dsv4_status send_message(const end *e, size_t bytes, bool wants_answer, dsv4_error *err)
{
    void *buffer;
    DSV4_TRY(dsv4_channel_draft(e->messages, &buffer, err));
    *(header *)buffer = (header){bytes, wants_answer};
    if (e->link && bytes > 0)
        DSV4_TRY(dsv4_link_send(e->link, e->device_memory, bytes, err));
    dsv4_channel_send(e->messages, sizeof(header) + (e->link ? 0 : bytes));
    const void *answer;
    return wants_answer ? dsv4_channel_receive(e->answers, &answer, err) : DSV4_OK;
}

/* Until the peer has answered the last byte. */
static dsv4_status time_sending(const end *e, size_t bytes, double *seconds, dsv4_error *err)
{
    const double started = dsv4_now();
    for (size_t left = bytes, piece; left > 0; left -= piece) {
        piece = dsv4_min(left, e->capacity);
        DSV4_TRY(send_message(e, piece, piece == left, err));
    }
    *seconds = dsv4_now() - started;
    return DSV4_OK;
}

/* Bursts grow until they take a while, and the quickest of a few counts. */
static dsv4_status time_bursts(const end *e, double *bandwidth, double *sent, dsv4_error *err)
{
    *bandwidth = *sent = 0;
    for (size_t bytes = FIRST_BURST_BYTES, counted = 0; counted < BURSTS;) {
        double seconds;
        DSV4_TRY(time_sending(e, bytes, &seconds, err));
        *sent += (double)bytes;
        if (seconds < BURST_SECONDS && bytes < MOST_BURST_BYTES) {
            bytes *= 4;
            continue;
        }
        *bandwidth = fmax(*bandwidth, (double)bytes / seconds);
        counted++;
    }
    return DSV4_OK;
}

static dsv4_status lead(const end *e, bool same_host, dsv4_link_facts *out, dsv4_error *err)
{
    double trips[PINGS], sent;
    for (size_t i = 0; i < PINGS; i++)
        DSV4_TRY(time_sending(e, PING_BYTES, &trips[i], err));
    out->latency = dsv4_median(trips, PINGS) / 2;

    const dsv4_interfaces before = dsv4_read_interfaces();
    DSV4_TRY(time_bursts(e, &out->bandwidth, &sent, err));
    const dsv4_interfaces after = dsv4_read_interfaces();
    const char *name = dsv4_carrier(&before, &after, sent);
    if (name)
        snprintf(out->transport, sizeof out->transport, "%sTCP on %s", e->link ? "NCCL, " : "",
                 name);
    else
        snprintf(out->transport, sizeof out->transport, "%s",
                 e->link     ? "NCCL"
                 : same_host ? "shared memory"
                             : "MPI, kernel bypass");
    DSV4_TRY(send_message(e, 0, true, err));
    return dsv4_channel_flush(e->messages, err);
}

static dsv4_status answer(const end *e, dsv4_error *err)
{
    for (header got = {1}; got.bytes > 0;) {
        const void *message;
        void *ignored;
        DSV4_TRY(dsv4_channel_receive(e->messages, &message, err));
        got = *(const header *)message;
        if (e->link && got.bytes > 0)
            DSV4_TRY(dsv4_link_receive(e->link, e->device_memory, got.bytes, err));
        if (!got.wants_answer)
            continue;
        DSV4_TRY(dsv4_channel_draft(e->answers, &ignored, err));
        dsv4_channel_send(e->answers, 1);
    }
    return dsv4_channel_flush(e->answers, err);
}

/* Memory that was never written is all one page of zeros, which copies far too fast. */
static dsv4_status touch_buffers(const end *e, dsv4_error *err)
{
    for (size_t i = 0; i < 2; i++) {
        void *buffer;
        DSV4_TRY(dsv4_channel_draft(e->messages, &buffer, err));
        memset(buffer, 1, sizeof(header) + e->capacity);
        DSV4_TRY(send_message(e, e->capacity, true, err));
    }
    return DSV4_OK;
}

static dsv4_status take_part(dsv4_executor *executor, size_t from, size_t to, dsv4_link_facts *out,
                             dsv4_error *err)
{
    enum { MESSAGES = DSV4_PIPELINE_LABELS, ANSWERS };
    dsv4_comm *comm = executor->comm;
    const bool sending = dsv4_comm_rank(comm) == from;
    /* With shards, the next rank is not the next stage. */
    const dsv4_links links = executor->grid.shards == 1 ? executor->links : (dsv4_links){0};
    end e = {.link = sending ? links.out : links.in,
             .device_memory = dsv4_stage_cut(executor->stage),
             .capacity = MESSAGE_BYTES};
    if (e.link)
        e.capacity = dsv4_min(
            e.capacity, dsv4_cut_bytes(&executor->checkpoint.config, &executor->pipeline.limits));
    const size_t room = sizeof(header) + e.capacity;
    if (sending) {
        DSV4_TRY(dsv4_channel_open_to(comm, to, to + 1, MESSAGES, room, &e.messages, err));
        DSV4_TRY(dsv4_channel_open_from(comm, to, ANSWERS, 1, &e.answers, err));
        DSV4_TRY(touch_buffers(&e, err));
        DSV4_TRY(
            lead(&e, strcmp(dsv4_comm_host(comm, from), dsv4_comm_host(comm, to)) == 0, out, err));
    } else {
        DSV4_TRY(dsv4_channel_open_from(comm, from, MESSAGES, room, &e.messages, err));
        DSV4_TRY(dsv4_channel_open_to(comm, from, from + 1, ANSWERS, 1, &e.answers, err));
        DSV4_TRY(answer(&e, err));
    }
    return e.link ? dsv4_link_flush(e.link, err) : DSV4_OK;
}

dsv4_status dsv4_measure_links(dsv4_executor *executor, dsv4_link_facts *out, dsv4_error *err)
{
    const size_t rank = dsv4_comm_rank(executor->comm), ranks = dsv4_comm_size(executor->comm);
    snprintf(out->nccl_failure, sizeof out->nccl_failure, "%s", executor->links.failure);
    for (size_t from = 0; from < ranks; from++) {
        const size_t to = (from + 1) % ranks;
        DSV4_TRY(dsv4_line_up(executor->comm, err));
        if (rank == from || rank == to)
            DSV4_TRY(take_part(executor, from, to, out, err));
    }
    return DSV4_OK;
}
