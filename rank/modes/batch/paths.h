/* The names of a batch's files, and of those that it keeps beside them. */
#ifndef DSV4_RANK_MODES_BATCH_PATHS_H
#define DSV4_RANK_MODES_BATCH_PATHS_H

#include "base/error.h"

/* Refuses names under which one file would overwrite another. `h5` may be NULL; since it is opened
 * only after the model has loaded, its folder is checked too. */
dsv4_status dsv4_check_batch_paths(const char *input, const char *output, const char *h5,
                                   dsv4_error *err);

#endif
