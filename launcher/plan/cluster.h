/* The devices and hosts that the flags of `dsv4 plan` describe. Each device gets a rank. */
#ifndef DSV4_LAUNCHER_PLAN_CLUSTER_H
#define DSV4_LAUNCHER_PLAN_CLUSTER_H

#include "launcher/plan/devices.h"
#include "rank/engine/placement/layout.h"

typedef struct {
    bool has_gpus; /* or else its devices are NUMA nodes */
    size_t count, per_node;
    uint64_t bytes[DSV4_MAX_RANKS];             /* free */
    const dsv4_device *devices[DSV4_MAX_RANKS]; /* NULL where only the size is known */
    uint64_t host_bytes; /* available to each node's GPUs; UINT64_MAX if it was not given */
} dsv4_cluster;

/* `list` is such as "2x80G,48G" or "8xH100". `host_memory` may be NULL, and `per_node` 0 for one
 * node. `out` borrows nothing, and after a refusal is of no use. */
dsv4_status dsv4_cluster_parse(const char *list, bool has_gpus, const char *host_memory,
                               size_t per_node, dsv4_cluster *out, dsv4_error *err);

/* Beyond the list come more of its last. */
uint64_t dsv4_cluster_bytes(const dsv4_cluster *cluster, size_t rank);
const dsv4_device *dsv4_cluster_device(const dsv4_cluster *cluster, size_t rank);

/* What a rank on each of the first `ranks` devices would report. */
void dsv4_cluster_sites(const dsv4_cluster *cluster, size_t ranks, dsv4_site *out);

#endif
