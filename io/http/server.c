#include "io/http/server.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/log.h"
#include "base/util.h"
#include "io/http/peer.h"
#include "io/http/tls.h"

enum { OTHER_DESCRIPTORS = 512, BODIES_AT_ONCE = 16 };
static const double SURPLUS_SECONDS = 5;
static const struct timeval INSPECTION_INTERVAL = {.tv_usec = 250000};

/* HTTP/1.1 has one request at a time on a connection, so one struct serves as both. */
typedef struct dsv4_http_call {
    LIST_ENTRY(dsv4_http_call) link;
    dsv4_http_server *server;
    struct bufferevent *stream;
    struct evhttp_connection *http; /* NULL until it is adopted */
    struct evhttp_request *request; /* NULL between calls */
    void (*gone)(void *context);
    void *context;
    double active;   /* when its wait began, or its client last read */
    size_t received; /* since its last whole request */
    bool surplus, doomed, is_own_user;
} connection;

struct dsv4_http_server {
    dsv4_http_options options;
    struct evhttp *http;
    struct event *inspection;
    struct evbuffer *scratch;
    SSL_CTX *tls;
    unsigned port;
    LIST_HEAD(, dsv4_http_call) connections;
    size_t count, surplus, received;
};

/* ---- connections ---- */

static size_t unsent_bytes(const connection *c)
{
    return evbuffer_get_length(bufferevent_get_output(c->stream));
}

/* libevent may be in the middle of using it, so it is dropped later. */
static void doom(connection *c)
{
    c->doomed = true;
    event_active(c->server->inspection, 0, 0);
}

static void note_input(struct evbuffer *input, const struct evbuffer_cb_info *change, void *context)
{
    (void)input;
    connection *c = context;
    dsv4_http_server *server = c->server;
    if (c->received == 0 && change->n_added > 0 && !c->request)
        c->active = dsv4_now(); /* the time that it lay idle is not held against a request */
    c->received += change->n_added;
    server->received += change->n_added;
    if (c->received > DSV4_HTTP_HEADER_BYTES &&
        server->received > BODIES_AT_ONCE * dsv4_max(server->options.body_bytes, 16 << 20))
        doom(c);
}

static void note_output(struct evbuffer *output, const struct evbuffer_cb_info *change,
                        void *context)
{
    (void)output;
    if (change->n_deleted > 0 || change->orig_size == 0)
        ((connection *)context)->active = dsv4_now();
}

static void forget(connection *c)
{
    evbuffer_remove_cb(bufferevent_get_input(c->stream), note_input, c);
    evbuffer_remove_cb(bufferevent_get_output(c->stream), note_output, c);
    c->server->received -= c->received;
    c->server->surplus -= c->surplus;
    c->server->count--;
    LIST_REMOVE(c, link);
    free(c);
}

static void on_close(struct evhttp_connection *http, void *context)
{
    (void)http;
    connection *c = context;
    if (c->request && c->gone)
        c->gone(c->context);
    /* After a failure libevent leaves an unanswered request to us. */
    if (c->request && !evhttp_request_get_connection(c->request))
        evhttp_request_free(c->request);
    forget(c);
}

/* libevent 2.1 tells of a new connection only by asking for its stream. It then makes the
 * connection the argument of the stream's callbacks, which is where `adopt` finds it. */
static struct bufferevent *on_accept(struct event_base *base, void *context)
{
    dsv4_http_server *server = context;
    connection *c = calloc(1, sizeof *c);
    struct bufferevent *stream = server->tls
                                     ? dsv4_tls_stream(base, server->tls, NULL)
                                     : bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
    if (!c || !stream) { /* on_request will not know it */
        free(c);
        return stream;
    }
    const size_t limit = server->options.connections;
    *c = (connection){.server = server,
                      .stream = stream,
                      .active = dsv4_now(),
                      .surplus = server->count - server->surplus >= limit,
                      .doomed = server->count >= 2 * limit};
    server->count++;
    server->surplus += c->surplus;
    LIST_INSERT_HEAD(&server->connections, c, link);
    bufferevent_incref(stream);
    event_active(server->inspection, 0, 0);
    return stream;
}

