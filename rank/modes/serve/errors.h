/* Answers of JSON, and of errors. */
#ifndef DSV4_RANK_MODES_SERVE_ERRORS_H
#define DSV4_RANK_MODES_SERVE_ERRORS_H

#include "io/http/server.h"
#include "rank/api/translator.h"
#include "rank/modes/serve/metrics.h"

/* Both end the call. The first takes over `body`, and answers 500 if that is NULL. In the second
 * `code` may be NULL, and so may `api`, for OpenAI's form. */
void dsv4_answer_json(dsv4_http_call *call, int status, json_t *body);
void dsv4_answer_error(dsv4_http_call *call, const dsv4_api *api, dsv4_metrics *metrics, int status,
                       const char *code, const dsv4_error *error);

/* Only counts and logs it. */
void dsv4_note_error(const dsv4_http_call *call, dsv4_metrics *metrics, int status,
                     const char *code, const dsv4_error *error);

#endif
