/* Once they have loaded, the ranks tell rank 0 what they compute with. */
#ifndef DSV4_RANK_ENGINE_EXECUTOR_STAGE_REPORTS_H
#define DSV4_RANK_ENGINE_EXECUTOR_STAGE_REPORTS_H

#include "comm/comm.h"
#include "rank/engine/placement/layout.h"

typedef struct {
    char backend[192], arithmetic[48], gathers_by[16];
} dsv4_stage_report;

/* `gathers_by` is NULL without shards. */
dsv4_stage_report dsv4_describe_stage(const dsv4_backend *backend, const dsv4_site *site,
                                      size_t threads, const char *gathers_by, bool cache_rounding);

/* Collective. Rank 0 logs a line for each rank, and appends the job's arithmetic id. It refuses
 * ranks that run the same layers with other arithmetic. */
dsv4_status dsv4_report_stages(dsv4_comm *comm, const dsv4_layout *layout,
                               const dsv4_stage_report *mine, dsv4_buffer *arithmetic,
                               dsv4_error *err);

#endif
