#include "launcher/plan/cluster.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

#define DIGITS "0123456789"

/* The driver and a rank's context take the rest. */
static const double FREE_SHARE_OF_CARD = 0.97;

static dsv4_status add_devices(const char *item, size_t length, dsv4_cluster *out, dsv4_error *err)
{
    const size_t digits = strspn(item, DIGITS);
    const size_t lead = item[digits] == 'x' || item[digits] == 'X' ? digits + 1 : 0;
    const size_t count = lead ? strtoul(item, NULL, 10) : 1;
    const dsv4_device *card = out->has_gpus ? dsv4_card_named(item + lead, length - lead) : NULL;
    const uint64_t bytes = card ? (uint64_t)(FREE_SHARE_OF_CARD * card->gibibytes * (1 << 30))
                                : dsv4_parse_size(item + lead, length - lead);
    if (count == 0 || bytes == 0)
        return DSV4_REFUSE(err, "%s; not '%.*s'",
                           out->has_gpus
                               ? "--gpus takes sizes with a unit, such as 2x80G,48G, or cards, "
                                 "such as 8xH100 (" DSV4_CARD_NAMES ")"
                               : "--cpus takes each NUMA node's memory with a unit, such as 2x256G",
                           (int)length, item);
    if (count > DSV4_MAX_RANKS - out->count)
        return DSV4_REFUSE(err, "a job has at most %d ranks, so list no more devices than that",
                           DSV4_MAX_RANKS);
    for (size_t i = 0; i < count; i++) {
        out->devices[out->count] = card;
        out->bytes[out->count++] = bytes;
    }
    return DSV4_OK;
}

dsv4_status dsv4_cluster_parse(const char *list, bool has_gpus, const char *host_memory,
                               size_t per_node, dsv4_cluster *out, dsv4_error *err)
{
    *out = (dsv4_cluster){
        .has_gpus = has_gpus,
        .per_node = per_node > 0 ? per_node : DSV4_MAX_RANKS,
        .host_bytes = host_memory ? dsv4_parse_size(host_memory, strlen(host_memory)) : UINT64_MAX,
    };
    if (out->host_bytes == 0)
        return DSV4_REFUSE(err, "--host-memory takes a size with a unit, such as 512G; not '%s'",
                           host_memory);
    for (const char *item = list;; item++) {
        item += strspn(item, " ");
        const size_t length = strcspn(item, ",");
        DSV4_TRY(add_devices(item, length, out, err));
        item += length;
        if (!*item)
            return DSV4_OK;
    }
}

uint64_t dsv4_cluster_bytes(const dsv4_cluster *cluster, size_t rank)
{
    return cluster->bytes[dsv4_min(rank, cluster->count - 1)];
}

const dsv4_device *dsv4_cluster_device(const dsv4_cluster *cluster, size_t rank)
{
    const dsv4_device *named = cluster->devices[dsv4_min(rank, cluster->count - 1)];
    return named ? named : cluster->has_gpus ? dsv4_usual_card : &dsv4_usual_socket;
}

/* A NUMA node counts as a host, since its rank's weights should lie in its own memory. */
void dsv4_cluster_sites(const dsv4_cluster *cluster, size_t ranks, dsv4_site *out)
{
    for (size_t rank = 0; rank < ranks; rank++) {
        const uint64_t bytes = dsv4_cluster_bytes(cluster, rank);
        out[rank] = (dsv4_site){{.cpu_quota = INFINITY, .memory = bytes}, rank};
        if (!cluster->has_gpus)
            continue;
        out[rank].machine.memory = cluster->host_bytes;
        out[rank].host = rank / cluster->per_node;
        out[rank].gpu = (dsv4_gpu){
            .present = true, .uuid = {(uint8_t)rank, (uint8_t)(rank >> 8)}, .free_bytes = bytes};
    }
}
