#include "rank/modes/serve/frontend.h"

#include <string.h>
#include <time.h>

#include "base/log.h"
#include "rank/modes/serve/calls.h"

/* After a failure the process has a second to live. */
static const double PARTING_SECONDS = 0.5;
static const struct timeval PARTING_PAUSE = {.tv_usec = 10000};

struct dsv4_frontend {
    dsv4_frontend_options options;
    dsv4_queue desk;
    dsv4_metrics metrics;
    dsv4_answers answers;
    dsv4_buffer news;
    time_t created;

    struct event_base *base;
    struct event *bell;
    dsv4_workers *workers;
    dsv4_http_server *server;
    pthread_t thread;
    bool has_desk, has_thread;
};

/* ---- routes ---- */

static void refuse(dsv4_frontend *f, dsv4_http_call *call, int status, const char *code,
                   const char *message)
{
    dsv4_answer_error(call, &f->metrics, status, code, message);
}

static json_t *describe_model(const dsv4_frontend *f)
{
    const dsv4_serve_config *rules = &f->options.rules;
    return json_pack("{ss, ss, sI, ss, sI}", "id", rules->model_name, "object", "model", "created",
                     (json_int_t)f->created, "owned_by", "dsv4", "max_model_len",
                     (json_int_t)rules->service->context);
}

static void list_models(dsv4_frontend *f, dsv4_http_call *call)
{
    dsv4_answer_json(call, 200,
                     json_pack("{ss, s[o]}", "object", "list", "data", describe_model(f)));
}

/* Any name is taken for the one model, as in a completion. */
static void show_model(dsv4_frontend *f, dsv4_http_call *call)
{
    dsv4_answer_json(call, 200, describe_model(f));
}

static void show_health(dsv4_frontend *f, dsv4_http_call *call)
{
    (void)f;
    dsv4_answer_json(call, 200, json_pack("{ss}", "status", "ok"));
}

static void show_metrics(dsv4_frontend *f, dsv4_http_call *call)
{
    const dsv4_loop_status status = dsv4_queue_status(&f->desk);
    dsv4_buffer text = {0};
    dsv4_metrics_print(&f->metrics, &status, dsv4_http_connections(f->server), &text);
    if (text.failed)
        dsv4_answer_json(call, 500, NULL);
    else
        dsv4_http_answer(call, 200, "text/plain; version=0.0.4; charset=utf-8", text.data,
                         text.size);
    dsv4_buffer_free(&text);
}

typedef struct {
    const char *method, *path; /* without /v1; one that ends in a slash takes anything after it */
    void (*serve)(dsv4_frontend *f, dsv4_http_call *call); /* NULL for a completion */
    bool is_public, is_chat;
} route;

static const route ROUTES[] = {
    {"POST", "/chat/completions", .is_chat = true},
    {"POST", "/completions"},
    {"GET", "/models", list_models},
    {"GET", "/models/", show_model},
    {"GET", "/metrics", show_metrics},
    {"GET", "/health", show_health, .is_public = true},
};

static const route *find_route(const char *path)
{
    path += strncmp(path, "/v1/", 4) == 0 ? 3 : 0;
    for (const route *r = ROUTES; r < ROUTES + DSV4_COUNT(ROUTES); r++) {
        const size_t length = strlen(r->path);
        if (strncmp(path, r->path, length) == 0 &&
            (!path[length] || strcmp(path + length, "/") == 0 || r->path[length - 1] == '/'))
            return r;
    }
    return NULL;
}

