/* Once they have loaded, the ranks tell rank 0 what they compute with. */
#ifndef DSV4_RANK_ENGINE_EXECUTOR_STAGE_REPORTS_H
#define DSV4_RANK_ENGINE_EXECUTOR_STAGE_REPORTS_H

#include "rank/engine/executor/executor.h"

/* Collective. Rank 0 logs a line for each rank, and fills in executor->arithmetic. */
dsv4_status dsv4_report_stages(dsv4_executor *executor, dsv4_error *err);

#endif
