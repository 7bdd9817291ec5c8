/* An API is a translator: from a body to a request, and from its events or its finished choices to
 * the bytes of a response. */
#ifndef DSV4_RANK_API_TRANSLATOR_H
#define DSV4_RANK_API_TRANSLATOR_H

#include <time.h>

#include "rank/api/items.h"

typedef struct dsv4_response dsv4_response;

/* What a translation may draw on besides the body. */
typedef struct {
    const dsv4_dialect *dialect;
    struct dsv4_response_store *store; /* or NULL */
    uint64_t caller;                   /* tells the keys of a server apart */
} dsv4_translation;

typedef struct {
    const char *route; /* without /v1 */
    /* Optional. Gives the body of the chat completion that asks for the same, for `read`, and any
     * notes for the answer. The caller releases both whether or not this succeeds. */
    dsv4_status (*translate)(json_t *body, dsv4_translation context, json_t **chat, json_t **notes,
                             dsv4_error *err);
    /* Fills in what a translator reads of the request, which has its config, and the flags, which
     * borrow from the body. A refusal is the request's fault. */
    dsv4_status (*read)(json_t *body, dsv4_request *request, dsv4_sampling_flags *flags,
                        dsv4_error *err);
    bool is_query; /* the request gets no choices, and does not run */

    /* These append to response->piece, where a lack of memory shows. The last writes the next
     * small part of a whole answer, and in the end sets `is_finished`. */
    void (*write_event)(dsv4_response *response, const dsv4_event *event);
    void (*write_ping)(dsv4_response *response);
    dsv4_status (*write_whole)(dsv4_response *response, dsv4_error *err);

    /* The body of an error, or NULL without memory; and the same as the last event of a stream.
     * `code` may be NULL. */
    json_t *(*describe_error)(int status, const char *code, const dsv4_error *error);
    void (*write_error)(int status, const char *code, const dsv4_error *error, dsv4_buffer *out);
} dsv4_api;

/* Set the first four, which are borrowed, and zero the rest. One thread at a time uses it. */
struct dsv4_response {
    const dsv4_api *api;
    const dsv4_request *request;
    const char *id;
    time_t created;

    dsv4_buffer piece; /* the caller empties it */
    bool is_finished;
    dsv4_event_stream events;
    size_t *characters; /* by choice, for a stream that gives offsets */

    /* Of an answer that is a list of items. */
    dsv4_item_stream item_stream;
    json_t *items; /* that are finished; NULL before the answer's start */
    size_t sent;   /* events */

    /* Where a whole answer is: in a choice, in an array of log-probabilities, and at a token. */
    struct {
        size_t choice, array, token, characters, reasoning_tokens, rated;
        bool is_in_choice, has_item;
        dsv4_parsed_reply reply;
    } at;
};

#endif
