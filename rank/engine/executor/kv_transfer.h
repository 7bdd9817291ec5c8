/* Moves a slot's KV cache between the stages and a file, which only rank 0 touches. */
#ifndef DSV4_RANK_ENGINE_EXECUTOR_KV_TRANSFER_H
#define DSV4_RANK_ENGINE_EXECUTOR_KV_TRANSFER_H

#include "rank/engine/executor/pipeline.h"
#include "rank/model/kv_cache/snapshot.h"

/* Both are collective over the stages, whose pipeline is closed. `file` is rank 0's, and keeps any
 * fault of its own. */
dsv4_status dsv4_kv_save(const dsv4_pipeline *pipeline, const dsv4_snapshot *snapshot,
                         dsv4_state_file *file, dsv4_error *err);
dsv4_status dsv4_kv_restore(const dsv4_pipeline *pipeline, const dsv4_snapshot *snapshot,
                            dsv4_state_file *file, dsv4_error *err);

#endif
