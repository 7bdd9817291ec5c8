/* dsv4-rank serve: OpenAI's and Anthropic's APIs over HTTP. */
#include <signal.h>
#include <string.h>

#include "base/log.h"
#include "base/sizes.h"
#include "io/http/keys.h"
#include "rank/api/responses/store.h"
#include "rank/modes/many.h"
#include "rank/modes/serve/frontend.h"
#include "rank/modes/serve/loop.h"

typedef struct {
    const char *host, *alias, *key_file, *certificates, *private_key;
    const char *body_size, *folder, *folder_size, *store_size;
    int64_t port, connections, queue;
    double client_timeout, ping_seconds;
    bool needs_no_key, shares_cache, metrics;
    dsv4_texts ignored_fields;
} serve_flags;

static const serve_flags DEFAULT_FLAGS = {.host = "127.0.0.1",
                                          .alias = DSV4_DEFAULT_MODEL_NAME,
                                          .body_size = "16M",
                                          .folder_size = "32G",
                                          .store_size = "256M",
                                          .port = 9931,
                                          .connections = 1024,
                                          .queue = 256,
                                          .client_timeout = 60,
                                          .ping_seconds = 15};

#define FIELD(name) offsetof(serve_flags, name)

static const dsv4_option SERVE_OPTIONS[] = {
    {"--host", "ADDRESS", "to listen on; any but loopback needs a key or --no-api-key [127.0.0.1]",
     DSV4_OPTION_TEXT, FIELD(host)},
    {"--port", "N", "0 takes any that is free [9931]", DSV4_OPTION_INTEGER, FIELD(port), 0, 65535},
    {"-a, --alias, --served-model-name", "NAME",
     "what /v1/models calls the model [" DSV4_DEFAULT_MODEL_NAME "]", DSV4_OPTION_TEXT,
     FIELD(alias)},
    {"--api-key-file", "FILE", "keys, one on each line [$" DSV4_KEY_VARIABLE "]", DSV4_OPTION_TEXT,
     FIELD(key_file)},
    {"--no-api-key", NULL, "answer anyone, on any address", DSV4_OPTION_SWITCH,
     FIELD(needs_no_key)},
    {"--share-cache", NULL, "let all keys use, and so detect, each other's cached prompts",
     DSV4_OPTION_SWITCH, FIELD(shares_cache)},
    {"--ssl-cert-file", "FILE", "a PEM certificate and its chain, for HTTPS", DSV4_OPTION_TEXT,
     FIELD(certificates)},
    {"--ssl-key-file", "FILE", "its private key", DSV4_OPTION_TEXT, FIELD(private_key)},
    {"--cache-dir, --slot-save-path", "FOLDER", "save conversations' state there, and restore it",
     DSV4_OPTION_TEXT, FIELD(folder)},
    {"--cache-dir-size", "SIZE", "beyond this its stalest files are deleted [32G]",
     DSV4_OPTION_TEXT, FIELD(folder_size)},
    {"--response-store-size", "SIZE", "memory for what previous_response_id can name [256M]",
     DSV4_OPTION_TEXT, FIELD(store_size)},
    {"--max-body", "SIZE", "of a request [16M]", DSV4_OPTION_TEXT, FIELD(body_size)},
    {"--max-connections", "N", "further ones get 503 [1024]", DSV4_OPTION_INTEGER,
     FIELD(connections), 1, 65536},
    {"--max-queue", "N", "sequences that may wait; further ones get 429 [256]", DSV4_OPTION_INTEGER,
     FIELD(queue), 0, 65536},
    {"--client-timeout", "SECONDS", "to send a request, or to read anything of an answer [60]",
     DSV4_OPTION_REAL, FIELD(client_timeout), 1, 86400},
    {"--sse-ping-interval", "SECONDS", "a silent stream gets a ping so often; 0: never [15]",
     DSV4_OPTION_REAL, FIELD(ping_seconds), 0, 86400},
    {"--ignore-field", "NAME", "drop this field of requests instead of refusing it; repeatable",
     DSV4_OPTION_TEXTS, FIELD(ignored_fields)},
    {"--metrics", NULL, "as for llama.cpp, and always on", DSV4_OPTION_SWITCH, FIELD(metrics)},
    {0},
};

typedef struct {
    serve_flags flags;
    dsv4_many many;

    /* On rank 0, as are the functions before `serve`. */
    dsv4_http_options http;
    dsv4_buffer keys;
    dsv4_state_folder folder;
    dsv4_response_store responses;
    dsv4_frontend *frontend;
} server;

static dsv4_status read_keys(server *s, dsv4_error *err)
{
    const serve_flags *flags = &s->flags;
    if (flags->needs_no_key)
        return flags->key_file ? DSV4_REFUSE(err, "give --api-key-file or --no-api-key, not both")
                               : DSV4_OK;
    DSV4_TRY(dsv4_keys_read(flags->key_file, &s->keys, err));
    if (s->keys.size == 0 && !s->http.address.is_loopback)
        return DSV4_REFUSE(err,
                           "other hosts can reach %s, so it needs a key: give --api-key-file, "
                           "set " DSV4_KEY_VARIABLE ", or answer anyone with --no-api-key",
                           flags->host);
    return DSV4_OK;
}

