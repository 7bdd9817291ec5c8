/* The completions that are under way, each from its HTTP call to its last byte. For the front. */
#ifndef DSV4_RANK_MODES_SERVE_CALLS_H
#define DSV4_RANK_MODES_SERVE_CALLS_H

#include <sys/queue.h>

#include "rank/modes/serve/errors.h"
#include "rank/modes/serve/workers.h"

/* Set all up to `open`, and zero the rest. */
typedef struct {
    struct event_base *base;
    dsv4_workers *workers;
    dsv4_queue *desk;
    dsv4_metrics *metrics;
    dsv4_serve_config rules;
    size_t most_places;  /* for sequences that run and wait */
    double ping_seconds; /* 0 for no keep-alives */

    LIST_HEAD(, dsv4_open_answer) open;
    size_t places, unread_bytes;
} dsv4_answers;

/* Takes over the call: it ends with an error at once, or as the news of its ticket comes. */
void dsv4_answers_begin(dsv4_answers *answers, dsv4_http_call *call, bool is_chat,
                        uint64_t cache_scope);

void dsv4_answers_hear(const dsv4_news *news);

/* Gives every client an error. The tickets stay, since the loop may still have them. */
void dsv4_answers_fail(dsv4_answers *answers, const char *message);

/* Once the loop, the workers and the calls are through. */
void dsv4_answers_free(dsv4_answers *answers);

#endif
