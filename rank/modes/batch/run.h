/* Rank 0's part of a batch: reads requests ahead, keeps the pipeline full, and stores the answers
 * in the order of the input. */
#ifndef DSV4_RANK_MODES_BATCH_RUN_H
#define DSV4_RANK_MODES_BATCH_RUN_H

#include "rank/engine/executor/speculation.h"
#include "rank/modes/batch/store.h"

/* The executor has been started, and the store has begun. `deadline` is on dsv4_now's clock.
 * Returns DSV4_STOPPED if that or a signal comes first. Then, and on success, all is saved and the
 * pipeline is closed. */
dsv4_status dsv4_batch_run(dsv4_executor *executor, dsv4_speculation *speculation,
                           const dsv4_service *service, dsv4_store *store, double deadline,
                           dsv4_error *err);

#endif
