/* The GPUs and hosts that the flags of `dsv4 plan` describe. */
#ifndef DSV4_LAUNCHER_PLAN_CLUSTER_H
#define DSV4_LAUNCHER_PLAN_CLUSTER_H

#include "rank/engine/placement/layout.h"

typedef struct {
    size_t gpus;
    uint64_t gpu_bytes[DSV4_MAX_LAYERS]; /* free */
    size_t gpus_per_node;
    uint64_t host_bytes; /* available on each node; UINT64_MAX if it was not given */
} dsv4_cluster;

/* `gpus` is such as "2x80G,48G". `host_memory` may be NULL, and `gpus_per_node` 0 for one node.
 * `out` borrows nothing, and after a refusal is of no use. */
dsv4_status dsv4_cluster_parse(const char *gpus, const char *host_memory, size_t gpus_per_node,
                               dsv4_cluster *out, dsv4_error *err);

/* Beyond the list come more of its last. */
uint64_t dsv4_cluster_gpu_bytes(const dsv4_cluster *cluster, size_t gpu);

/* What a rank on each of the first `ranks` GPUs would report. */
void dsv4_cluster_sites(const dsv4_cluster *cluster, size_t ranks, dsv4_site *out);

#endif
