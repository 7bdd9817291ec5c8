/* A started executor at work. Rank 0 leads, with an engine for each replica, whose steps run on the
 * ranks. The others follow their pipeline, and whenever it closes take a control command. */
#ifndef DSV4_RANK_ENGINE_EXECUTOR_CONTROL_H
#define DSV4_RANK_ENGINE_EXECUTOR_CONTROL_H

#include "rank/engine/executor/executor.h"
#include "rank/engine/replicas.h"

/* On rank 0. The engines last as long as the executor. */
dsv4_status dsv4_executor_open_engines(dsv4_executor *executor, bool keeps_turns,
                                       dsv4_replicas *out, dsv4_error *err);

/* After DSV4_OK or DSV4_STOPPED it must leave no step in flight. */
typedef dsv4_status dsv4_lead(void *context, dsv4_error *err);

/* Collective. Rank 0 calls `lead`, and returns what that does. The others follow until then. With
 * replicas rank 0 follows too, and `lead` runs on another thread. */
dsv4_status dsv4_executor_run(dsv4_executor *executor, dsv4_lead *lead, void *context,
                              dsv4_error *err);

/* Fingerprints the model. The arithmetic id is the caller's to set once the executor has started.
 */
dsv4_status dsv4_state_origin_of(const dsv4_executor *executor, dsv4_state_origin *out,
                                 dsv4_error *err);

#endif
