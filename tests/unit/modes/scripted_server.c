/* scripted_server TOKENIZER v4|v41 REPLY...: serves those replies on loopback, until SIGUSR1. */
#include <signal.h>
#include <string.h>

#include "base/log.h"
#include "rank/api/responses/store.h"
#include "rank/modes/serve/frontend.h"
#include "rank/modes/serve/loop.h"
#include "tests/unit/modes/scripted.h"

static scripted_job job;

static void stop(int number)
{
    (void)number;
    atomic_store(&job.stops, true);
}

static dsv4_status serve(dsv4_error *err)
{
    dsv4_frontend_options options = {{.body_bytes = 16 << 20, .connections = 64, .timeout = 60},
                                     {&(dsv4_buffer){0}, .host = "127.0.0.1"},
                                     {&job.api, &(dsv4_texts){0}},
                                     .most_sequences = 64};
    DSV4_TRY(dsv4_address_resolve("127.0.0.1", 0, &options.http.address, err));
    dsv4_frontend *frontend;
    DSV4_TRY(dsv4_frontend_start(&options, &frontend, err));
    char welcome[64];
    snprintf(welcome, sizeof welcome, "listening on http://127.0.0.1:%u/v1",
             dsv4_frontend_port(frontend));
    const dsv4_status status =
        dsv4_serve_loop(&(dsv4_replicas){&job.engine, 1}, dsv4_frontend_queue(frontend),
                        &(dsv4_state_folder){0}, welcome, err);
    dsv4_frontend_stop(frontend, "the script is over");
    return status;
}

int main(int argc, const char **argv)
{
    if (argc < 4)
        return DSV4_BAD_INPUT;
    const script given = {
        argv[1],      strcmp(argv[2], "v41") == 0 ? &dsv4_dialect_v41 : &dsv4_dialect_v4,
        argv + 3,     .context = 1 << 18,
        .rows = 2048, .serves = true};
    dsv4_error err;
    dsv4_response_store responses;
    dsv4_response_store_init(&responses, 16 << 20);
    dsv4_status status = scripted_open(&given, &job, &err);
    job.api.responses = &responses;
    signal(SIGUSR1, stop);
    signal(SIGPIPE, SIG_IGN);
    if (status == DSV4_OK)
        status = serve(&err);
    if (status != DSV4_OK)
        dsv4_log("error: %s", err.message);
    scripted_close(&job);
    dsv4_response_store_free(&responses);
    return (int)status;
}
