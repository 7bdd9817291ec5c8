/* The thread of rank 0 that has a server's sockets: keys, routes, and the end of it all. */
#ifndef DSV4_RANK_MODES_SERVE_FRONTEND_H
#define DSV4_RANK_MODES_SERVE_FRONTEND_H

#include "rank/modes/serve/access.h"
#include "rank/modes/serve/queue.h"

typedef struct dsv4_front dsv4_front;

/* All is borrowed. */
typedef struct {
    dsv4_http_options http; /* but for its callback */
    dsv4_access access;
    dsv4_house_rules rules;
    size_t most_sequences; /* running and waiting */
    double ping_seconds;
} dsv4_front_options;

/* Listens, and answers 503 until the desk has had a post. The caller stops *out, after a failure
 * too. */
dsv4_status dsv4_front_start(const dsv4_front_options *options, dsv4_front **out, dsv4_error *err);

dsv4_desk *dsv4_front_desk(dsv4_front *front); /* it lasts until the front is stopped */
unsigned dsv4_front_port(const dsv4_front *front);

/* Once the loop is through. Clients that still wait are told `why`. NULL is allowed. */
void dsv4_front_stop(dsv4_front *front, const char *why);

#endif
