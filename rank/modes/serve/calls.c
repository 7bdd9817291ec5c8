#include "rank/modes/serve/calls.h"

#include <inttypes.h>

#include "base/log.h"
#include "rank/sample/seed.h"

enum { LARGE_BODY_BYTES = 1 << 20, UNREAD_BYTES = 256 << 20, UNSENT_BYTES = 1 << 20 };
/* However many sequences a request has, it takes at most one part in so many of the queue. The last
 * part is for requests of one sequence. */
enum { QUEUE_PARTS = 8 };
static const struct timeval RETRY_PAUSE = {.tv_usec = 2000};

typedef struct dsv4_open_call {
    dsv4_request request;
    LIST_ENTRY(dsv4_open_call) link;
    dsv4_calls *all;
    dsv4_http_call *call; /* NULL once the client has gone or has had an error */
    uint64_t cache_scope;
    char id[25];
    double arrived;
    size_t places; /* in the queue */
    bool is_in_loop, has_token;
    bool has_begun;    /* the status has been sent */
    dsv4_buffer inbox; /* of a stream: the outputs that the writer has yet to get */
    struct event *timer;

    /* A worker's, while it is busy. When it reads the body, so is the request. */
    bool is_busy;
    dsv4_worker_task task;
    dsv4_buffer body;
    dsv4_response response;
    dsv4_buffer outputs; /* of a stream: from the inbox, and how many of them are written */
    size_t written;
    dsv4_status status;
    dsv4_error err;
} open_call;

static void forget_body(open_call *a)
{
    a->all->unread_bytes -= a->body.size;
    dsv4_buffer_free(&a->body);
}

static void retire(open_call *a)
{
    a->all->places -= a->places;
    LIST_REMOVE(a, link);
    forget_body(a);
    dsv4_response_free(&a->response);
    dsv4_buffer_free(&a->outputs);
    dsv4_buffer_free(&a->inbox);
    if (a->timer)
        event_free(a->timer);
    dsv4_request_free(&a->request);
    free(a);
}

/* The caller ends the call that it gets. */
static dsv4_http_call *let_go(open_call *a)
{
    dsv4_http_call *call = a->call;
    a->call = NULL;
    atomic_store(&a->request.abandoned, true);
    if (a->timer)
        event_del(a->timer);
    return call;
}

static void fail(open_call *a, int status, const char *code, const dsv4_error *error)
{
    if (!a->has_begun) {
        dsv4_answer_error(let_go(a), a->response.api, a->all->metrics, status, code, error);
        return;
    }
    dsv4_note_error(a->call, a->all->metrics, status, code, error);
    dsv4_buffer event = {0};
    if (a->request.streams)
        a->response.api->write_error(status, code, error, &event);
    if (a->request.streams && !event.failed)
        dsv4_http_send(a->call, event.data, event.size);
    else
        dsv4_http_break_off(a->call);
    dsv4_buffer_free(&event);
    dsv4_http_end(let_go(a));
}

static void submit(open_call *a, void (*run)(void *), void (*done)(void *))
{
    a->is_busy = true;
    a->task = (dsv4_worker_task){run, done, a, a->body.size >= LARGE_BODY_BYTES ? a->body.size : 0};
    dsv4_workers_submit(a->all->workers, &a->task);
}

/* ---- writing ---- */

static void await_ping(open_call *a)
{
    const double seconds = a->all->ping_seconds;
    if (a->request.streams && seconds > 0)
        event_add(a->timer,
                  &(struct timeval){(time_t)seconds, (suseconds_t)(1e6 * fmod(seconds, 1))});
}

static void note_success(const open_call *a)
{
    const dsv4_usage counts = dsv4_request_usage(&a->request, 0);
    const double seconds = dsv4_now() - a->arrived;
    a->all->metrics->requests[200]++;
    if (a->response.api->is_query)
        return;
    dsv4_histogram_add(&a->all->metrics->duration, seconds);
    dsv4_log("%s: prompt %zu tokens, %zu of them cached | reply %zu tokens | %.2f s", a->id,
             counts.prompt, counts.cached, counts.generated, seconds);
}

