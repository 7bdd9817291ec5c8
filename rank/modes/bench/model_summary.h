/* What results say of the model that was measured. */
#ifndef DSV4_RANK_MODES_BENCH_MODEL_SUMMARY_H
#define DSV4_RANK_MODES_BENCH_MODEL_SUMMARY_H

#include "rank/engine/executor/executor.h"

typedef struct {
    const char *name;           /* borrowed from the executor */
    char type[48];              /* the architecture, and the type of most of its parameters */
    uint64_t bytes, parameters; /* block scales count as bytes, but not as parameters */
} dsv4_model_summary;

/* Not collective; for rank 0. */
dsv4_model_summary dsv4_summarise_model(const dsv4_executor *executor);

#endif
