/* The conversations of a server's latest responses, for later requests to go on from. It is in
 * memory, and any thread may use it. */
#ifndef DSV4_RANK_API_RESPONSES_STORE_H
#define DSV4_RANK_API_RESPONSES_STORE_H

#include <jansson.h>
#include <pthread.h>
#include <stdint.h>
#include <sys/queue.h>

#include "base/error.h"

typedef struct dsv4_response_store {
    pthread_mutex_t lock;
    SLIST_HEAD(, dsv4_response_owner) owners; /* one for each caller, and so for each key */
    void *index;                              /* a tree of <search.h> */
    size_t bytes, most_bytes;
} dsv4_response_store;

/* `store` must stay where it is. */
void dsv4_response_store_init(dsv4_response_store *store, size_t most_bytes);
void dsv4_response_store_free(dsv4_response_store *store); /* a zeroed one is allowed */

/* Keeps two arrays of items, unless memory runs out or they alone are too large. To make room, the
 * caller that holds most loses its least recently used. */
void dsv4_response_store_put(dsv4_response_store *store, uint64_t caller, const char *id,
                             const json_t *input, const json_t *output);

typedef enum { DSV4_STORED_INPUT, DSV4_STORED_OUTPUT } dsv4_stored_part;

/* The caller releases *out, which is NULL if this caller has no such response. */
dsv4_status dsv4_response_store_get(dsv4_response_store *store, uint64_t caller, const char *id,
                                    dsv4_stored_part part, json_t **out, dsv4_error *err);

#endif
