/* The requests that are under way, each from its HTTP call to its last byte. For the HTTP frontend.
 */
#ifndef DSV4_RANK_MODES_SERVE_CALLS_H
#define DSV4_RANK_MODES_SERVE_CALLS_H

#include <sys/queue.h>

#include "rank/modes/serve/access.h"
#include "rank/modes/serve/body.h"
#include "rank/modes/serve/errors.h"
#include "rank/modes/serve/workers.h"

/* Set all up to `open`, and zero the rest. */
typedef struct {
    struct event_base *base;
    dsv4_workers *workers;
    dsv4_queue *queue;
    dsv4_metrics *metrics;
    dsv4_serve_config config;
    size_t most_places;  /* for sequences that run and wait */
    double ping_seconds; /* 0 for no keep-alives */

    LIST_HEAD(, dsv4_open_call) open;
    size_t places, unread_bytes;
} dsv4_calls;

/* Takes over the call: it ends with an error at once, or as the outputs of its request come. */
void dsv4_calls_begin(dsv4_calls *calls, dsv4_http_call *call, const dsv4_api *api,
                      const dsv4_verdict *verdict);

void dsv4_calls_hear(const dsv4_output *output);

/* Gives every client an error. The requests stay, since the loop may still have them. */
void dsv4_calls_fail(dsv4_calls *calls, const dsv4_error *error);

/* Once the loop, the workers and the calls are through. */
void dsv4_calls_free(dsv4_calls *calls);

#endif
