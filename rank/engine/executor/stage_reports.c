#include "rank/engine/executor/stage_reports.h"

#include <stdio.h>
#include <string.h>

#include "base/log.h"

typedef struct {
    char backend[192], arithmetic[48];
} rank_report;

static rank_report describe_rank(const dsv4_executor *executor)
{
    const dsv4_backend *backend = dsv4_stage_backend(executor->stage);
    const char *near = executor->site.near_cpus;
    rank_report report = {0};
    if (executor->site.gpu.present)
        snprintf(report.backend, sizeof report.backend, "%s%s%s", backend->name,
                 *near ? ", bound to CPUs " : "", near);
    else
        snprintf(report.backend, sizeof report.backend, "%s, %zu thread%s", backend->name,
                 executor->threads, executor->threads > 1 ? "s" : "");
    snprintf(report.arithmetic, sizeof report.arithmetic, "%s%s", backend->arithmetic,
             executor->settings.cache_rounding ? "+rounding" : "");
    return report;
}

static void announce_ranks(const dsv4_executor *executor, const rank_report *reports)
{
    const dsv4_layout *layout = &executor->layout;
    for (size_t rank = 0; rank < layout->split.ranks; rank++) {
        const dsv4_assignment *assigned = &layout->ranks[rank];
        char size[DSV4_AMOUNT_BYTES], remark[64] = "";
        if (assigned->residency < DSV4_REPACK_ALL)
            snprintf(remark, sizeof remark, " (beyond memory: paged from disk)");
        if (assigned->host_expert_layers > 0)
            snprintf(remark, sizeof remark, " (experts of %zu in host memory)",
                     assigned->host_expert_layers);
        dsv4_log("rank %zu on %s: layers %zu-%zu, %s%s, %s", rank,
                 dsv4_comm_host(executor->comm, rank), layout->split.cuts[rank],
                 layout->split.cuts[rank + 1] - 1,
                 dsv4_bytes_text((double)dsv4_resident_bytes(&assigned->sizes, DSV4_UPLOAD_TO_GPU),
                                 size),
                 remark, reports[rank].backend);
    }
}

/* Runs of layers are merged, so that the text does not depend on the split. */
static void describe_arithmetic(dsv4_executor *executor, const rank_report *reports)
{
    const dsv4_split *split = &executor->layout.split;
    for (size_t first = 0, end = 1; first < split->ranks; first = end++) {
        while (end < split->ranks &&
               strcmp(reports[end].arithmetic, reports[first].arithmetic) == 0)
            end++;
        dsv4_buffer_print(&executor->arithmetic, "%s%zu-%zu:%s", first ? "," : "",
                          split->cuts[first], split->cuts[end] - 1, reports[first].arithmetic);
    }
}

dsv4_status dsv4_report_stages(dsv4_executor *executor, dsv4_error *err)
{
    const rank_report mine = describe_rank(executor);
    rank_report reports[DSV4_MAX_LAYERS];
    DSV4_TRY(dsv4_comm_gather(executor->comm, &mine, sizeof mine, reports, err));
    if (!dsv4_executor_leads(executor))
        return DSV4_OK;
    announce_ranks(executor, reports);
    describe_arithmetic(executor, reports);
    return executor->arithmetic.failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}
