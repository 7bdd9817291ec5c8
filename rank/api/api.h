/* The APIs that dsv4 speaks, and how a mode uses one. */
#ifndef DSV4_RANK_API_API_H
#define DSV4_RANK_API_API_H

#include "rank/api/translator.h"

/* With or without /v1. NULL if there is none. */
const dsv4_api *dsv4_api_of_route(const char *path, size_t size);

/* Replaces *body, which the caller releases, by a chat completion's if the API is translated to
 * that. Here and below the caller frees `out`, which has its config, whether or not this succeeds.
 */
dsv4_status dsv4_api_translate(const dsv4_api *api, json_t **body, dsv4_request *out,
                               dsv4_error *err);

/* Reads a body that has been through that, and admits it; see dsv4_request_admit. */
dsv4_status dsv4_api_read(const dsv4_api *api, const dsv4_api_config *config, json_t *body,
                          size_t earlier, dsv4_request *out, dsv4_error *err);

/* Both add to the piece until it has some hundred kilobytes, since as JSON log-probabilities can be
 * far larger than in memory. The first counts the outputs that it has used in *taken. The second
 * needs a finished request. */
dsv4_status dsv4_response_stream(dsv4_response *response, const dsv4_output *outputs, size_t count,
                                 size_t *taken, dsv4_error *err);
dsv4_status dsv4_response_write(dsv4_response *response, dsv4_error *err);
void dsv4_response_free(dsv4_response *response);

/* The whole answer as a tree. The caller releases *out, which is NULL on failure. */
dsv4_status dsv4_response_body(const dsv4_api *api, const dsv4_request *request, const char *id,
                               json_t **out, dsv4_error *err);

#endif
