/* The digest of a fixed text's logits, from the whole job and from one rank by itself. */
#ifndef DSV4_RANK_MODES_CHECK_LOGITS_H
#define DSV4_RANK_MODES_CHECK_LOGITS_H

#include "rank/engine/executor/executor.h"

/* Past a window, and past the first heavily compressed entry. */
enum { DSV4_CHECKED_TOKENS = 136 };

/* What the executor must be started with. */
dsv4_limits dsv4_check_limits(const dsv4_executor *executor);

/* Not collective, and between laying out and loading, while the rank's memory is free. A model that
 * is too large for it is loaded and run in parts, one after another. */
dsv4_status dsv4_digest_alone(const dsv4_executor *executor, const dsv4_model_sizes *sizes,
                              dsv4_digest *out, dsv4_error *err);

/* Collective, after the start. Only rank 0 gets `out`, or after a signal DSV4_STOPPED. */
dsv4_status dsv4_digest_together(dsv4_executor *executor, const dsv4_digest *expected,
                                 dsv4_digest *out, dsv4_error *err);

#endif
