/* From the bytes of an HTTP body to a request, within a server's limits. */
#ifndef DSV4_RANK_MODES_SERVE_BODY_H
#define DSV4_RANK_MODES_SERVE_BODY_H

#include "rank/api/api.h"

typedef struct {
    const dsv4_api_config *api;
    const dsv4_texts *ignored_fields;
} dsv4_serve_config;

/* As dsv4_api_read. */
dsv4_status dsv4_read_body(const dsv4_serve_config *config, const dsv4_api *api, const char *body,
                           size_t size, dsv4_request *out, dsv4_error *err);

#endif
