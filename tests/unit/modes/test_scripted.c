/* A whole batch and a whole server on a scripted forward step, with no ranks and no weights. */
#include <math.h>
#include <pthread.h>

#include "io/http/client.h"
#include "rank/modes/batch/manifest.h"
#include "rank/modes/batch/run.h"
#include "rank/modes/serve/frontend.h"
#include "rank/modes/serve/loop.h"
#include "tests/unit/io/scratch.h"
#include "tests/unit/modes/scripted.h"

#define REPLY "47 + 38"
#define QUESTION "{\"messages\": [{\"role\": \"user\", \"content\": \"Hi\"}], \"thinking\": false"

static scripted_job job;

static void open_job(bool serves, size_t steps_until_stop)
{
    const script given = {DSV4_SOURCE_DIR "/demo/model/tokenizer.json",
                          &dsv4_dialect_v4,
                          (const char *[]){REPLY, NULL},
                          .context = 512,
                          .rows = 16,
                          serves,
                          steps_until_stop};
    dsv4_error err;
    assert_ok(scripted_open(&given, &job, &err));
}

static void close_job(void)
{
    assert_int_equal(job.submitted, job.collected);
    scripted_close(&job);
}

static size_t occurrences(const char *text, const char *part)
{
    size_t count = 0;
    for (const char *at = text; (at = strstr(at, part)); at++)
        count++;
    return count;
}

static dsv4_status run_batch(size_t steps_until_stop)
{
    static const dsv4_fingerprint MODEL = {"now", "in version 1"};
    const dsv4_shard whole = {0, 1};
    dsv4_error err;
    dsv4_batch_input input = {0};
    dsv4_store store = {0};
    json_t *manifest;
    open_job(false, steps_until_stop);
    assert_ok(dsv4_batch_input_open("in.jsonl", whole, &job.api, &input, &err));
    assert_ok(dsv4_manifest_make(&input, whole, &MODEL, &job.api, &manifest, &err));
    const dsv4_store_options options = {"in.jsonl", "out.jsonl", "scripted", .fingerprint = &MODEL};
    assert_ok(dsv4_store_open(options, &input, manifest, job.model.shape.vocabulary, &store, &err));
    assert_ok(dsv4_store_begin(&store, "scripted", &err));
    const dsv4_status status = dsv4_batch_run(
        &(dsv4_batch){&(dsv4_replicas){&job.engine, 1}, &job.api, &store, INFINITY}, &err);
    dsv4_store_close(&store);
    dsv4_batch_input_close(&input);
    close_job();
    return status;
}

static void a_batch_that_is_stopped_after_every_few_steps(void **state)
{
    (void)state;
    put_text("in.jsonl",
             QUESTION ", \"n\": 5}\n{\"prompt\": \"a\"}\n{\"prompt\": []}\n" QUESTION "}\n");
    size_t stops = 0;
    while (run_batch(4) == DSV4_STOPPED)
        assert_true(++stops < 100);
    dsv4_buffer out = get_file("out.jsonl");
    assert_true(stops > 2);
    assert_int_equal(occurrences(out.data, "\"content\": \"" REPLY "\""), 6);
    assert_int_equal(occurrences(out.data, "\"text\": \"" REPLY "\""), 1);
    assert_int_equal(occurrences(out.data, "the prompt is empty"), 1);
    dsv4_buffer_free(&out);
}

typedef struct {
    char url[64];
    dsv4_buffer whole, stream;
} client;

static void receive(void *context, int status, const char *bytes, size_t size)
{
    if (status == 200)
        dsv4_buffer_append(context, bytes, size);
}

static void ask(const client *c, const char *body, dsv4_buffer *out)
{
    const dsv4_http_request request = {c->url, .body = body, .on_data = receive, .context = out};
    int status = 503; /* until the loop has begun */
    while (status == 503 && dsv4_http_ask(&request, &status, &(dsv4_error){0}) == DSV4_OK)
        continue;
}

static void *run_client(void *context)
{
    client *c = context;
    ask(c, QUESTION "}", &c->whole);
    ask(c, QUESTION ", \"stream\": true}", &c->stream);
    atomic_store(&job.stops, true);
    return NULL;
}

static void a_server(void **state)
{
    (void)state;
    dsv4_error err;
    open_job(true, 0);
    dsv4_frontend_options options = {{.body_bytes = 1 << 20, .connections = 8, .timeout = 60},
                                     {&(dsv4_buffer){0}, .host = "127.0.0.1"},
                                     {&job.api, &(dsv4_texts){0}},
                                     .most_sequences = 8};
    assert_ok(dsv4_address_resolve("127.0.0.1", 0, &options.http.address, &err));
    dsv4_frontend *frontend;
    assert_ok(dsv4_frontend_start(&options, &frontend, &err));
    client c = {0};
    snprintf(c.url, sizeof c.url, "http://127.0.0.1:%u/v1/chat/completions",
             dsv4_frontend_port(frontend));
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, run_client, &c), 0);
    assert_ok(dsv4_serve_loop(&(dsv4_replicas){&job.engine, 1}, dsv4_frontend_queue(frontend),
                              &(dsv4_state_folder){0}, "serving", &err));
    pthread_join(thread, NULL);
    dsv4_frontend_stop(frontend, "the test is over");

    assert_true(c.whole.data && occurrences(c.whole.data, "\"content\": \"" REPLY "\"") == 1);
    assert_true(c.stream.data && occurrences(c.stream.data, "\"content\"") == job.replies->count);
    assert_true(dsv4_engine_count(&job.engine).cached > 0);
    dsv4_buffer_free(&c.whole);
    dsv4_buffer_free(&c.stream);
    close_job();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_batch_that_is_stopped_after_every_few_steps),
        cmocka_unit_test(a_server),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
