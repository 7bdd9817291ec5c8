#include "rank/modes/serve/calls.h"

#include <inttypes.h>

#include "base/log.h"
#include "rank/modes/serve/answer_writer.h"
#include "rank/sample/seed.h"

enum { LARGE_BODY_BYTES = 1 << 20, UNREAD_BYTES = 256 << 20, UNSENT_BYTES = 1 << 20 };
/* However many sequences a request has, it takes at most one part in so many of the queue. The last
 * part is for requests of one sequence. */
enum { QUEUE_PARTS = 8 };
static const struct timeval RETRY_PAUSE = {.tv_usec = 2000};

typedef struct dsv4_open_answer {
    dsv4_ticket ticket; /* first, so that news can be cast back */
    LIST_ENTRY(dsv4_open_answer) link;
    dsv4_answers *all;
    dsv4_http_call *call; /* NULL once the client has gone or has had an error */
    bool is_chat;
    uint64_t cache_scope;
    char id[25];
    double arrived;
    size_t places; /* in the queue */
    bool is_in_loop, has_token;
    bool has_begun;    /* the status has been sent */
    dsv4_buffer inbox; /* of a stream: the news that the writer has yet to get */
    struct event *timer;

    /* A worker's, while it is busy. When it reads the body, so is the ticket. */
    bool is_busy;
    atomic_bool is_unwanted;
    dsv4_worker_task task;
    dsv4_buffer body;
    dsv4_answer_writer writer;
    dsv4_status status;
    dsv4_error err;
} answer;

static void forget_body(answer *a)
{
    a->all->unread_bytes -= a->body.size;
    dsv4_buffer_free(&a->body);
}

static void retire(answer *a)
{
    a->all->places -= a->places;
    LIST_REMOVE(a, link);
    forget_body(a);
    dsv4_answer_writer_free(&a->writer);
    dsv4_buffer_free(&a->inbox);
    if (a->timer)
        event_free(a->timer);
    dsv4_ticket_free(&a->ticket);
    free(a);
}

/* The caller ends the call that it gets. */
static dsv4_http_call *let_go(answer *a)
{
    dsv4_http_call *call = a->call;
    a->call = NULL;
    atomic_store(&a->is_unwanted, true);
    atomic_store(&a->ticket.abandoned, true);
    if (a->timer)
        event_del(a->timer);
    return call;
}

static void fail(answer *a, int status, const char *code, const char *message)
{
    if (!a->has_begun) {
        dsv4_answer_error(let_go(a), a->all->metrics, status, code, message);
        return;
    }
    dsv4_note_error(a->call, a->all->metrics, status, code, message);
    dsv4_buffer event = {0};
    dsv4_print_event(dsv4_error_object(status, code, message), &event);
    if (a->ticket.streams && !event.failed)
        dsv4_http_send(a->call, event.data, event.size);
    else
        dsv4_http_break_off(a->call);
    dsv4_buffer_free(&event);
    dsv4_http_end(let_go(a));
}

static void submit(answer *a, void (*run)(void *), void (*done)(void *))
{
    a->is_busy = true;
    a->task = (dsv4_worker_task){run, done, a, a->body.size >= LARGE_BODY_BYTES ? a->body.size : 0};
    dsv4_workers_submit(a->all->workers, &a->task);
}

/* ---- writing ---- */

static void send_text(answer *a, const char *text, size_t size)
{
    const double seconds = a->all->ping_seconds;
    dsv4_http_send(a->call, text, size);
    if (a->ticket.streams && seconds > 0)
        event_add(a->timer,
                  &(struct timeval){(time_t)seconds, (suseconds_t)(1e6 * fmod(seconds, 1))});
}

static void note_success(const answer *a)
{
    const dsv4_token_counts counts = dsv4_ticket_tokens(&a->ticket);
    const double seconds = dsv4_now() - a->arrived;
    a->all->metrics->requests[200]++;
    dsv4_histogram_add(&a->all->metrics->duration, seconds);
    dsv4_log("%s: prompt %zu tokens, %zu of them cached | reply %zu tokens | %.2f s", a->id,
             counts.prompt, counts.cached, counts.generated, seconds);
}

static void send_piece(answer *a)
{
    static const char JSON[] = "application/json";
    dsv4_buffer *piece = &a->writer.piece;
    if (a->writer.is_finished)
        note_success(a);
    if (a->writer.is_finished && !a->has_begun) {
        dsv4_http_answer(let_go(a), 200, JSON, piece->data, piece->size);
        return;
    }
    if (!a->has_begun)
        dsv4_http_begin(a->call, JSON);
    a->has_begun = true;
    if (piece->size > 0)
        send_text(a, piece->data, piece->size);
    piece->size = 0;
    if (a->writer.is_finished)
        dsv4_http_end(let_go(a));
}

static void write_piece(void *context)
{
    answer *a = context;
    a->status = dsv4_answer_write(&a->writer, &a->err);
}

static void go_on(answer *a);

static void on_written(void *context)
{
    answer *a = context;
    a->is_busy = false;
    if (a->call && a->status != DSV4_OK)
        fail(a, 500, NULL, a->err.message);
    else if (a->call)
        send_piece(a);
    go_on(a);
}

static bool has_news_to_write(answer *a)
{
    dsv4_answer_writer *writer = &a->writer;
    if (writer->written_news == writer->news.size / sizeof(dsv4_news)) {
        const dsv4_buffer written = writer->news;
        writer->news = a->inbox;
        a->inbox = written;
        a->inbox.size = writer->written_news = 0;
    }
    return writer->news.size > 0;
}

