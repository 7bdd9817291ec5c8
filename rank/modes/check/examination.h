/* What a check finds out about a rank, beyond the inventory. */
#ifndef DSV4_RANK_MODES_CHECK_EXAMINATION_H
#define DSV4_RANK_MODES_CHECK_EXAMINATION_H

#include "rank/engine/executor/executor.h"
#include "rank/engine/predict/speeds.h"

/* Plain data, so that it can be sent to other ranks. */
typedef struct {
    char kernel_fault[256]; /* empty if the self-check passed */
    double cpu_share;       /* of the time that its threads wanted, while all ranks were busy */
    double flops;           /* of FP8 products, likewise */
    bool ran_alone;
    dsv4_digest logits; /* of that run */
    dsv4_speeds speeds;
} dsv4_examination;

/* Collective, for a started executor. Fills in the first three fields of `out`, zero-initialised.
 * Wrong kernels are a finding, not a failure. A signal gives DSV4_STOPPED. */
dsv4_status dsv4_examine_rank(const dsv4_executor *executor, dsv4_examination *out,
                              dsv4_error *err);

/* Likewise, for the types of DeepSeek's releases and those of the executor's model. */
dsv4_status dsv4_measure_speeds(const dsv4_executor *executor, dsv4_speeds *out, dsv4_error *err);

#endif