/* False if it has been closed meanwhile, and is no more. */
static bool adopt(connection *c)
{
    struct bufferevent *stream = c->stream;
    void *http;
    bufferevent_getcb(stream, NULL, NULL, NULL, &http);
    c->http = http;
    if (http) {
        evhttp_connection_set_closecb(http, on_close, c);
        c->doomed |= !evbuffer_add_cb(bufferevent_get_input(stream), note_input, c) ||
                     !evbuffer_add_cb(bufferevent_get_output(stream), note_output, c);
    } else {
        forget(c);
    }
    bufferevent_decref(stream);
    return http;
}

static bool is_overdue(const connection *c, double now)
{
    const double timeout = c->server->options.timeout;
    if (c->request && unsent_bytes(c) == 0)
        return false;
    return now > c->active + (c->surplus && SURPLUS_SECONDS < timeout ? SURPLUS_SECONDS : timeout);
}

static void inspect(evutil_socket_t socket, short events, void *context)
{
    (void)socket, (void)events;
    dsv4_http_server *server = context;
    const double now = dsv4_now();
    for (connection *c = LIST_FIRST(&server->connections), *next; c; c = next) {
        next = LIST_NEXT(c, link);
        if ((c->http || adopt(c)) && (c->doomed || is_overdue(c, now)))
            evhttp_connection_free(c->http);
    }
}

static void on_request(struct evhttp_request *request, void *context)
{
    dsv4_http_server *server = context;
    connection *c = LIST_FIRST(&server->connections);
    while (c && c->http != evhttp_request_get_connection(request))
        c = LIST_NEXT(c, link);
    if (!c) {
        evhttp_send_error(request, HTTP_SERVUNAVAIL, NULL);
        return;
    }
    server->received -= c->received;
    c->received = 0;
    c->request = request;
    c->gone = NULL;
    if (c->surplus)
        dsv4_http_set_header(c, "Connection", "close");
    server->options.on_call(server->options.context, c);
}

/* ---- the server ---- */

/* Descriptors that a burst has used up are free again after the next inspection. */
static void ignore_failed_accept(struct evconnlistener *listener, void *context)
{
    (void)listener, (void)context;
}

static size_t fit_descriptors(size_t connections)
{
    struct rlimit limit;
    const size_t wanted = 2 * connections + OTHER_DESCRIPTORS;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= wanted)
        return connections;
    limit.rlim_cur = dsv4_min(wanted, limit.rlim_max);
    setrlimit(RLIMIT_NOFILE, &limit);
    const size_t fitting =
        (dsv4_max(limit.rlim_cur, OTHER_DESCRIPTORS + 2) - OTHER_DESCRIPTORS) / 2;
    if (fitting < connections)
        dsv4_log("note: the limit on open files allows only %zu connections", fitting);
    return fitting;
}

static dsv4_status bind_socket(dsv4_http_server *server, struct event_base *base, dsv4_error *err)
{
    const dsv4_address *address = &server->options.address;
    struct evconnlistener *listener = evconnlistener_new_bind(
        base, NULL, NULL, LEV_OPT_REUSEABLE | LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC,
        SOMAXCONN, (const struct sockaddr *)&address->socket, (int)address->size);
    if (!listener)
        return DSV4_REFUSE(err, "%s", strerror(errno));
    const int socket = evconnlistener_get_fd(listener);
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)); /* it is inherited */
    server->port = dsv4_port_of(socket);
    evconnlistener_set_error_cb(listener, ignore_failed_accept);
    if (evhttp_bind_listener(server->http, listener))
        return DSV4_OK;
    evconnlistener_free(listener);
    return DSV4_NO_MEMORY(err);
}

