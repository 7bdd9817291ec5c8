/* An HTTP/1.1 server on libevent, with the limits that libevent lacks: on connections, on the
 * memory of half-sent requests, and on clients that are slow to send or to read. One thread uses
 * it.
 */
#ifndef DSV4_IO_HTTP_SERVER_H
#define DSV4_IO_HTTP_SERVER_H

#include <event2/event.h>
#include <stddef.h>

#include "io/http/address.h"

enum { DSV4_HTTP_HEADER_BYTES = 32 << 10, DSV4_HTTP_UNSENT_BYTES = 64 << 20 };

typedef struct dsv4_http_server dsv4_http_server;

/* A request, until it has been answered or its client has gone. */
typedef struct dsv4_http_call dsv4_http_call;

typedef struct {
    dsv4_address address;
    const char *certificates, *key; /* for TLS; or NULL */
    size_t body_bytes, connections;
    double timeout; /* for a whole request to arrive, and for a client to read anything */
    void (*on_call)(void *context, dsv4_http_call *call);
    void *context;
} dsv4_http_options;

/* The caller frees *out, after a failure too, before it frees `base`. */
dsv4_status dsv4_http_listen(struct event_base *base, const dsv4_http_options *options,
                             dsv4_http_server **out, dsv4_error *err);
void dsv4_http_free(dsv4_http_server *server); /* NULL is allowed; open calls are told */

unsigned dsv4_http_port(const dsv4_http_server *server);
size_t dsv4_http_connections(const dsv4_http_server *server);
bool dsv4_http_has_unsent(const dsv4_http_server *server);

/* ---- a call ---- */

const char *dsv4_http_method(const dsv4_http_call *call); /* GET, HEAD, POST or "other" */
const char *dsv4_http_path(const dsv4_http_call *call);
const char *dsv4_http_header(const dsv4_http_call *call, const char *name); /* or NULL */
const char *dsv4_http_body(const dsv4_http_call *call, size_t *size); /* NULL without memory */

/* Its connection is beyond the limit, and is closed after the answer, which should be 503. */
bool dsv4_http_is_surplus(const dsv4_http_call *call);

/* Whether its client is a process of this host and of this process's user. */
bool dsv4_http_is_own_user(dsv4_http_call *call);

/* For a call that on_call leaves open. It frees the body. If the client goes, or is dropped, `gone`
 * is called from the event loop, and the call is no more. */
void dsv4_http_defer(dsv4_http_call *call, void (*gone)(void *context), void *context);

void dsv4_http_set_header(dsv4_http_call *call, const char *name, const char *value);

/* This ends the call. */
void dsv4_http_answer(dsv4_http_call *call, int status, const char *type, const char *body,
                      size_t size);

/* Or else these three, of which the last does. */
void dsv4_http_begin(dsv4_http_call *call, const char *type);
void dsv4_http_send(dsv4_http_call *call, const char *bytes, size_t size);
void dsv4_http_end(dsv4_http_call *call);

size_t dsv4_http_unsent_bytes(const dsv4_http_call *call);

/* Before dsv4_http_end: the connection will be closed, so that the answer does not seem whole. */
void dsv4_http_break_off(dsv4_http_call *call);

#endif
