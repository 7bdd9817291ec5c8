#include "launcher/plan/measured_cluster.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "io/file.h"

static const double LARGEST_AMOUNT = 1e15;

static dsv4_status read_amount(const json_t *object, const char *key, double least, double *out,
                               dsv4_error *err)
{
    const json_t *value = json_object_get(object, key);
    *out = json_number_value(value);
    if (json_is_number(value) && *out >= least && *out <= LARGEST_AMOUNT)
        return DSV4_OK;
    return DSV4_REFUSE(err, "%s must be a number from %g to %g", key, least, LARGEST_AMOUNT);
}

static dsv4_status read_rank(const json_t *ranks, size_t rank, dsv4_measured_rank *out,
                             dsv4_error *err)
{
    const json_t *json = json_array_get(ranks, rank), *host = json_object_get(json, "host");
    if (!json_is_string(host))
        return DSV4_REFUSE(err, "host must be a name");
    if (!json_object_get(json, "speeds"))
        return DSV4_REFUSE(err, "it has no speeds; write the file with `check --save`");
    while (!json_equal(host, json_object_get(json_array_get(ranks, out->host), "host")))
        out->host++;
    out->has_gpu = json_is_string(json_object_get(json, "device"));
    double memory, host_memory;
    DSV4_TRY(read_amount(json, "memory", 1, &memory, err));
    DSV4_TRY(read_amount(json, "host_memory", 1, &host_memory, err));
    out->memory = (uint64_t)memory;
    out->host_memory = (uint64_t)host_memory;
    return dsv4_speeds_from_json(json_object_get(json, "speeds"), &out->speeds, err);
}

static dsv4_status read_link(const json_t *json, dsv4_link_speed *out, dsv4_error *err)
{
    DSV4_TRY(read_amount(json, "latency_ns", 0, &out->latency, err));
    out->latency *= 1e-9;
    return read_amount(json, "bandwidth", 1, &out->bandwidth, err);
}

static dsv4_status check_format(const json_t *json, dsv4_error *err)
{
    const char *format = json_string_value(json_object_get(json, "format"));
    const double version = json_number_value(json_object_get(json, "format_version"));
    if (!format || strcmp(format, DSV4_CHECK_FORMAT) != 0 || version < 1)
        return DSV4_REFUSE(err, "this is not a file that `check --save` writes");
    if (version > DSV4_CHECK_FORMAT_VERSION)
        return DSV4_REFUSE(err, "its format is version %g, and this dsv4 reads up to %d; upgrade",
                           version, DSV4_CHECK_FORMAT_VERSION);
    return DSV4_OK;
}

static dsv4_status read_cluster(const json_t *json, dsv4_measured_cluster *out, dsv4_error *err)
{
    DSV4_TRY(check_format(json, err));
    const json_t *ranks = json_object_get(json, "ranks"), *links = json_object_get(json, "links");
    const size_t count = json_array_size(ranks);
    if (count == 0 || count > DSV4_MAX_RANKS)
        return DSV4_REFUSE(err, "ranks must list from 1 to %d", DSV4_MAX_RANKS);
    if (count > 1 && json_array_size(links) != count)
        return DSV4_REFUSE(err, "links must list one from each of the %zu ranks", count);
    out->at = calloc(count, sizeof *out->at);
    if (!out->at)
        return DSV4_NO_MEMORY(err);
    out->ranks = count;
    out->problems = json_array_size(json_object_get(json, "problems"));
    for (size_t rank = 0; rank < count; rank++) {
        const char *part = "rank";
        dsv4_status status = read_rank(ranks, rank, &out->at[rank], err);
        if (status == DSV4_OK && count > 1) {
            part = "link";
            status = read_link(json_array_get(links, rank), &out->at[rank].link, err);
        }
        if (status != DSV4_OK) {
            dsv4_error_prefix(err, "%s %zu", part, rank);
            return status;
        }
    }
    return DSV4_OK;
}

dsv4_status dsv4_measured_cluster_read(const char *path, dsv4_measured_cluster *out,
                                       dsv4_error *err)
{
    *out = (dsv4_measured_cluster){0};
    json_t *json;
    DSV4_TRY(dsv4_read_json(path, &json, err));
    const dsv4_status status = read_cluster(json, out, err);
    json_decref(json);
    if (status != DSV4_OK)
        dsv4_error_prefix(err, "%s", path);
    return status;
}

static size_t host_of(const dsv4_measured_cluster *cluster, size_t rank)
{
    return rank - rank % cluster->ranks + dsv4_rank_like(cluster, rank)->host;
}

dsv4_site dsv4_site_like(const dsv4_measured_cluster *cluster, size_t rank)
{
    const dsv4_measured_rank *like = dsv4_rank_like(cluster, rank);
    return (dsv4_site){
        .machine = {.cpu_quota = INFINITY, .memory = like->host_memory},
        .host = host_of(cluster, rank),
        .gpu = {.present = like->has_gpu, .uuid = {(uint8_t)rank}, .free_bytes = like->memory},
    };
}

static bool leaves_host(const dsv4_measured_cluster *cluster, size_t rank, size_t ranks)
{
    return host_of(cluster, rank) != host_of(cluster, (rank + 1) % ranks);
}

/* Among the links from the ranks in [first, end). */
static dsv4_link_speed slowest_of_kind(const dsv4_measured_cluster *cluster, bool between_hosts,
                                       size_t first, size_t end)
{
    dsv4_link_speed slowest = {0};
    for (size_t rank = first; cluster->ranks > 1 && rank < end; rank++)
        if (leaves_host(cluster, rank, cluster->ranks) == between_hosts &&
            (slowest.bandwidth == 0 || cluster->at[rank].link.bandwidth < slowest.bandwidth))
            slowest = cluster->at[rank].link;
    return slowest;
}

dsv4_link_speed dsv4_link_like(const dsv4_measured_cluster *cluster, size_t rank, size_t ranks)
{
    const bool between_hosts = leaves_host(cluster, rank, ranks), returns = rank + 1 == ranks;
    const size_t last = cluster->ranks - 1, place = rank % cluster->ranks;
    if (between_hosts && cluster->network.bandwidth > 0)
        return cluster->network;
    if (!returns && place < last)
        return cluster->at[place].link;
    /* Results never go by NCCL, so the ring's last link may be of another sort than the rest. */
    dsv4_link_speed link =
        slowest_of_kind(cluster, between_hosts, returns ? last : 0, returns ? last + 1 : last);
    if (link.bandwidth == 0)
        link = slowest_of_kind(cluster, between_hosts, 0, last + 1);
    return link.bandwidth > 0 || between_hosts ? link : slowest_of_kind(cluster, true, 0, last + 1);
}