/* Takes whatever step is next, which may be to free it. */
static void go_on(answer *a)
{
    if (a->is_busy)
        return;
    if (!a->call) {
        if (!a->is_in_loop)
            retire(a);
    } else if (!a->ticket.streams && dsv4_http_unsent_bytes(a->call) > UNSENT_BYTES) {
        event_add(a->timer, &RETRY_PAUSE);
    } else if (a->ticket.streams ? has_news_to_write(a) : !a->is_in_loop) {
        submit(a, write_piece, on_written);
    }
}

static void on_timer(evutil_socket_t socket, short events, void *context)
{
    static const char PING[] = ": keep-alive\n\n";
    (void)socket, (void)events;
    answer *a = context;
    if (a->ticket.streams)
        send_text(a, PING, sizeof PING - 1);
    else
        go_on(a);
}

static void on_gone(void *context)
{
    answer *a = context;
    let_go(a);
    a->all->metrics->requests[DSV4_CLIENT_WENT]++;
    dsv4_log("%s: the client has gone", a->id);
    go_on(a);
}

void dsv4_answers_hear(const dsv4_news *news)
{
    answer *a = (answer *)news->ticket;
    if (news->kind == DSV4_NEWS_OF_TOKEN && !a->has_token) {
        a->has_token = true;
        dsv4_histogram_add(&a->all->metrics->first_token, dsv4_now() - a->arrived);
    }
    a->is_in_loop = news->kind != DSV4_NEWS_OF_TICKET;
    if (a->call && a->ticket.streams)
        dsv4_buffer_append(&a->inbox, news, sizeof *news);
    dsv4_error err;
    dsv4_status status = a->inbox.failed ? DSV4_NO_MEMORY(&err) : DSV4_OK;
    if (status == DSV4_OK && news->kind == DSV4_NEWS_OF_CHOICE)
        status =
            dsv4_explain_sample_fault(dsv4_ticket_choice(&a->ticket, news->index)->fault, &err);
    if (a->call && status != DSV4_OK)
        fail(a, 500, NULL, err.message);
    go_on(a);
}

void dsv4_answers_fail(dsv4_answers *answers, const char *message)
{
    for (answer *a = LIST_FIRST(&answers->open); a; a = LIST_NEXT(a, link))
        if (a->call)
            fail(a, 503, NULL, message);
}

void dsv4_answers_free(dsv4_answers *answers)
{
    for (answer *a = LIST_FIRST(&answers->open), *next; a; a = next) {
        next = LIST_NEXT(a, link);
        retire(a);
    }
}

/* ---- reading ---- */

static const char QUEUE_IS_FULL[] = "the queue is full; try again";

static void hand_in(answer *a)
{
    dsv4_http_set_header(a->call, "X-Request-Id", a->id);
    if (a->ticket.streams) {
        dsv4_http_set_header(a->call, "Cache-Control", "no-cache");
        dsv4_http_set_header(a->call, "X-Accel-Buffering", "no"); /* for nginx */
        dsv4_http_begin(a->call, "text/event-stream; charset=utf-8");
        a->has_begun = true;
        send_text(a, "", 0);
    }
    a->is_in_loop = true;
    dsv4_queue_hand_in(a->all->desk, &a->ticket);
}

static void read_body(void *context)
{
    answer *a = context;
    if (atomic_load(&a->is_unwanted))
        return;
    a->status = dsv4_ticket_read(&a->all->rules, a->body.data, a->body.size, a->is_chat, &a->ticket,
                                 &a->err);
    for (size_t i = 0; i < a->ticket.count; i++)
        a->ticket.completions[i].cache_scope ^= a->cache_scope;
}

static bool take_places(answer *a)
{
    dsv4_answers *all = a->all;
    const size_t more =
        dsv4_min(a->ticket.choices, dsv4_max(1, all->most_places / QUEUE_PARTS)) - 1;
    a->places += more;
    all->places += more;
    return more == 0 || all->places <= all->most_places - all->most_places / QUEUE_PARTS;
}

static void on_read(void *context)
{
    answer *a = context;
    a->is_busy = false;
    forget_body(a);
    if (a->call && a->status != DSV4_OK)
        fail(a, a->status == DSV4_BAD_INPUT ? 400 : 500,
             a->ticket.overflows ? "context_length_exceeded" : NULL, a->err.message);
    else if (a->call && !take_places(a))
        fail(a, 429, "queue_full", QUEUE_IS_FULL);
    else if (a->call)
        hand_in(a);
    go_on(a);
}

static dsv4_status prepare(answer *a, const char *body, size_t size, dsv4_error *err)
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
    a->writer = (dsv4_answer_writer){&a->ticket, a->id, time(NULL)};
    return DSV4_OK;
}

void dsv4_answers_begin(dsv4_answers *answers, dsv4_http_call *call, bool is_chat,
                        uint64_t cache_scope)
{
    size_t size;
    const char *body = dsv4_http_body(call, &size);
    if (answers->places >= answers->most_places ||
        (size >= LARGE_BODY_BYTES && answers->unread_bytes >= UNREAD_BYTES)) {
        dsv4_answer_error(call, answers->metrics, 429, "queue_full", QUEUE_IS_FULL);
        return;
    }
    answer *a = malloc(sizeof *a);
    if (!a) {
        dsv4_answer_error(call, answers->metrics, 500, NULL, "out of memory");
        return;
    }
    *a = (answer){.all = answers,
                  .call = call,
                  .is_chat = is_chat,
                  .cache_scope = cache_scope,
                  .arrived = dsv4_now(),
                  .places = 1};
    LIST_INSERT_HEAD(&answers->open, a, link);
    answers->places++;
    if (prepare(a, body, size, &a->err) != DSV4_OK) {
        fail(a, 500, NULL, a->err.message);
        retire(a);
        return;
    }
    dsv4_http_defer(call, on_gone, a);
    submit(a, read_body, on_read);
}
