/* The request queue, where a server's two threads meet. The *HTTP frontend* has the sockets, and
 * hands in requests. The *loop* runs the steps, and hands back their outputs. Neither ever waits
 * for the other's work.
 *
 * A request is the loop's until its last output. Meanwhile the HTTP frontend may only read what
 * does not change and what outputs have told it is finished, and set `abandoned`. */
#ifndef DSV4_RANK_MODES_SERVE_QUEUE_H
#define DSV4_RANK_MODES_SERVE_QUEUE_H

#include <pthread.h>

#include "rank/api/request.h"

typedef struct {
    enum { DSV4_LOADING, DSV4_SERVING, DSV4_CLOSED } phase;
    dsv4_engine_counts counts;
    size_t saved, restored;
} dsv4_loop_status;

typedef struct {
    int signal; /* readable when there is something to collect */

    pthread_mutex_t lock;
    pthread_cond_t has_requests;
    dsv4_request *requests, **requests_end;
    dsv4_buffer outputs; /* of dsv4_output */
    dsv4_loop_status status;
    dsv4_error why_closed; /* why it is closed; it then never changes */
} dsv4_queue;

/* `queue` must stay where it is. The caller frees it if this succeeds. */
dsv4_status dsv4_queue_open(dsv4_queue *queue, dsv4_error *err);
void dsv4_queue_free(dsv4_queue *queue);

/* ---- the HTTP frontend ---- */

void dsv4_queue_add(dsv4_queue *queue, dsv4_request *request);
dsv4_loop_status dsv4_queue_status(dsv4_queue *queue);

/* Hands over all that has come. The caller frees it, so a backlog's memory does not stay. */
dsv4_loop_status dsv4_queue_collect(dsv4_queue *queue, dsv4_buffer *outputs);

/* ---- the loop ---- */

/* The list of all that have been handed in, for which it waits up to `seconds`. */
dsv4_request *dsv4_queue_take(dsv4_queue *queue, double seconds);

/* Empties `outputs`. Fails if memory has run out for any of it. */
dsv4_status dsv4_queue_post(dsv4_queue *queue, dsv4_buffer *outputs, const dsv4_loop_status *status,
                            dsv4_error *err);

/* No output follows, and the loop may still use its requests. Only the first call counts. */
void dsv4_queue_close(dsv4_queue *queue, const char *why);

#endif
