#include "rank/engine/executor/stage_reports.h"

#include <stdio.h>
#include <string.h>

#include "base/log.h"

typedef struct {
    char backend[192], arithmetic[48];
} rank_report;

static rank_report describe_rank(const dsv4_engine *engine)
{
    const dsv4_backend *backend = dsv4_stage_backend(engine->stage);
    const char *near = engine->site.near_cpus;
    rank_report report = {0};
    if (engine->site.gpu.present)
        snprintf(report.backend, sizeof report.backend, "%s%s%s", backend->name,
                 *near ? ", bound to CPUs " : "", near);
    else
        snprintf(report.backend, sizeof report.backend, "%s, %zu thread%s", backend->name,
                 engine->threads, engine->threads > 1 ? "s" : "");
    snprintf(report.arithmetic, sizeof report.arithmetic, "%s%s", backend->arithmetic,
             engine->settings.cache_rounding ? "+rounding" : "");
    return report;
}

static void announce_ranks(const dsv4_engine *engine, const rank_report *reports)
{
    const dsv4_layout *layout = &engine->layout;
    for (size_t rank = 0; rank < layout->split.ranks; rank++) {
        const dsv4_assignment *assigned = &layout->ranks[rank];
        char size[DSV4_AMOUNT_BYTES], remark[64] = "";
        if (assigned->adoption < DSV4_ADOPT_ALL)
            snprintf(remark, sizeof remark, " (beyond memory: paged from disk)");
        if (assigned->host_expert_layers > 0)
            snprintf(remark, sizeof remark, " (experts of %zu in host memory)",
                     assigned->host_expert_layers);
        dsv4_log(
            "rank %zu on %s: layers %zu-%zu, %s%s, %s", rank, dsv4_comm_host(engine->comm, rank),
            layout->split.cuts[rank], layout->split.cuts[rank + 1] - 1,
            dsv4_bytes_text((double)dsv4_adopted_bytes(&assigned->sizes, DSV4_ADOPT_TO_GPU), size),
            remark, reports[rank].backend);
    }
}

/* Runs of layers are merged, so that the text does not depend on the split. */
static void describe_arithmetic(dsv4_engine *engine, const rank_report *reports)
{
    const dsv4_split *split = &engine->layout.split;
    for (size_t first = 0, end = 1; first < split->ranks; first = end++) {
        while (end < split->ranks &&
               strcmp(reports[end].arithmetic, reports[first].arithmetic) == 0)
            end++;
        dsv4_buffer_print(&engine->arithmetic, "%s%zu-%zu:%s", first ? "," : "", split->cuts[first],
                          split->cuts[end] - 1, reports[first].arithmetic);
    }
}

dsv4_status dsv4_call_roll(dsv4_engine *engine, dsv4_error *err)
{
    const rank_report mine = describe_rank(engine);
    rank_report reports[DSV4_MAX_LAYERS];
    DSV4_TRY(dsv4_comm_gather(engine->comm, &mine, sizeof mine, reports, err));
    if (!dsv4_engine_leads(engine))
        return DSV4_OK;
    announce_ranks(engine, reports);
    describe_arithmetic(engine, reports);
    return engine->arithmetic.failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}
