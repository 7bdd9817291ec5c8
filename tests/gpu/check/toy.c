/* The built-in model's sums, through generate, batch and serve on two ranks. */
#include <signal.h>

#include "tests/gpu/check/check.h"

#define QUESTION "What is %d + %d?"
#define GREEDY CUDA "--temp 0 "

typedef struct {
    int a, b;
} sum;

static sum sum_number(size_t i)
{
    return (sum){10 + (int)((37 + 29 * i) % 90), 10 + (int)((28 + 53 * i) % 90)};
}

static bool answers(const char *text, sum s)
{
    char wanted[32];
    snprintf(wanted, sizeof wanted, "%d + %d = %d.", s.a, s.b, s.a + s.b);
    return text && strstr(text, wanted);
}

static job *start_reply(checker *c, const char *drafter)
{
    const sum s = sum_number(0);
    return job_start(&c->pool, RANKS(2) "generate" GREEDY "-p '" QUESTION "' --spec-type %s --json",
                     s.a, s.b, drafter);
}

static void judge_replies(checker *c, job *plain_job, job *drafted_job)
{
    json_t *plain = result_of(c, plain_job, "generate");
    json_t *drafted = result_of(c, drafted_job, "generate with drafts");
    if (plain)
        expect(c, answers(text_at(plain, "text"), sum_number(0)), "generate", "%s",
               text_at(plain, "text"));
    if (plain && drafted) {
        const bool same =
            json_equal(json_object_get(plain, "tokens"), json_object_get(drafted, "tokens"));
        const double accepted = number_at(drafted, "accepted"),
                     made = number_at(drafted, "drafted");
        expect(c, same && 2 * accepted > made, "generate with drafts",
               "%s tokens, and %.0f of %.0f drafts accepted", same ? "the same" : "other", accepted,
               made);
    }
    json_decref(plain);
    json_decref(drafted);
}

static job *start_batch(checker *c, size_t count)
{
    dsv4_buffer text = {0};
    for (size_t i = 0; i < count; i++)
        dsv4_buffer_print(&text,
                          "{\"messages\": [{\"role\": \"user\", \"content\": \"" QUESTION "\"}]}\n",
                          sum_number(i).a, sum_number(i).b);
    write_input(c, "sums.jsonl", &text);
    return job_start(&c->pool, RANKS(2) "batch" GREEDY "-n 100 -i sums.jsonl -o answers.jsonl");
}

static void judge_batch(checker *c, job *j, size_t count)
{
    if (!succeeds(c, j, "batch"))
        return;
    char *rest = job_run(&c->pool, "cat answers.jsonl")->out.data;
    size_t right = 0;
    for (size_t i = 0; i < count; i++)
        right += answers(strsep(&rest, "\n"), sum_number(i));
    expect(c, right == count, "batch", "%zu of %zu sums are right", right, count);
}

static void check_server(checker *c, size_t count)
{
    job *server = job_start(&c->pool, RANKS(2) "serve" GREEDY "-n 100 --port 0");
    const char *digits = job_wait_for_text(&c->pool, server, "listening on http://127.0.0.1:");
    if (!digits) {
        if (succeeds(c, server, "serve"))
            expect(c, false, "serve", "it never listened");
        return;
    }
    const long port = strtol(digits, NULL, 10);
    size_t right = 0;
    for (size_t i = 0; i < count; i++) {
        const sum s = sum_number(i);
        job *client = job_run(
            &c->pool, "sh -c 'echo \"" QUESTION "\" | dsv4 chat --url http://127.0.0.1:%ld'", s.a,
            s.b, port);
        right += succeeds(c, client, "a request to serve") && answers(client->out.data, s);
    }
    expect(c, right == count, "serve", "%zu of %zu sums are right", right, count);
    if (server->pid > 0)
        kill(server->pid, SIGUSR1);
    expect_success(c, server, "stopping serve");
}

void check_toy(checker *c)
{
    const size_t in_batch = c->flags.emulator ? 3 : 64, served = c->flags.emulator ? 1 : 4;
    job *batch = start_batch(c, in_batch);
    job *plain = start_reply(c, "none"), *drafted = start_reply(c, "draft-dspark");
    check_server(c, served);
    judge_replies(c, plain, drafted);
    judge_batch(c, batch, in_batch);
    summarise(c, "%zu sums are right through generate, batch and serve", 2 + in_batch + served);
}
