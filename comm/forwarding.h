/* Where a rank's stdout ends up. Its own descriptor does not tell: Open MPI gives it a pty, and
 * MPICH and srun a pipe, whatever the user has given them. Nothing here needs MPI. */
#ifndef DSV4_COMM_FORWARDING_H
#define DSV4_COMM_FORWARDING_H

#include "base/output.h"

/* If it is set and not 0, a rank passes on every byte. `dsv4 run` sets it, and filters itself. */
#define DSV4_RAW_VARIABLE "DSV4_RAW_OUTPUT"

/* Calls dsv4_output_open for the true destination. Returns false if that is out of sight, and has
 * been taken for a terminal. */
bool dsv4_open_forwarded_output(void);

#endif
