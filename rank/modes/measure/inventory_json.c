/* An inventory as results files and `check --json` hold it. */
#include <math.h>

#include "io/json_build.h"
#include "rank/modes/measure/environment.h"
#include "rank/modes/measure/inventory.h"

static json_t *describe_build(const dsv4_build *build)
{
    return json_pack("{s:s, s:s, s:s, s:o, s:o}", "version", build->version, "commit",
                     build->commit, "id", build->id, "compiler", dsv4_json_of_name(build->compiler),
                     "mpi", dsv4_json_of_name(build->mpi));
}

static json_t *describe_rank(const dsv4_rank_facts *rank, const dsv4_buffer *environment)
{
    const dsv4_gpu *gpu = &rank->site.gpu;
    char uuid[DSV4_UUID_TEXT_BYTES];
    return json_pack(
        "{s:o, s:o, s:o, s:s, s:I, s:o, s:s, s:o, s:s?, s:I, s:I, s:I, s:I, s:I, s:I, s:o, s:o}",
        "host", dsv4_json_of_name(rank->host), "system", dsv4_json_of_name(rank->system),
        "processor", dsv4_json_of_name(rank->processor), "cpus", rank->cpus, "threads",
        (json_int_t)rank->threads, "kernels", dsv4_json_of_name(rank->kernels), "arithmetic",
        rank->arithmetic, "device", gpu->present ? dsv4_json_of_name(gpu->name) : json_null(),
        "uuid", gpu->present ? dsv4_uuid_text(gpu, uuid) : NULL, "memory",
        (json_int_t)(gpu->present ? gpu->free_bytes : rank->site.machine.memory), "host_memory",
        (json_int_t)rank->site.machine.memory, "first_layer", (json_int_t)rank->first_layer,
        "layers", (json_int_t)rank->layers, "bandwidth", llround(rank->bandwidth),
        "bandwidth_alone", llround(rank->bandwidth_alone), "build", describe_build(&rank->build),
        "environment", dsv4_environment_json(environment));
}

static json_t *describe_place(const dsv4_rank_facts *rank)
{
    const bool gathers = *rank->gathers_by;
    return json_pack("{s:I, s:I, s:I, s:s?, s:o}", "replica", (json_int_t)rank->place.replica,
                     "stage", (json_int_t)rank->place.stage, "shard", (json_int_t)rank->place.shard,
                     "gathers_by", gathers ? rank->gathers_by : NULL, "gather_ns",
                     gathers ? json_integer(llround(1e9 * rank->gather_seconds)) : json_null());
}

static json_t *describe_link(const dsv4_link_facts *link, size_t from, size_t to)
{
    return json_pack("{s:I, s:I, s:o, s:I, s:I}", "from", (json_int_t)from, "to", (json_int_t)to,
                     "transport", dsv4_json_of_name(link->transport), "latency_ns",
                     llround(1e9 * link->latency), "bandwidth", llround(link->bandwidth));
}

json_t *dsv4_inventory_json(const dsv4_inventory *inventory)
{
    json_t *ranks = json_array(), *links = json_array();
    for (size_t rank = 0; rank < inventory->ranks; rank++) {
        const dsv4_rank_facts *facts = &inventory->at[rank];
        ranks = dsv4_with_item(ranks,
                               dsv4_with_keys(describe_rank(facts, &inventory->environments[rank]),
                                              describe_place(facts)));
        if (inventory->ranks > 1)
            links = dsv4_with_item(
                links, describe_link(&facts->link, rank, (rank + 1) % inventory->ranks));
    }
    return json_pack("{s:o, s:o}", "ranks", ranks, "links", links);
}