static void send_piece(open_call *a)
{
    static const char JSON[] = "application/json";
    dsv4_buffer *piece = &a->response.piece;
    if (a->response.is_finished)
        note_success(a);
    if (a->response.is_finished && !a->has_begun) {
        dsv4_http_answer(let_go(a), 200, JSON, piece->data, piece->size);
        return;
    }
    if (!a->has_begun)
        dsv4_http_begin(a->call, JSON);
    a->has_begun = true;
    if (piece->size > 0)
        dsv4_http_send(a->call, piece->data, piece->size);
    if (piece->size > 0 || !evtimer_pending(a->timer, NULL))
        await_ping(a);
    piece->size = 0;
    if (a->response.is_finished)
        dsv4_http_end(let_go(a));
}

static void write_piece(void *context)
{
    open_call *a = context;
    dsv4_response *response = &a->response;
    if (a->request.streams) {
        a->status =
            dsv4_response_stream(response, (const void *)a->outputs.data,
                                 a->outputs.size / sizeof(dsv4_output), &a->written, &a->err);
        return;
    }
    a->status = dsv4_response_write(response, &a->err);
    dsv4_buffer_append_text(&response->piece, response->is_finished ? "\n" : "");
}

static void go_on(open_call *a);

static void on_written(void *context)
{
    open_call *a = context;
    a->is_busy = false;
    if (a->call && a->status != DSV4_OK)
        fail(a, 500, NULL, &a->err);
    else if (a->call)
        send_piece(a);
    go_on(a);
}

static bool has_outputs_to_write(open_call *a)
{
    if (a->written == a->outputs.size / sizeof(dsv4_output)) {
        const dsv4_buffer emptied = a->outputs;
        a->outputs = a->inbox;
        a->inbox = emptied;
        a->inbox.size = a->written = 0;
    }
    return a->outputs.size > 0;
}

/* Takes whatever step is next, which may be to free it. */
static void go_on(open_call *a)
{
    if (a->is_busy)
        return;
    if (!a->call) {
        if (!a->is_in_loop)
            retire(a);
    } else if (!a->request.streams && dsv4_http_unsent_bytes(a->call) > UNSENT_BYTES) {
        event_add(a->timer, &RETRY_PAUSE);
    } else if (a->request.streams ? has_outputs_to_write(a) : !a->is_in_loop) {
        submit(a, write_piece, on_written);
    }
}

static void on_timer(evutil_socket_t socket, short events, void *context)
{
    (void)socket, (void)events;
    open_call *a = context;
    if (a->request.streams && !a->is_busy) {
        a->response.api->write_ping(&a->response);
        send_piece(a);
    } else {
        go_on(a);
    }
}

static void on_gone(void *context)
{
    open_call *a = context;
    let_go(a);
    a->all->metrics->requests[DSV4_CLIENT_WENT]++;
    dsv4_log("%s: the client has gone", a->id);
    go_on(a);
}

void dsv4_calls_hear(const dsv4_output *output)
{
    open_call *a = output->request->owner;
    if (output->kind == DSV4_OUTPUT_TOKEN && !a->has_token) {
        a->has_token = true;
        dsv4_histogram_add(&a->all->metrics->first_token, dsv4_now() - a->arrived);
    }
    a->is_in_loop = output->kind != DSV4_OUTPUT_END;
    if (a->call && a->request.streams)
        dsv4_buffer_append(&a->inbox, output, sizeof *output);
    dsv4_error err;
    dsv4_status status = a->inbox.failed ? DSV4_NO_MEMORY(&err) : DSV4_OK;
    if (status == DSV4_OK && output->kind == DSV4_OUTPUT_CHOICE)
        status = dsv4_explain_sample_fault(a->request.choices[output->choice].fault, &err);
    if (a->call && status != DSV4_OK)
        fail(a, 500, NULL, &err);
    go_on(a);
}

void dsv4_calls_fail(dsv4_calls *calls, const dsv4_error *error)
{
    for (open_call *a = LIST_FIRST(&calls->open); a; a = LIST_NEXT(a, link))
        if (a->call)
            fail(a, 503, NULL, error);
}

void dsv4_calls_free(dsv4_calls *calls)
{
    for (open_call *a = LIST_FIRST(&calls->open), *next; a; a = next) {
        next = LIST_NEXT(a, link);
        retire(a);
    }
}

/* ---- reading ---- */

static const dsv4_error QUEUE_IS_FULL = {"the queue is full; try again"};

