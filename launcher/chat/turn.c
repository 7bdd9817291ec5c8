#include "launcher/chat/turn.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/log.h"
#include "base/output.h"
#include "base/util.h"
#include "io/http/client.h"
#include "io/json_build.h"
#include "launcher/words.h"

typedef struct {
    dsv4_buffer received; /* of a stream, only the line that is not whole yet */
    bool streams;

    dsv4_buffer reasoning, content;
    bool on_terminal, dims, in_reasoning;
    bool finished, cut_short;
    dsv4_error fault;
    int write_fault; /* an errno */
} listener;

static void flush(listener *l)
{
    if ((fflush(stdout) != 0 || ferror(stdout)) && !l->write_fault)
        l->write_fault = errno;
}

static void set_dimming(bool dim)
{
    FILE *terminal = dsv4_unfiltered_output();
    fputs(dim ? "\033[2m" : "\033[0m", terminal);
    fflush(terminal);
}

static void set_reasoning(listener *l, bool in_reasoning)
{
    if (in_reasoning == l->in_reasoning)
        return;
    l->in_reasoning = in_reasoning;
    if (l->dims) {
        set_dimming(in_reasoning);
        fputs(in_reasoning ? "" : "\n\n", stdout);
    } else {
        fputs(in_reasoning ? "<think>" : "</think>\n", stdout);
    }
}

static void take_text(listener *l, const json_t *text, bool is_reasoning)
{
    if (json_string_length(text) == 0)
        return;
    set_reasoning(l, is_reasoning);
    fwrite(json_string_value(text), 1, json_string_length(text), stdout);
    dsv4_buffer_append(is_reasoning ? &l->reasoning : &l->content, json_string_value(text),
                       json_string_length(text));
}

static const char *error_in(const json_t *object)
{
    return json_string_value(json_object_get(json_object_get(object, "error"), "message"));
}

static void take_event(listener *l, const char *text, size_t size)
{
    json_t *chunk = json_loadb(text, size, JSON_ALLOW_NUL, NULL);
    const json_t *choice = json_array_get(json_object_get(chunk, "choices"), 0);
    const json_t *delta = json_object_get(choice, "delta");
    const char *reason = json_string_value(json_object_get(choice, "finish_reason"));
    take_text(l, json_object_get(delta, "reasoning_content"), true);
    take_text(l, json_object_get(delta, "content"), false);
    l->finished |= reason != NULL;
    l->cut_short |= reason && strcmp(reason, "length") == 0;
    if (error_in(chunk))
        dsv4_error_set(&l->fault, "%s", error_in(chunk));
    json_decref(chunk);
}

static void on_data(void *context, int status, const char *bytes, size_t size)
{
    static const char DATA[] = "data:";
    listener *l = context;
    dsv4_buffer *received = &l->received;
    dsv4_buffer_append(received, bytes, size);
    if (!l->streams || status != 200 || received->failed)
        return;
    const char *line = received->data, *last = line + received->size;
    for (const char *end; (end = memchr(line, '\n', (size_t)(last - line))); line = end + 1)
        if (dsv4_starts_with(line, DATA))
            take_event(l, line + strlen(DATA), (size_t)(end - line) - strlen(DATA));
    received->size = (size_t)(last - line);
    memmove(received->data, line, received->size + 1);
    flush(l);
    if (l->write_fault)
        raise(SIGINT); /* cancels the request */
}

static dsv4_status explain(int status, const dsv4_buffer *body, dsv4_error *err)
{
    json_t *json = body->data ? json_loadb(body->data, body->size, 0, NULL) : NULL;
    dsv4_error_set(err, "the server answers %d: %s%s", status,
                   error_in(json) ? error_in(json) : "with no error object",
                   status == 401 ? "; give --api-key-file, or set DSV4_API_KEY" : "");
    json_decref(json);
    return status >= 400 && status < 500 ? DSV4_BAD_INPUT : DSV4_FAILED;
}

