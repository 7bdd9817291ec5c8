#include "rank/modes/serve/frontend.h"

#include <string.h>
#include <time.h>

#include "base/log.h"
#include "rank/api/vllm/tokenizer.h"
#include "rank/modes/serve/calls.h"

/* After a failure the process has a second to live. */
static const double PARTING_SECONDS = 0.5;
static const struct timeval PARTING_PAUSE = {.tv_usec = 10000};

struct dsv4_frontend {
    dsv4_frontend_options options;
    dsv4_queue queue;
    dsv4_metrics metrics;
    dsv4_calls calls;
    time_t created;

    struct event_base *base;
    struct event *signal;
    dsv4_workers *workers;
    dsv4_http_server *server;
    pthread_t thread;
    bool has_queue, has_thread;
};

/* ---- routes ---- */

static const dsv4_api *api_of(const char *path)
{
    const size_t size = strlen(path);
    return dsv4_api_of_route(path, size - (size > 0 && path[size - 1] == '/'));
}

static void refuse(dsv4_frontend *f, dsv4_http_call *call, int status, const char *code,
                   const char *message)
{
    dsv4_error error;
    dsv4_error_set(&error, "%s", message);
    dsv4_answer_error(call, api_of(dsv4_http_path(call)), &f->metrics, status, code, &error);
}

static json_t *describe_model(const dsv4_frontend *f)
{
    const dsv4_serve_config *config = &f->options.config;
    return json_pack("{ss, ss, sI, ss, sI}", "id", config->api->model_name, "object", "model",
                     "created", (json_int_t)f->created, "owned_by", "dsv4", "max_model_len",
                     (json_int_t)config->api->context);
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

static void show_tokenizer(dsv4_frontend *f, dsv4_http_call *call)
{
    if (f->options.config.api->tokenizer)
        dsv4_answer_json(call, 200, dsv4_tokenizer_info(f->options.config.api));
    else
        refuse(f, call, 404, NULL, "the model has no tokenizer");
}

static void show_health(dsv4_frontend *f, dsv4_http_call *call)
{
    (void)f;
    dsv4_answer_json(call, 200, json_pack("{ss}", "status", "ok"));
}

static void show_metrics(dsv4_frontend *f, dsv4_http_call *call)
{
    const dsv4_loop_status status = dsv4_queue_status(&f->queue);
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
    void (*serve)(dsv4_frontend *f, dsv4_http_call *call); /* NULL for an API */
    bool is_public;
} route;

static const route ROUTES[] = {
    {"GET", "/models", list_models},
    {"GET", "/models/", show_model},
    {"GET", "/tokenizer_info", show_tokenizer},
    {"GET", "/metrics", show_metrics},
    {"GET", "/health", show_health, .is_public = true},
};

static const route *find_route(const char *path, const dsv4_api **api)
{
    static const route API = {"POST"};
    *api = api_of(path);
    if (*api)
        return &API;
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
    const dsv4_api *api;
    const route *r = find_route(dsv4_http_path(call), &api);
    const char *method = dsv4_http_method(call);
    const dsv4_loop_status status = dsv4_queue_status(&f->queue);
    const dsv4_verdict verdict = dsv4_access_check(&f->options.access, call, !(r && r->is_public));
    if (dsv4_http_is_surplus(call)) {
        refuse(f, call, 503, "too_many_connections", "there are too many connections; try again");
    } else if (verdict.status != 0) {
        refuse(f, call, verdict.status, verdict.code, verdict.message);
    } else if (!r) {
        refuse(f, call, 404, "unknown_url",
               "there is no such route; try /v1/chat/completions, /v1/responses, /v1/messages, "
               "/v1/completions or /v1/models");
    } else if (strcmp(strcmp(method, "HEAD") == 0 ? "GET" : method, r->method) != 0) {
        dsv4_http_set_header(call, "Allow", r->method);
        refuse(f, call, 405, NULL,
               strcmp(r->method, "GET") == 0 ? "the route takes GET" : "the route takes POST");
    } else if (status.phase == DSV4_LOADING) {
        refuse(f, call, 503, "loading", "the model is loading; try again");
    } else if (status.phase == DSV4_CLOSED) {
        refuse(f, call, 503, NULL, f->queue.why_closed.message);
    } else if (r->serve) {
        r->serve(f, call);
    } else {
        dsv4_calls_begin(&f->calls, call, api, &verdict);
    }
}

/* ---- the thread ---- */

static void on_signal(evutil_socket_t socket, short events, void *context)
{
    (void)socket, (void)events;
    dsv4_frontend *f = context;
    dsv4_buffer collected;
    const dsv4_loop_status status = dsv4_queue_collect(&f->queue, &collected);
    const dsv4_output *outputs = (const dsv4_output *)collected.data;
    for (size_t i = 0; i < collected.size / sizeof *outputs; i++)
        dsv4_calls_hear(&outputs[i]);
    dsv4_buffer_free(&collected);
    if (status.phase != DSV4_CLOSED)
        return;
    dsv4_calls_fail(&f->calls, &f->queue.why_closed);
    event_del(f->signal);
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
    DSV4_TRY(dsv4_queue_open(&f->queue, err));
    f->has_queue = true;
    f->base = event_base_new();
    f->signal =
        f->base ? event_new(f->base, f->queue.signal, EV_READ | EV_PERSIST, on_signal, f) : NULL;
    if (!f->signal || event_add(f->signal, NULL) != 0)
        return DSV4_NO_MEMORY(err);
    DSV4_TRY(dsv4_workers_start(f->base, &f->workers, err));
    f->calls = (dsv4_calls){f->base,
                            f->workers,
                            &f->queue,
                            &f->metrics,
                            options->config,
                            options->most_sequences,
                            options->ping_seconds};
    DSV4_TRY(dsv4_http_listen(f->base, &f->options.http, &f->server, err));
    f->options.http.address.port = dsv4_http_port(f->server);
    f->has_thread = pthread_create(&f->thread, NULL, run_thread, f) == 0;
    return f->has_thread ? DSV4_OK : DSV4_FAIL(err, "cannot start a thread");
}

dsv4_queue *dsv4_frontend_queue(dsv4_frontend *frontend)
{
    return &frontend->queue;
}

unsigned dsv4_frontend_port(const dsv4_frontend *frontend)
{
    return frontend->options.http.address.port;
}

void dsv4_frontend_stop(dsv4_frontend *frontend, const char *why)
{
    if (!frontend)
        return;
    if (frontend->has_thread) {
        dsv4_queue_close(&frontend->queue, why);
        pthread_join(frontend->thread, NULL);
    } else {
        dsv4_http_free(frontend->server);
    }
    dsv4_workers_free(frontend->workers);
    dsv4_calls_free(&frontend->calls);
    if (frontend->signal)
        event_free(frontend->signal);
    if (frontend->base)
        event_base_free(frontend->base);
    if (frontend->has_queue)
        dsv4_queue_free(&frontend->queue);
    free(frontend);
}
