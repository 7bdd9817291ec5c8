/* Draws the choices of completions on an executor: joins the scheduler to the pipeline and to the
 * source of drafts. For rank 0, while the others follow the pipeline. A failure ends the job. */
#ifndef DSV4_RANK_API_DRIVER_H
#define DSV4_RANK_API_DRIVER_H

#include "rank/api/completion.h"
#include "rank/engine/executor/speculation.h"

/* Set all but the scheduler. It must then stay where it is. */
typedef struct {
    dsv4_executor *executor;
    dsv4_speculation *speculation;
    void *context;
    void (*finished)(void *context, dsv4_choice *choice);
    void (*drew)(void *context, dsv4_drawing *drawing); /* a token; it may be NULL */
    bool keeps_turns;
    dsv4_scheduler *scheduler;
} dsv4_driver;

/* For a started executor, whose arena it takes from. */
dsv4_status dsv4_driver_open(dsv4_driver *driver, dsv4_error *err);

/* A choice that has nothing left to do is finished at once. */
dsv4_status dsv4_driver_add(dsv4_driver *driver, dsv4_drawing *drawing, dsv4_error *err);

/* Submits a step if one can be made, or else settles one if there is one. */
dsv4_status dsv4_driver_advance(dsv4_driver *driver, dsv4_error *err);

/* Settles all the steps in flight. */
dsv4_status dsv4_driver_drain(dsv4_driver *driver, dsv4_error *err);

#endif