/* How much of a URL is left without the routes that people paste along with it. */
static size_t base_length(const char *url)
{
    static const char *const ENDINGS[] = {"/completions", "/chat", "/v1"};
    size_t length = strlen(url);
    while (length > 0 && url[length - 1] == '/')
        length--;
    for (size_t i = 0; i < DSV4_COUNT(ENDINGS); i++) {
        const size_t size = strlen(ENDINGS[i]);
        if (length > size && url[length - size - 1] != '/' && /* else it is the host's name */
            dsv4_starts_with(url + length - size, ENDINGS[i]))
            length -= size;
    }
    return length;
}

static dsv4_status ask(const dsv4_chat_endpoint *endpoint, const char *route, const char *body,
                       listener *l, dsv4_error *err)
{
    char url[2048];
    snprintf(url, sizeof url, "%s%.*s/v1/%s", strstr(endpoint->url, "://") ? "" : "http://",
             (int)base_length(endpoint->url), endpoint->url, route);
    const dsv4_http_request request = {url, endpoint->key, endpoint->authorities, body, on_data, l};
    int status;
    DSV4_TRY(dsv4_http_ask(&request, &status, err));
    if (l->received.failed || l->reasoning.failed || l->content.failed)
        return DSV4_NO_MEMORY(err);
    return status == 200 ? DSV4_OK : explain(status, &l->received, err);
}

dsv4_status dsv4_chat_find_model(const dsv4_chat_endpoint *endpoint, json_t **out, dsv4_error *err)
{
    listener l = {0};
    const dsv4_status status = ask(endpoint, "models", NULL, &l, err);
    json_t *list = l.received.data ? json_loadb(l.received.data, l.received.size, 0, NULL) : NULL;
    *out = json_incref(json_object_get(json_array_get(json_object_get(list, "data"), 0), "id"));
    json_decref(list);
    dsv4_buffer_free(&l.received);
    DSV4_TRY(status);
    return *out ? DSV4_OK : DSV4_FAIL(err, "%s lists no model", endpoint->url);
}

static dsv4_status make_message(const listener *l, json_t **out, dsv4_error *err)
{
    if (l->fault.message[0] || !l->finished)
        return DSV4_FAIL(err, "%s", l->fault.message[0] ? l->fault.message : "the reply broke off");
    if (l->cut_short)
        dsv4_log("note: the reply has reached its limit of tokens");
    *out = json_pack("{ss, so, so}", "role", "assistant", "content",
                     dsv4_json_of_text(l->content.data, l->content.size), "reasoning_content",
                     dsv4_json_of_text(l->reasoning.data, l->reasoning.size));
    return *out ? DSV4_OK : DSV4_NO_MEMORY(err);
}

dsv4_status dsv4_chat_turn(const dsv4_chat_endpoint *endpoint, const json_t *body, json_t **message,
                           dsv4_error *err)
{
    *message = NULL;
    const char *terminal = getenv("TERM"), *plain = getenv("NO_COLOR");
    listener l = {.streams = true, .on_terminal = isatty(STDOUT_FILENO)};
    l.dims = l.on_terminal && !(plain && *plain) && !(terminal && strcmp(terminal, "dumb") == 0);
    char *text = json_dumps(body, 0);
    dsv4_status status =
        text ? ask(endpoint, "chat/completions", text, &l, err) : DSV4_NO_MEMORY(err);
    free(text);
    set_reasoning(&l, false);
    if (l.content.size > 0)
        fputs(l.on_terminal ? "\n\n" : "\n", stdout);
    flush(&l);
    if (l.write_fault)
        status = dsv4_output_failure(l.write_fault, err);
    if (status == DSV4_OK)
        status = make_message(&l, message, err);
    dsv4_buffer_free(&l.received);
    dsv4_buffer_free(&l.reasoning);
    dsv4_buffer_free(&l.content);
    return status;
}
