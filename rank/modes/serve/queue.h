/* Where a server's two threads meet. The *front* has the sockets, and hands in tickets. The *loop*
 * runs the steps, and hands back news of them. Neither ever waits for the other's work.
 *
 * A ticket is the loop's until its last news. Meanwhile the front may only read what does not
 * change and what news has told it is finished, and set `abandoned`. */
#ifndef DSV4_RANK_MODES_SERVE_QUEUE_H
#define DSV4_RANK_MODES_SERVE_QUEUE_H

#include <pthread.h>

#include "rank/modes/serve/ticket.h"

typedef struct {
    dsv4_ticket *ticket;
    enum { DSV4_NEWS_OF_TOKEN, DSV4_NEWS_OF_CHOICE, DSV4_NEWS_OF_TICKET } kind;
    size_t index; /* of the choice */
    int32_t token;
    bool is_end_token;
    dsv4_logprobs logprobs;
} dsv4_news;

typedef struct {
    enum { DSV4_LOADING, DSV4_SERVING, DSV4_CLOSED } phase;
    dsv4_scheduler_counts counts;
    size_t prefixes, saved, restored;
} dsv4_loop_status;

typedef struct {
    int bell; /* readable when there is something to collect */

    pthread_mutex_t lock;
    pthread_cond_t has_tickets;
    dsv4_ticket *tickets, **tickets_end;
    dsv4_buffer news; /* of dsv4_news */
    dsv4_loop_status status;
    dsv4_error farewell; /* why it is closed; it then never changes */
} dsv4_queue;

/* `desk` must stay where it is. The caller frees it if this succeeds. */
dsv4_status dsv4_queue_open(dsv4_queue *desk, dsv4_error *err);
void dsv4_queue_free(dsv4_queue *desk);

/* ---- the front ---- */

void dsv4_queue_hand_in(dsv4_queue *desk, dsv4_ticket *ticket);
dsv4_loop_status dsv4_queue_status(dsv4_queue *desk);

/* Replaces what `news` holds with all that has come. */
dsv4_loop_status dsv4_queue_collect(dsv4_queue *desk, dsv4_buffer *news);

/* ---- the loop ---- */

/* The list of all that have been handed in, for which it waits up to `seconds`. */
dsv4_ticket *dsv4_queue_take(dsv4_queue *desk, double seconds);

/* Empties `news`. Fails if memory has run out for any of it. */
dsv4_status dsv4_queue_post(dsv4_queue *desk, dsv4_buffer *news, const dsv4_loop_status *status,
                            dsv4_error *err);

/* No news follows, and the loop may still use its tickets. Only the first call counts. */
void dsv4_queue_close(dsv4_queue *desk, const char *why);

#endif