dsv4_status dsv4_http_listen(struct event_base *base, const dsv4_http_options *options,
                             dsv4_http_server **out, dsv4_error *err)
{
    dsv4_http_server *server = *out = calloc(1, sizeof *server);
    if (!server)
        return DSV4_NO_MEMORY(err);
    server->options = *options;
    server->options.connections = fit_descriptors(options->connections);
    if (options->certificates)
        DSV4_TRY(dsv4_tls_server(options->certificates, options->key, &server->tls, err));
    server->http = evhttp_new(base);
    server->scratch = evbuffer_new();
    server->inspection = event_new(base, -1, EV_PERSIST, inspect, server);
    if (!server->http || !server->scratch || !server->inspection ||
        event_add(server->inspection, &INSPECTION_INTERVAL) != 0)
        return DSV4_NO_MEMORY(err);
    evhttp_set_max_headers_size(server->http, DSV4_HTTP_HEADER_BYTES);
    evhttp_set_max_body_size(server->http, (ev_ssize_t)options->body_bytes);
    evhttp_set_flags(server->http, EVHTTP_SERVER_LINGERING_CLOSE); /* so that a 413 is heard */
    evhttp_set_allowed_methods(server->http, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD | EVHTTP_REQ_POST |
                                                 EVHTTP_REQ_PUT | EVHTTP_REQ_DELETE |
                                                 EVHTTP_REQ_PATCH | EVHTTP_REQ_OPTIONS);
    evhttp_set_bevcb(server->http, on_accept, server);
    evhttp_set_gencb(server->http, on_request, server);
    const dsv4_status status = bind_socket(server, base, err);
    if (status == DSV4_BAD_INPUT)
        dsv4_error_prefix(err, "cannot listen on port %u of %s", options->address.port,
                          options->address.name);
    return status;
}

void dsv4_http_free(dsv4_http_server *server)
{
    if (!server)
        return;
    inspect(-1, 0, server); /* so that none is left unadopted */
    if (server->http)
        evhttp_free(server->http);
    if (server->inspection)
        event_free(server->inspection);
    if (server->scratch)
        evbuffer_free(server->scratch);
    SSL_CTX_free(server->tls);
    free(server);
}

unsigned dsv4_http_port(const dsv4_http_server *server)
{
    return server->port;
}

size_t dsv4_http_connections(const dsv4_http_server *server)
{
    return server->count;
}

bool dsv4_http_has_unsent(const dsv4_http_server *server)
{
    for (const connection *c = LIST_FIRST(&server->connections); c; c = LIST_NEXT(c, link))
        if (unsent_bytes(c) > 0)
            return true;
    return false;
}

/* ---- calls ---- */

const char *dsv4_http_method(const dsv4_http_call *call)
{
    const enum evhttp_cmd_type method = evhttp_request_get_command(call->request);
    return method == EVHTTP_REQ_GET    ? "GET"
           : method == EVHTTP_REQ_HEAD ? "HEAD"
           : method == EVHTTP_REQ_POST ? "POST"
                                       : "other";
}

const char *dsv4_http_path(const dsv4_http_call *call)
{
    const struct evhttp_uri *uri = evhttp_request_get_evhttp_uri(call->request);
    const char *path = uri ? evhttp_uri_get_path(uri) : NULL;
    return path ? path : "";
}

const char *dsv4_http_header(const dsv4_http_call *call, const char *name)
{
    return evhttp_find_header(evhttp_request_get_input_headers(call->request), name);
}

const char *dsv4_http_body(const dsv4_http_call *call, size_t *size)
{
    struct evbuffer *body = evhttp_request_get_input_buffer(call->request);
    *size = evbuffer_get_length(body);
    return *size > 0 ? (const char *)evbuffer_pullup(body, -1) : "";
}

bool dsv4_http_is_surplus(const dsv4_http_call *call)
{
    return call->surplus;
}

bool dsv4_http_is_own_user(dsv4_http_call *call)
{
    uid_t user;
    if (!call->is_own_user && dsv4_peer_user(bufferevent_getfd(call->stream), &user))
        call->is_own_user = user == geteuid();
    return call->is_own_user;
}

/* libevent stops reading while a request is open, and so would not see the client go. What comes
 * meanwhile is the next request, which it must not look at yet. */
