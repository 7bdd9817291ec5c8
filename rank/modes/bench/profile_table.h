/* Shows people where a rank's time went. */
#ifndef DSV4_RANK_MODES_BENCH_PROFILE_TABLE_H
#define DSV4_RANK_MODES_BENCH_PROFILE_TABLE_H

#include "kernels/profile.h"

/* Sorts the profile, longest first, and logs it per repetition. `seconds` is the wall time of all
 * the repetitions; what the operations leave of it is shown as a row of its own. */
void dsv4_log_profile(dsv4_profile *profile, double seconds, size_t repetitions);

#endif
