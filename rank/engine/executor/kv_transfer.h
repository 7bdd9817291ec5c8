/* Moves a slot's state between the ranks and a file, which only rank 0 touches.
 *
 * Rank 0 closes the pipeline, which must be empty, and sends the others on an *errand*, after which
 * they follow the pipeline again. A fault of the file is no failure of the job: it goes to `fault`,
 * whose message is otherwise left empty. */
#ifndef DSV4_RANK_ENGINE_EXECUTOR_KV_TRANSFER_H
#define DSV4_RANK_ENGINE_EXECUTOR_KV_TRANSFER_H

#include "io/store/state_file.h"
#include "rank/engine/executor/executor.h"

/* ---- rank 0 ---- */

/* Fingerprints the model. The arithmetic id is the caller's to set once the executor has started.
 */
dsv4_status dsv4_state_origin_of(const dsv4_executor *executor, dsv4_state_origin *out,
                                 dsv4_error *err);

/* header.least is worked out here. */
dsv4_status dsv4_kv_save(dsv4_executor *executor, size_t slot, const char *path,
                         const dsv4_state_origin *origin, dsv4_state_header header,
                         dsv4_error *fault, dsv4_error *err);

/* Closes `file`. header->length may have been lowered, as far as header->least. After a fault the
 * slot has its pages, but must not be used. */
dsv4_status dsv4_kv_restore(dsv4_executor *executor, size_t slot, dsv4_state_file *file,
                            const dsv4_state_header *header, dsv4_error *fault, dsv4_error *err);

/* In place of dsv4_pipeline_close. */
dsv4_status dsv4_end_errands(dsv4_executor *executor, dsv4_error *err);

/* ---- the other ranks ---- */

/* In place of dsv4_pipeline_follow. */
dsv4_status dsv4_follow_with_errands(dsv4_executor *executor, dsv4_error *err);

#endif
