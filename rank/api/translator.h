/* An API is a translator: from a body to a request, and from its events or its finished choices to
 * the bytes of a response. */
#ifndef DSV4_RANK_API_TRANSLATOR_H
#define DSV4_RANK_API_TRANSLATOR_H

#include <time.h>

#include "rank/api/events.h"

typedef struct dsv4_response dsv4_response;

typedef struct {
    const char *route; /* without /v1 */
    /* Fills in what a translator reads of the request, which has its config, and the flags, which
     * borrow from the body. A refusal is the request's fault. */
    dsv4_status (*read)(json_t *body, dsv4_request *request, dsv4_sampling_flags *flags,
                        dsv4_error *err);
    /* These append to response->piece, where a lack of memory shows. The second writes the next
     * small part of a whole answer, and in the end sets `is_finished`. */
    void (*write_event)(dsv4_response *response, const dsv4_event *event);
    dsv4_status (*write_whole)(dsv4_response *response, dsv4_error *err);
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

    /* Where a whole answer is: in a choice, in an array of log-probabilities, and at a token. */
    struct {
        size_t choice, array, token, characters, reasoning_tokens;
        bool is_in_choice, has_item;
        dsv4_parsed_reply reply;
    } at;
};

#endif