static void hand_in(open_call *a)
{
    dsv4_http_set_header(a->call, "X-Request-Id", a->id);
    if (a->request.streams) {
        dsv4_http_set_header(a->call, "Cache-Control", "no-cache");
        dsv4_http_set_header(a->call, "X-Accel-Buffering", "no"); /* for nginx */
        dsv4_http_begin(a->call, "text/event-stream; charset=utf-8");
        a->has_begun = true;
        dsv4_http_send(a->call, "", 0);
        await_ping(a);
    }
    a->is_in_loop = true;
    dsv4_queue_add(a->all->queue, &a->request);
}

static void read_body(void *context)
{
    open_call *a = context;
    if (atomic_load(&a->request.abandoned))
        return;
    a->status = dsv4_read_body(&a->all->config, a->response.api, a->body.data, a->body.size,
                               &a->request, &a->err);
    a->request.cache_scope ^= a->cache_scope;
}

static bool take_places(open_call *a)
{
    dsv4_calls *all = a->all;
    const size_t more =
        dsv4_min(a->request.choice_count, dsv4_max(1, all->most_places / QUEUE_PARTS)) - 1;
    a->places += more;
    all->places += more;
    return more == 0 || all->places <= all->most_places - all->most_places / QUEUE_PARTS;
}

static const char *code_of(const dsv4_error *error)
{
    return error->code == DSV4_CONTEXT_OVERFLOW   ? "context_length_exceeded"
           : error->code == DSV4_UNKNOWN_RESPONSE ? "previous_response_not_found"
                                                  : NULL;
}

static void on_read(void *context)
{
    open_call *a = context;
    a->is_busy = false;
    forget_body(a);
    const bool runs = a->call && !a->response.api->is_query;
    if (a->call && a->status != DSV4_OK)
        fail(a, a->status == DSV4_BAD_INPUT ? 400 : 500, code_of(&a->err), &a->err);
    else if (runs && !take_places(a))
        fail(a, 429, "queue_full", &QUEUE_IS_FULL);
    else if (runs)
        hand_in(a);
    go_on(a);
}

static dsv4_status prepare(open_call *a, const char *body, size_t size, dsv4_error *err)
{
    if (body)
        dsv4_buffer_append(&a->body, body, size);
    a->all->unread_bytes += a->body.size;
    a->timer = evtimer_new(a->all->base, on_timer, a);
    if (!body || a->body.failed || !a->timer)
        return DSV4_NO_MEMORY(err);
    uint64_t halves[2];
    for (size_t i = 0; i < DSV4_COUNT(halves); i++)
        DSV4_TRY(dsv4_random_seed(&halves[i], err));
    snprintf(a->id, sizeof a->id, "%012" PRIx64 "%012" PRIx64, halves[0] % (UINT64_C(1) << 48),
             halves[1] % (UINT64_C(1) << 48));
    return DSV4_OK;
}

void dsv4_calls_begin(dsv4_calls *calls, dsv4_http_call *call, const dsv4_api *api,
                      const dsv4_verdict *verdict)
{
    size_t size;
    const char *body = dsv4_http_body(call, &size);
    if (calls->places >= calls->most_places ||
        (size >= LARGE_BODY_BYTES && calls->unread_bytes >= UNREAD_BYTES)) {
        dsv4_answer_error(call, api, calls->metrics, 429, "queue_full", &QUEUE_IS_FULL);
        return;
    }
    open_call *a = malloc(sizeof *a);
    if (!a) {
        dsv4_answer_error(call, api, calls->metrics, 500, NULL, &(dsv4_error){"out of memory"});
        return;
    }
    *a = (open_call){.all = calls,
                     .call = call,
                     .request = {.owner = a, .caller = verdict->caller},
                     .response = {api, &a->request, a->id, time(NULL)},
                     .cache_scope = verdict->cache_scope,
                     .arrived = dsv4_now(),
                     .places = 1};
    LIST_INSERT_HEAD(&calls->open, a, link);
    calls->places++;
    if (prepare(a, body, size, &a->err) != DSV4_OK) {
        fail(a, 500, NULL, &a->err);
        retire(a);
        return;
    }
    dsv4_http_defer(call, on_gone, a);
    submit(a, read_body, on_read);
}
