/* The thread of rank 0 that has a server's sockets: keys, routes, and the end of it all. */
#ifndef DSV4_RANK_MODES_SERVE_FRONTEND_H
#define DSV4_RANK_MODES_SERVE_FRONTEND_H

#include "rank/modes/serve/access.h"
#include "rank/modes/serve/body.h"
#include "rank/modes/serve/queue.h"

typedef struct dsv4_frontend dsv4_frontend;

/* All is borrowed. */
typedef struct {
    dsv4_http_options http; /* but for its callback */
    dsv4_access access;
    dsv4_serve_config config;
    size_t most_sequences; /* running and waiting */
    double ping_seconds;
} dsv4_frontend_options;

/* Listens, and answers 503 until the queue has had a post. The caller stops *out, after a failure
 * too. */
dsv4_status dsv4_frontend_start(const dsv4_frontend_options *options, dsv4_frontend **out,
                                dsv4_error *err);

dsv4_queue *dsv4_frontend_queue(dsv4_frontend *frontend); /* it lasts as long as that */
unsigned dsv4_frontend_port(const dsv4_frontend *frontend);

/* Once the loop is through. Clients that still wait are told `why`. NULL is allowed. */
void dsv4_frontend_stop(dsv4_frontend *frontend, const char *why);

#endif
