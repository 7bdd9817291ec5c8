#include "rank/modes/measure/inventory.h"

#include <string.h>
#include <sys/utsname.h>

#include "base/ranges.h"
#include "rank/modes/measure/environment.h"
#include "rank/modes/measure/turns.h"

static void describe_rank(const dsv4_executor *executor, dsv4_rank_facts *out)
{
    const size_t rank = dsv4_comm_rank(executor->comm);
    const dsv4_part layers = dsv4_layers_of(&executor->layout, rank);
    const dsv4_backend *backend = dsv4_stage_backend(executor->stage);
    memset(out, 0, sizeof *out);
    out->build = dsv4_describe_build(executor->comm);
    out->site = executor->site;
    out->threads = executor->threads;
    out->first_layer = layers.first;
    out->layers = layers.count;
    out->place = executor->place;
    snprintf(out->host, sizeof out->host, "%s", dsv4_comm_host(executor->comm, rank));
    snprintf(out->kernels, sizeof out->kernels, "%s", backend->name);
    snprintf(out->arithmetic, sizeof out->arithmetic, "%s", backend->arithmetic);
    dsv4_processor_name(out->processor, sizeof out->processor);

    struct utsname system;
    if (uname(&system) == 0)
        snprintf(out->system, sizeof out->system, "%s %s %s", system.sysname, system.release,
                 system.machine);
    bool allowed[CPU_SETSIZE];
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
        allowed[cpu] = CPU_ISSET(cpu, &executor->site.machine.cpus);
    dsv4_ranges_text(allowed, CPU_SETSIZE, out->cpus, sizeof out->cpus);
}

static dsv4_status measure_memory(dsv4_executor *executor, dsv4_rank_facts *out, dsv4_error *err)
{
    const uint64_t peak = dsv4_peak_memory();
    double together = 0, alone = 0;
    dsv4_probe *probe;
    dsv4_status status =
        dsv4_probe_open(dsv4_executor_backend(executor), DSV4_PROBE_MEMORY, DSV4_F32, &probe, err);
    if (status == DSV4_OK)
        status = dsv4_time_together(executor->comm, probe, 1, &together, err);
    if (status == DSV4_OK)
        status = dsv4_time_alone(executor->comm, probe, 1, together, &alone, err);
    dsv4_probe_free(probe);
    dsv4_restore_peak_memory(peak);
    DSV4_TRY(status);
    out->bandwidth = 1 / together;
    out->bandwidth_alone = 1 / alone;
    return DSV4_OK;
}

enum { GATHERS = 32, GATHER_TIMINGS = 7 };

static void gather_often(void *context, size_t rows)
{
    const dsv4_workspace *work = context;
    dsv4_backend *backend = work->backend;
    const size_t hidden = backend->shape.hidden;
    for (size_t i = 0; i < GATHERS; i++)
        backend->ops.gather(backend, rows,
                            &(dsv4_divided){work->y, hidden, {hidden, 1, backend->shards}}, 1);
}

/* As a step does it, and so on a GPU in a graph. */
static dsv4_status measure_gather(dsv4_executor *executor, dsv4_rank_facts *out, dsv4_error *err)
{
    const dsv4_workspace *work = dsv4_stage_workspace(executor->stage);
    double seconds[GATHER_TIMINGS];
    DSV4_TRY(dsv4_line_up(executor->comm, err));
    for (size_t i = 0; i < GATHER_TIMINGS; i++) {
        const double started = dsv4_now();
        work->backend->ops.repeat(work->backend, gather_often, (void *)work, 1);
        DSV4_TRY(dsv4_stage_wait(executor->stage, err));
        seconds[i] = (dsv4_now() - started) / GATHERS;
    }
    out->gather_seconds = dsv4_median(seconds, GATHER_TIMINGS);
    snprintf(out->gathers_by, sizeof out->gathers_by, "%s", executor->exchange.transport);
    return DSV4_OK;
}

dsv4_status dsv4_inventory_take(dsv4_executor *executor, dsv4_inventory *out, dsv4_error *err)
{
    const size_t ranks = dsv4_comm_size(executor->comm);
    if (dsv4_executor_leads(executor)) {
        out->at = calloc(ranks, sizeof *out->at);
        out->environments = calloc(ranks, sizeof *out->environments);
        if (!out->at || !out->environments)
            return DSV4_NO_MEMORY(err);
        out->ranks = ranks;
    }
    dsv4_rank_facts mine;
    describe_rank(executor, &mine);
    DSV4_TRY(measure_memory(executor, &mine, err));
    if (ranks > 1)
        DSV4_TRY(dsv4_measure_links(executor, &mine.link, err));
    if (executor->grid.shards > 1)
        DSV4_TRY(measure_gather(executor, &mine, err));
    DSV4_TRY(dsv4_comm_gather(executor->comm, &mine, sizeof mine, out->at, err));

    dsv4_buffer environment = {0};
    dsv4_list_environment(&environment);
    const dsv4_status status =
        dsv4_comm_gather_buffers(executor->comm, &environment, out->environments, err);
    dsv4_buffer_free(&environment);
    return status;
}

void dsv4_inventory_free(dsv4_inventory *inventory)
{
    for (size_t rank = 0; rank < inventory->ranks; rank++)
        dsv4_buffer_free(&inventory->environments[rank]);
    free(inventory->environments);
    free(inventory->at);
    *inventory = (dsv4_inventory){0};
}

size_t dsv4_inventory_nodes(const dsv4_inventory *inventory)
{
    size_t nodes = 0;
    for (size_t rank = 0; rank < inventory->ranks; rank++)
        nodes += inventory->at[rank].site.host == rank;
    return nodes;
}

const char *dsv4_uuid_text(const dsv4_gpu *gpu, char text[DSV4_UUID_TEXT_BYTES])
{
    char *end = text + sprintf(text, "GPU");
    for (size_t i = 0; i < DSV4_GPU_UUID_BYTES; i++)
        end += sprintf(end, "%s%02x", i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-" : "",
                       gpu->uuid[i]);
    return text;
}
