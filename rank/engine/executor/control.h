/* A started executor at work. Rank 0 leads, with an engine whose steps run on the ranks. The others
 * follow the pipeline, and whenever it closes take a control command from rank 0. */
#ifndef DSV4_RANK_ENGINE_EXECUTOR_CONTROL_H
#define DSV4_RANK_ENGINE_EXECUTOR_CONTROL_H

#include "rank/engine/executor/executor.h"

/* On rank 0. `out` must stay where it is, and lasts as long as the executor. */
dsv4_status dsv4_executor_open_engine(dsv4_executor *executor, bool keeps_turns, dsv4_engine *out,
                                      dsv4_error *err);

/* On rank 0, once its work has come to `status`, which this passes on. After DSV4_OK or
 * DSV4_STOPPED no step may be in flight, and the others return from dsv4_executor_follow. */
dsv4_status dsv4_executor_release(dsv4_executor *executor, dsv4_status status, dsv4_error *err);

dsv4_status dsv4_executor_follow(dsv4_executor *executor, dsv4_error *err);

/* Fingerprints the model. The arithmetic id is the caller's to set once the executor has started.
 */
dsv4_status dsv4_state_origin_of(const dsv4_executor *executor, dsv4_state_origin *out,
                                 dsv4_error *err);

#endif
