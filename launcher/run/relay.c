#include "launcher/run/relay.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <poll.h>
#include <unistd.h>

#include "base/log.h"
#include "base/util.h"

/* On a terminal the log waits for a pause in the results: a short one after a whole line, and
 * within a line one so long that the job is stuck. */
static const double PAUSE_SECONDS = 0.5, STALL_SECONDS = 5;

dsv4_relay dsv4_relay_start(void)
{
    return (dsv4_relay){.destination = dsv4_destination_of(getpid()), .written_at = -INFINITY};
}

void dsv4_relay_add_results(dsv4_relay *relay, const char *bytes, size_t size)
{
    if (relay->fault)
        return;
    if (relay->destination == DSV4_TO_FILE)
        dsv4_buffer_append(&relay->results, bytes, size);
    else
        dsv4_filter_controls(&relay->results_filter, bytes, size, &relay->results);
    if (relay->results.failed)
        relay->fault = ENOMEM;
}

size_t dsv4_relay_backlog(const dsv4_relay *relay)
{
    return relay->fault ? 0 : relay->results.size - relay->written;
}

/* A pipe that has room takes PIPE_BUF bytes without blocking. */
static void write_results(dsv4_relay *relay)
{
    struct pollfd room = {STDOUT_FILENO, POLLOUT};
    while (dsv4_relay_backlog(relay) > 0 && poll(&room, 1, 0) == 1) {
        const char *next = relay->results.data + relay->written;
        const ssize_t size =
            write(STDOUT_FILENO, next, dsv4_min(dsv4_relay_backlog(relay), PIPE_BUF));
        if (size < 0 && errno != EAGAIN && errno != EINTR)
            relay->fault = errno;
        if (size <= 0)
            break;
        relay->written += (size_t)size;
        relay->written_at = dsv4_now();
        relay->mid_line = next[size - 1] != '\n';
    }
    if (dsv4_relay_backlog(relay) == 0)
        relay->results.size = relay->written = 0;
}

static void end_line(dsv4_relay *relay)
{
    if (relay->mid_line && relay->destination == DSV4_TO_TERMINAL_OF_LOG)
        fputc('\n', stderr);
    relay->mid_line = false;
}

/* The ranks escape their own lines, but a starter may quote the user's text as it is. */
static void write_log(dsv4_relay *relay)
{
    dsv4_buffer text = {0};
    dsv4_filter_controls(&relay->log_filter, relay->log.data, relay->log.size, &text);
    relay->log.size = 0;
    if (text.size > 0) {
        end_line(relay);
        fwrite(text.data, 1, text.size, stderr);
    }
    dsv4_buffer_free(&text);
}

void dsv4_relay_advance(dsv4_relay *relay)
{
    write_results(relay);
    if (relay->destination != DSV4_TO_TERMINAL_OF_LOG ||
        dsv4_now() > relay->written_at + (relay->mid_line ? STALL_SECONDS : PAUSE_SECONDS))
        write_log(relay);
}

dsv4_status dsv4_relay_close(dsv4_relay *relay, dsv4_error *err)
{
    end_line(relay);
    write_log(relay);
    const int fault = dsv4_relay_backlog(relay) > 0 ? EINTR : relay->fault;
    dsv4_buffer_free(&relay->results);
    dsv4_buffer_free(&relay->log);
    return fault ? dsv4_output_failure(fault, err) : dsv4_output_finish(err);
}
