/* Runs mpirun or srun and stays with it, because left alone they kill the ranks at Ctrl-C and wait
 * for ever for a node that is cut off. */
#ifndef DSV4_LAUNCHER_RUN_SUPERVISE_H
#define DSV4_LAUNCHER_RUN_SUPERVISE_H

#include "launcher/words.h"

/* From now on a USR1 stays pending instead of killing this process. */
void dsv4_hold_stop_signal(void);

/* What has happened, however the job then ended. */
typedef struct {
    bool signalled;
    bool lost_results; /* they could not be written to stdout */
} dsv4_job_events;

/* Runs `command` to its end, and leaves these signals blocked.
 * INT, TERM, HUP and USR1 reach the ranks as USR1; a second INT or TERM kills them, as does the
 * first signal before they have printed anything. A failed write of their results stops them too,
 * and is a failure. Returns the job's status, with an empty message if the ranks have said all
 * there is to say. `events` is added to. */
dsv4_status dsv4_supervise(const dsv4_words *command, dsv4_job_events *events, dsv4_error *err);

#endif
