/* The body of OpenAI's answer. It follows from the request and its tokens alone. */
#ifndef DSV4_RANK_REQUEST_RESPONSE_H
#define DSV4_RANK_REQUEST_RESPONSE_H

#include "rank/request/completion.h"

/* For a completion whose choices are finished. Its ids are made from `id`. The caller releases
 * *out, which is NULL on failure. */
dsv4_status dsv4_response_body(const dsv4_completion *completion, const char *id, json_t **out,
                               dsv4_error *err);

/* A string of the message, in which bytes that are not UTF-8 have become '?'; NULL without memory.
 */
json_t *dsv4_json_of_error(const dsv4_error *error);

#endif
