/* Follows a job's stderr, the one thing that reaches the launcher from every rank, and passes it
 * on. Open MPI's notices that a rank's status was not 0 are held back, since they bury the
 * rank's own message. Its --quiet is no help: version 4 then also hides why it could not launch,
 * and version 5 has none. */
#ifndef DSV4_LAUNCHER_RUN_JOB_LOG_H
#define DSV4_LAUNCHER_RUN_JOB_LOG_H

#include "base/buffer.h"

/* Set `out`, and zero the rest. */
typedef struct {
    dsv4_buffer *out; /* gets what is passed on */
    bool ranks_spoke; /* so they got as far as running */
    bool explained;   /* a rank has printed an error */
    bool rank_lost;   /* the job cannot go on, though its starter may wait for ever */
    dsv4_error death; /* the first rank that died, or empty */

    char line[2048]; /* the unfinished one; a longer one counts as several */
    size_t length, shown;
    char rule[128]; /* a line of dashes, until the next shows what it begins */
    bool in_notice;
    dsv4_buffer notices;
} dsv4_job_log;

void dsv4_job_log_read(dsv4_job_log *log, const char *bytes, size_t size);

/* After the last bytes. Passes on what is left, with the notices if they are wanted, and releases
 * the log's memory. */
void dsv4_job_log_close(dsv4_job_log *log, bool show_notices);

#endif
