/* When a job is to stop by itself. Times are seconds since 1970. */
#ifndef DSV4_RANK_MODES_BATCH_DEADLINE_H
#define DSV4_RANK_MODES_BATCH_DEADLINE_H

#include "base/error.h"

/* `flag` is the text of --deadline, and `slurm_end` that of SLURM_JOB_END_TIME; either may be NULL.
 * *out is infinite if there is no deadline. */
dsv4_status dsv4_deadline_settle(const char *flag, const char *slurm_end, double now, double *out,
                                 dsv4_error *err);

#endif