static void on_call(void *context, dsv4_http_call *call)
{
    dsv4_frontend *f = context;
    const route *r = find_route(dsv4_http_path(call));
    const char *method = dsv4_http_method(call);
    const dsv4_loop_status status = dsv4_queue_status(&f->desk);
    const dsv4_verdict verdict = dsv4_access_check(&f->options.access, call, !(r && r->is_public));
    if (dsv4_http_is_surplus(call)) {
        refuse(f, call, 503, "too_many_connections", "there are too many connections; try again");
    } else if (verdict.status != 0) {
        refuse(f, call, verdict.status, verdict.code, verdict.message);
    } else if (!r) {
        refuse(f, call, 404, "unknown_url",
               "there is no such route; try /v1/chat/completions, /v1/completions or /v1/models");
    } else if (strcmp(strcmp(method, "HEAD") == 0 ? "GET" : method, r->method) != 0) {
        dsv4_http_set_header(call, "Allow", r->method);
        refuse(f, call, 405, NULL,
               strcmp(r->method, "GET") == 0 ? "the route takes GET" : "the route takes POST");
    } else if (status.phase == DSV4_LOADING) {
        refuse(f, call, 503, "loading", "the model is loading; try again");
    } else if (status.phase == DSV4_CLOSED) {
        refuse(f, call, 503, NULL, f->desk.farewell.message);
    } else if (r->serve) {
        r->serve(f, call);
    } else {
        dsv4_answers_begin(&f->answers, call, r->is_chat, verdict.cache_scope);
    }
}

/* ---- the thread ---- */

static void on_bell(evutil_socket_t socket, short events, void *context)
{
    (void)socket, (void)events;
    dsv4_frontend *f = context;
    const dsv4_loop_status status = dsv4_queue_collect(&f->desk, &f->news);
    const dsv4_news *news = (const dsv4_news *)f->news.data;
    for (size_t i = 0; i < f->news.size / sizeof *news; i++)
        dsv4_answers_hear(&news[i]);
    if (status.phase != DSV4_CLOSED)
        return;
    dsv4_answers_fail(&f->answers, f->desk.farewell.message);
    event_del(f->bell);
    event_base_loopbreak(f->base);
}

static void *run_thread(void *context)
{
    dsv4_frontend *f = context;
    event_base_dispatch(f->base);
    for (const double end = dsv4_now() + PARTING_SECONDS;
         dsv4_http_has_unsent(f->server) && dsv4_now() < end;) {
        event_base_loopexit(f->base, &PARTING_PAUSE);
        event_base_dispatch(f->base);
    }
    dsv4_http_free(f->server);
    return NULL;
}

dsv4_status dsv4_frontend_start(const dsv4_frontend_options *options, dsv4_frontend **out,
                                dsv4_error *err)
{
    dsv4_frontend *f = *out = calloc(1, sizeof *f);
    if (!f)
        return DSV4_NO_MEMORY(err);
    f->options = *options;
    f->options.http.on_call = on_call;
    f->options.http.context = f;
    f->created = time(NULL);
    DSV4_TRY(dsv4_queue_open(&f->desk, err));
    f->has_desk = true;
    f->base = event_base_new();
    f->bell = f->base ? event_new(f->base, f->desk.bell, EV_READ | EV_PERSIST, on_bell, f) : NULL;
    if (!f->bell || event_add(f->bell, NULL) != 0)
        return DSV4_NO_MEMORY(err);
    DSV4_TRY(dsv4_workers_start(f->base, &f->workers, err));
    f->answers = (dsv4_answers){f->base,
                                f->workers,
                                &f->desk,
                                &f->metrics,
                                options->rules,
                                options->most_sequences,
                                options->ping_seconds};
    DSV4_TRY(dsv4_http_listen(f->base, &f->options.http, &f->server, err));
    f->options.http.address.port = dsv4_http_port(f->server);
    f->has_thread = pthread_create(&f->thread, NULL, run_thread, f) == 0;
    return f->has_thread ? DSV4_OK : DSV4_FAIL(err, "cannot start a thread");
}

dsv4_queue *dsv4_frontend_desk(dsv4_frontend *front)
{
    return &front->desk;
}

unsigned dsv4_frontend_port(const dsv4_frontend *front)
{
    return front->options.http.address.port;
}

void dsv4_frontend_stop(dsv4_frontend *front, const char *why)
{
    if (!front)
        return;
    if (front->has_thread) {
        dsv4_queue_close(&front->desk, why);
        pthread_join(front->thread, NULL);
    } else {
        dsv4_http_free(front->server);
    }
    dsv4_workers_free(front->workers);
    dsv4_answers_free(&front->answers);
    if (front->bell)
        event_free(front->bell);
    if (front->base)
        event_base_free(front->base);
    if (front->has_desk)
        dsv4_queue_free(&front->desk);
    dsv4_buffer_free(&front->news);
    free(front);
}
