/* Shell commands that run side by side in the current folder, under one deadline. */
#ifndef DSV4_TESTS_GPU_CHECK_JOBS_H
#define DSV4_TESTS_GPU_CHECK_JOBS_H

#include <stdio.h>
#include <sys/types.h>

#include "base/buffer.h"

typedef struct job {
    struct job *older;
    size_t number;
    char *command;
    pid_t pid; /* 0 unless it runs */
    double started;
    int status;     /* as a shell reports it */
    bool cut_short; /* by the deadline or a signal, perhaps before it began */
    dsv4_buffer out, err;
} job;

/* Zero-initialise it, then set the first three. */
typedef struct {
    size_t most_at_once;
    double deadline; /* by dsv4_now */
    FILE *log;       /* gets each job's command and output when it ends; may be NULL */
    job *newest;
} job_pool;

/* From now on INT, TERM and HUP end all jobs, as the deadline does. */
void jobs_catch_signals(void);
bool jobs_were_interrupted(void);

/* Waits until there is room. A command is one program, after any NAME=VALUE. Its format takes no
 * text from outside, which goes by way of the environment. The job lasts until jobs_free. */
job *job_start(job_pool *pool, const char *format, ...) DSV4_PRINTF(2);

/* For light work: it needs no room, and has ended on return. */
job *job_run(job_pool *pool, const char *format, ...) DSV4_PRINTF(2);

/* Afterwards out.data and err.data are strings. */
void job_wait(job_pool *pool, job *j);

/* Waits for `text` on stderr, and returns what follows it there, or NULL if the job ends first. */
const char *job_wait_for_text(job_pool *pool, job *j, const char *text);

/* Ends those that still run. */
void jobs_free(job_pool *pool);

#endif