void dsv4_http_defer(dsv4_http_call *call, void (*gone)(void *context), void *context)
{
    call->gone = gone;
    call->context = context;
    evbuffer_drain(evhttp_request_get_input_buffer(call->request), SIZE_MAX);
    bufferevent_data_cb on_write;
    bufferevent_event_cb on_event;
    void *http;
    bufferevent_getcb(call->stream, NULL, &on_write, &on_event, &http);
    bufferevent_setcb(call->stream, NULL, on_write, on_event, http);
    bufferevent_enable(call->stream, EV_READ);
}

void dsv4_http_set_header(dsv4_http_call *call, const char *name, const char *value)
{
    evhttp_add_header(evhttp_request_get_output_headers(call->request), name, value);
}

/* libevent's, which is one function for all connections. */
static bufferevent_data_cb on_all_written;

/* With TLS, word that all is written can come after more has been added. libevent would take it for
 * the answer's end, and never write the rest. */
static void on_written(struct bufferevent *stream, void *http)
{
    if (evbuffer_get_length(bufferevent_get_output(stream)) == 0)
        on_all_written(stream, http);
}

/* `status` is 0 for a stream. This can close the connection, and so free `call`. */
static void finish_call(dsv4_http_call *call, int status)
{
    struct evhttp_request *request = call->request;
    struct bufferevent *stream = call->stream;
    call->request = NULL;
    call->active = dsv4_now();
    bufferevent_incref(stream);
    if (status)
        evhttp_send_reply(request, status, status == 429 ? "Too Many Requests" : NULL, NULL);
    else
        evhttp_send_reply_end(request);
    bufferevent_data_cb on_read, on_write;
    bufferevent_event_cb on_event;
    void *http;
    bufferevent_getcb(stream, &on_read, &on_write, &on_event, &http);
    if (on_write && on_write != on_written) {
        on_all_written = on_write;
        bufferevent_setcb(stream, on_read, on_written, on_event, http);
    }
    bufferevent_decref(stream);
}

void dsv4_http_answer(dsv4_http_call *call, int status, const char *type, const char *body,
                      size_t size)
{
    dsv4_http_set_header(call, "Content-Type", type);
    if (evhttp_request_get_command(call->request) != EVHTTP_REQ_HEAD &&
        evbuffer_add(evhttp_request_get_output_buffer(call->request), body, size) != 0)
        status = HTTP_INTERNAL;
    finish_call(call, status);
}

void dsv4_http_begin(dsv4_http_call *call, const char *type)
{
    dsv4_http_set_header(call, "Content-Type", type);
    /* HTTP/1.0 has no chunks. Asked to keep it alive, libevent would announce an empty body. */
    struct evkeyvalq *asked = evhttp_request_get_input_headers(call->request);
    const char *wish = evhttp_find_header(asked, "Connection");
    if (wish && evutil_ascii_strncasecmp(wish, "keep-alive", strlen("keep-alive")) == 0)
        evhttp_remove_header(asked, "Connection");
    evhttp_send_reply_start(call->request, HTTP_OK, NULL);
}

void dsv4_http_send(dsv4_http_call *call, const char *bytes, size_t size)
{
    struct evbuffer *scratch = call->server->scratch;
    if (call->doomed || unsent_bytes(call) > DSV4_HTTP_UNSENT_BYTES ||
        evbuffer_add(scratch, bytes, size) != 0) {
        doom(call);
        return;
    }
    evhttp_send_reply_chunk(call->request, scratch);
    evbuffer_drain(scratch, SIZE_MAX);
}

size_t dsv4_http_unsent_bytes(const dsv4_http_call *call)
{
    return unsent_bytes(call);
}

void dsv4_http_break_off(dsv4_http_call *call)
{
    doom(call);
}

/* A stream that has lost a part must not seem whole. */
void dsv4_http_end(dsv4_http_call *call)
{
    if (call->doomed)
        call->gone = NULL;
    else
        finish_call(call, 0);
}
