/* Threads that parse, tokenize and write JSON for the HTTP thread, which so never waits for one
 * request. There are as many as have been needed at once, up to a limit. */
#ifndef DSV4_RANK_MODES_SERVE_WORKERS_H
#define DSV4_RANK_MODES_SERVE_WORKERS_H

#include <event2/event.h>
#include <stdbool.h>

#include "base/error.h"

typedef struct dsv4_workers dsv4_workers;

typedef struct dsv4_worker_task {
    void (*run)(void *context);  /* on a worker */
    void (*done)(void *context); /* then in the event loop */
    void *context;
    size_t weight; /* not 0 if it takes much memory. Those run one at a time, light ones first */
    size_t turn;
    struct dsv4_worker_task *next;
} dsv4_worker_task;

/* The caller frees *out, after a failure too, before it frees `base`. */
dsv4_status dsv4_workers_start(struct event_base *base, dsv4_workers **out, dsv4_error *err);

/* Borrows the task until `done`. */
void dsv4_workers_submit(dsv4_workers *workers, dsv4_worker_task *task);

/* Waits for the tasks that run, drops the others, and calls no `done`. NULL is allowed. */
void dsv4_workers_free(dsv4_workers *workers);

#endif
