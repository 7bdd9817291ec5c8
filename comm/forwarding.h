/* Where a rank's stdout ends up. Its own descriptor does not tell: Open MPI gives it a pty, and
 * MPICH and srun a pipe, whatever the user has given them. Nothing here needs MPI. */
#ifndef DSV4_COMM_FORWARDING_H
#define DSV4_COMM_FORWARDING_H

#include <poll.h>

#include "base/output.h"

/* If it is set and not 0, a rank passes on every byte. `dsv4 run` sets it, and filters itself. */
#define DSV4_RAW_VARIABLE "DSV4_RAW_OUTPUT"

/* Calls dsv4_output_open for the true destination. Returns false if that is out of sight, and has
 * been taken for a terminal. */
bool dsv4_open_forwarded_output(void);

/* Call it between a fatal message and an exit that has the other ranks killed: Slurm then discards
 * whatever output it has not yet read. Safe in a signal handler, unlike nanosleep. */
static inline void dsv4_await_log_forwarding(void)
{
    enum { MILLISECONDS = 500 }; /* enough on a node with 3 busy processes per core */
    poll(NULL, 0, MILLISECONDS);
}

#endif
