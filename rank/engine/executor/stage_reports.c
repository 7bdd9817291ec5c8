#include "rank/engine/executor/stage_reports.h"

#include <stdio.h>
#include <string.h>

#include "base/log.h"

dsv4_stage_report dsv4_describe_stage(const dsv4_backend *backend, const dsv4_site *site,
                                      size_t threads, bool cache_rounding)
{
    const char *near = site->near_cpus;
    dsv4_stage_report report = {0};
    if (site->gpu.present)
        snprintf(report.backend, sizeof report.backend, "%s%s%s", backend->name,
                 *near ? ", bound to CPUs " : "", near);
    else
        snprintf(report.backend, sizeof report.backend, "%s, %zu thread%s", backend->name, threads,
                 threads > 1 ? "s" : "");
    snprintf(report.arithmetic, sizeof report.arithmetic, "%s%s", backend->arithmetic,
             cache_rounding ? "+rounding" : "");
    return report;
}

static void announce_ranks(const dsv4_comm *comm, const dsv4_layout *layout,
                           const dsv4_stage_report *reports)
{
    for (size_t rank = 0; rank < layout->split.ranks; rank++) {
        const dsv4_assignment *assigned = &layout->ranks[rank];
        char size[DSV4_AMOUNT_BYTES], remark[96] = "";
        if (assigned->residency < DSV4_REPACK_ALL)
            snprintf(remark, sizeof remark, " (beyond memory: paged from disk)");
        if (assigned->host_expert_layers > 0)
            snprintf(remark, sizeof remark, " (experts of %zu in host memory, with a cache of %s)",
                     assigned->host_expert_layers, DSV4_AMOUNT(assigned->budget.expert_cache));
        dsv4_log("rank %zu on %s: layers %zu-%zu, %s%s, %s", rank, dsv4_comm_host(comm, rank),
                 layout->split.cuts[rank], layout->split.cuts[rank + 1] - 1,
                 dsv4_bytes_text((double)dsv4_resident_bytes(&assigned->sizes, DSV4_UPLOAD_TO_GPU),
                                 size),
                 remark, reports[rank].backend);
    }
}

/* Runs of layers are merged, so that the text does not depend on the split. */
static void describe_arithmetic(const dsv4_split *split, const dsv4_stage_report *reports,
                                dsv4_buffer *out)
{
    for (size_t first = 0, end = 1; first < split->ranks; first = end++) {
        while (end < split->ranks &&
               strcmp(reports[end].arithmetic, reports[first].arithmetic) == 0)
            end++;
        dsv4_buffer_print(out, "%s%zu-%zu:%s", first ? "," : "", split->cuts[first],
                          split->cuts[end] - 1, reports[first].arithmetic);
    }
}

dsv4_status dsv4_report_stages(dsv4_comm *comm, const dsv4_layout *layout,
                               const dsv4_stage_report *mine, dsv4_buffer *arithmetic,
                               dsv4_error *err)
{
    dsv4_stage_report reports[DSV4_MAX_LAYERS];
    DSV4_TRY(dsv4_comm_gather(comm, mine, sizeof *mine, reports, err));
    if (dsv4_comm_rank(comm) > 0)
        return DSV4_OK;
    announce_ranks(comm, layout, reports);
    describe_arithmetic(&layout->split, reports, arithmetic);
    return arithmetic->failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}
