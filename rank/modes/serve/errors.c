#include "rank/modes/serve/errors.h"

#include <string.h>

#include "base/log.h"
#include "io/text/python_json.h"
#include "rank/api/openai/answer.h"

void dsv4_answer_json(dsv4_http_call *call, int status, json_t *body)
{
    static const char NO_MEMORY[] = "{\"error\": {\"message\": \"out of memory\", \"type\": "
                                    "\"server_error\", \"param\": null, \"code\": null}}\n";
    dsv4_buffer text = {0};
    if (body)
        dsv4_json_print_line(body, &text);
    if (body && !text.failed)
        dsv4_http_answer(call, status, "application/json", text.data, text.size);
    else
        dsv4_http_answer(call, 500, "application/json", NO_MEMORY, sizeof NO_MEMORY - 1);
    json_decref(body);
    dsv4_buffer_free(&text);
}

void dsv4_note_error(const dsv4_http_call *call, dsv4_metrics *metrics, int status,
                     const char *code, const dsv4_error *error)
{
    metrics->requests[status]++;
    if (code && strcmp(code, "loading") == 0)
        return;
    const char *message = error->message;
    const size_t size = strlen(message), own = size - dsv4_min(size, error->quoted_bytes);
    const size_t shown = dsv4_min(strcspn(message, "\n"), dsv4_min(own, 300));
    dsv4_log("%s %.80s got %d%s%s: %.*s", dsv4_http_method(call), dsv4_http_path(call), status,
             code ? ", " : "", code ? code : "", (int)shown, message);
}

void dsv4_answer_error(dsv4_http_call *call, const dsv4_api *api, dsv4_metrics *metrics, int status,
                       const char *code, const dsv4_error *error)
{
    dsv4_note_error(call, metrics, status, code, error);
    if (status == 429 || status == 503)
        dsv4_http_set_header(call, "Retry-After", "1");
    if (status == 401)
        dsv4_http_set_header(call, "WWW-Authenticate", "Bearer");
    dsv4_answer_json(call, status,
                     (api ? api->describe_error : dsv4_openai_describe_error)(status, code, error));
}
