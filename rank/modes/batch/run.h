/* Rank 0's part of a batch: reads requests ahead, keeps the engines at work, and stores the answers
 * in the order of the input. */
#ifndef DSV4_RANK_MODES_BATCH_RUN_H
#define DSV4_RANK_MODES_BATCH_RUN_H

#include "rank/modes/batch/store.h"

typedef struct {
    const dsv4_replicas *replicas;
    const dsv4_api_config *api;
    dsv4_store *store;  /* which has begun */
    double deadline;    /* on dsv4_now's clock */
    bool ranks_compare; /* so a failure may mean that tokens are wrong */
} dsv4_batch;

/* Returns DSV4_STOPPED if the deadline or a signal comes first. Then, and on success, all is saved
 * and no step is in flight. */
dsv4_status dsv4_batch_run(const dsv4_batch *job, dsv4_error *err);

#endif
