#include "rank/engine/executor/stage_reports.h"

#include <stdio.h>
#include <string.h>

#include "base/log.h"

dsv4_stage_report dsv4_describe_stage(const dsv4_backend *backend, const dsv4_site *site,
                                      size_t threads, const char *gathers_by, bool cache_rounding)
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
    snprintf(report.gathers_by, sizeof report.gathers_by, "%s", gathers_by ? gathers_by : "");
    return report;
}

static void announce_ranks(const dsv4_comm *comm, const dsv4_layout *layout,
                           const dsv4_stage_report *reports)
{
    const dsv4_grid grid = layout->grid;
    char grid_text[DSV4_GRID_TEXT_BYTES];
    if (grid.replicas * grid.shards > 1)
        dsv4_log("the ranks are %s", dsv4_grid_text(grid, grid_text));
    for (size_t rank = 0; rank < dsv4_grid_ranks(grid); rank++) {
        const dsv4_place place = dsv4_place_of(grid, rank);
        const dsv4_part layers = dsv4_layers_of(layout, rank);
        char replica[32] = "", shard[80] = "";
        if (grid.replicas > 1)
            snprintf(replica, sizeof replica, "replica %zu, ", place.replica);
        if (grid.shards > 1)
            snprintf(shard, sizeof shard, ", shard %zu (gathers by %s)", place.shard,
                     reports[rank].gathers_by);
        const dsv4_assignment *assigned = &layout->ranks[rank];
        char size[DSV4_AMOUNT_BYTES], remark[96] = "";
        if (assigned->residency < DSV4_REPACK_ALL)
            snprintf(remark, sizeof remark, " (beyond memory: paged from disk)");
        if (assigned->host_expert_layers > 0)
            snprintf(remark, sizeof remark, " (experts of %zu in host memory, with a cache of %s)",
                     assigned->host_expert_layers, DSV4_AMOUNT(assigned->budget.expert_cache));
        dsv4_log("rank %zu on %s: %slayers %zu-%zu%s, %s%s, %s", rank, dsv4_comm_host(comm, rank),
                 replica, layers.first, layers.first + layers.count - 1, shard,
                 dsv4_bytes_text((double)dsv4_resident_bytes(&assigned->sizes, DSV4_UPLOAD_TO_GPU),
                                 size),
                 remark, reports[rank].backend);
    }
}

static dsv4_status check_alike(dsv4_grid grid, const dsv4_stage_report *reports, dsv4_error *err)
{
    for (size_t rank = 0; rank < dsv4_grid_ranks(grid); rank++) {
        const size_t first = dsv4_place_of(grid, rank).stage * grid.shards;
        if (strcmp(reports[rank].arithmetic, reports[first].arithmetic) != 0)
            return DSV4_REFUSE(err,
                               "ranks %zu and %zu run the same layers and must give the same bits, "
                               "but their arithmetic is %s and %s; use devices of one kind",
                               first, rank, reports[first].arithmetic, reports[rank].arithmetic);
    }
    return DSV4_OK;
}

/* Runs of layers are merged, so that the text does not depend on the grid. */
static void describe_arithmetic(const dsv4_layout *layout, const dsv4_stage_report *reports,
                                dsv4_buffer *out)
{
    const dsv4_split *split = &layout->split;
    const size_t shards = layout->grid.shards;
    for (size_t first = 0, end = 1; first < split->stages; first = end++) {
        const char *id = reports[first * shards].arithmetic;
        while (end < split->stages && strcmp(reports[end * shards].arithmetic, id) == 0)
            end++;
        dsv4_buffer_print(out, "%s%zu-%zu:%s", first ? "," : "", split->cuts[first],
                          split->cuts[end] - 1, id);
    }
}

dsv4_status dsv4_report_stages(dsv4_comm *comm, const dsv4_layout *layout,
                               const dsv4_stage_report *mine, dsv4_buffer *arithmetic,
                               dsv4_error *err)
{
    dsv4_stage_report reports[DSV4_MAX_RANKS];
    DSV4_TRY(dsv4_comm_gather(comm, mine, sizeof *mine, reports, err));
    if (dsv4_comm_rank(comm) > 0)
        return DSV4_OK;
    announce_ranks(comm, layout, reports);
    DSV4_TRY(check_alike(layout->grid, reports, err));
    describe_arithmetic(layout, reports, arithmetic);
    return arithmetic->failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}