static dsv4_status read_flags(server *s, dsv4_error *err)
{
    const serve_flags *flags = &s->flags;
    s->http = (dsv4_http_options){
        .certificates = flags->certificates,
        .key = flags->private_key,
        .body_bytes = dsv4_parse_size(flags->body_size, strlen(flags->body_size)),
        .connections = (size_t)flags->connections,
        .timeout = flags->client_timeout,
    };
    s->folder = (dsv4_state_folder){
        flags->folder, dsv4_parse_size(flags->folder_size, strlen(flags->folder_size))};
    dsv4_response_store_init(&s->responses,
                             dsv4_parse_size(flags->store_size, strlen(flags->store_size)));
    if (s->http.body_bytes == 0 || s->folder.most_bytes == 0 || s->responses.most_bytes == 0)
        return DSV4_REFUSE(err, "%s takes a size with a unit, such as 64M or 100G",
                           s->http.body_bytes == 0     ? "--max-body"
                           : s->folder.most_bytes == 0 ? "--cache-dir-size"
                                                       : "--response-store-size");
    if (!flags->certificates != !flags->private_key)
        return DSV4_REFUSE(err, "HTTPS needs both --ssl-cert-file and --ssl-key-file");
    json_t *alias = json_string(flags->alias);
    json_decref(alias);
    if (!alias || !*flags->alias)
        return DSV4_REFUSE(err, "--alias takes UTF-8 text that is not empty");
    DSV4_TRY(dsv4_address_resolve(flags->host, (unsigned)flags->port, &s->http.address, err));
    return read_keys(s, err);
}

/* Before the model loads, so that a port that is taken shows at once. */
static dsv4_status open_frontend(server *s, dsv4_error *err)
{
    signal(SIGXFSZ, SIG_IGN); /* a file size limit shows as a failed write */
    const dsv4_access access = {&s->keys, s->flags.needs_no_key, s->flags.shares_cache,
                                s->flags.host};
    s->folder.default_scope = dsv4_access_default_scope(&access);
    DSV4_TRY(dsv4_state_folder_prepare(&s->folder, err));
    if (s->folder.path)
        DSV4_TRY(dsv4_state_origin_of(&s->many.executor, &s->folder.origin, err));
    s->many.api.model_name = s->flags.alias;
    s->many.api.responses = &s->responses;
    const dsv4_frontend_options options = {
        s->http,
        access,
        {&s->many.api, &s->flags.ignored_fields},
        s->many.executor.grid.replicas * dsv4_most_sequences(&s->many.limits) +
            (size_t)s->flags.queue,
        s->flags.ping_seconds,
    };
    return dsv4_frontend_start(&options, &s->frontend, err);
}

static dsv4_status lead(void *context, dsv4_error *err)
{
    server *s = context;
    const dsv4_limits *limits = &s->many.limits;
    dsv4_log("up to %zu sequences at once; the cache holds %zu tokens and %zu prefixes%s",
             dsv4_most_sequences(limits), limits->total_positions, limits->prefixes,
             s->many.replicas.count > 1 ? "; each replica has that" : "");
    if (s->keys.size == 0)
        dsv4_log("note: no API key is asked for, so %s can use the server",
                 !s->flags.needs_no_key        ? "only you"
                 : s->http.address.is_loopback ? "every user of this host"
                                               : "anyone");
    else if (!s->http.address.is_loopback && !s->http.certificates)
        dsv4_log("note: without --ssl-cert-file, keys and texts cross the network in the clear");
    char welcome[320];
    snprintf(welcome, sizeof welcome, DSV4_LISTENING "http%s://%s:%u/v1",
             s->http.certificates ? "s" : "", s->http.address.name,
             dsv4_frontend_port(s->frontend));
    s->folder.origin.arithmetic = s->many.executor.arithmetic.data;
    DSV4_TRY(dsv4_state_folder_survey(&s->folder, err));
    return dsv4_serve_loop(&s->many.replicas, dsv4_frontend_queue(s->frontend), &s->folder, welcome,
                           err);
}

static dsv4_status serve(server *s, dsv4_comm *comm, dsv4_error *err)
{
    const bool leads = dsv4_comm_rank(comm) == 0;
    if (leads)
        DSV4_TRY(read_flags(s, err));
    DSV4_TRY(dsv4_many_open(&s->many, comm, true, err));
    if (leads)
        DSV4_TRY(open_frontend(s, err));
    DSV4_TRY(dsv4_many_start(&s->many, err));
    if (!leads || s->many.replicas.count > 1)
        dsv4_comm_expect_idling(comm);
    DSV4_TRY(dsv4_executor_run(&s->many.executor, lead, s, err));
    if (leads)
        dsv4_log("stopped by a signal");
    return DSV4_OK;
}

static void declare(void *job, dsv4_flag_groups *groups)
{
    server *s = job;
    s->flags = DEFAULT_FLAGS;
    dsv4_add_flags(groups, "The server", SERVE_OPTIONS, &s->flags);
    dsv4_many_declare(&s->many, groups);
}

static dsv4_status run(void *job, const dsv4_call *call, dsv4_error *err)
{
    server *s = job;
    const dsv4_status status = serve(s, call->comm, err);
    dsv4_frontend_stop(s->frontend, "the server has failed; its log says why");
    dsv4_state_folder_free(&s->folder);
    dsv4_response_store_free(&s->responses);
    dsv4_buffer_free(&s->keys);
    dsv4_many_close(&s->many, status, err);
    return status;
}

const dsv4_mode dsv4_serve_mode = {
    "serve",
    "serve [-m MODEL] [--host ADDRESS] [--port N] [--api-key-file FILE] [--cache-dir FOLDER] "
    "[FLAGS]",
    "answer OpenAI's and Anthropic's APIs over HTTP",
    sizeof(server),
    declare,
    run,
};
