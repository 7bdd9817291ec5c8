/* The cluster that a check has measured, and larger ones made of copies of it. */
#ifndef DSV4_LAUNCHER_PLAN_MEASURED_CLUSTER_H
#define DSV4_LAUNCHER_PLAN_MEASURED_CLUSTER_H

#include "rank/engine/placement/layout.h"
#include "rank/engine/predict/speeds.h"

typedef struct {
    double latency, bandwidth; /* in seconds and bytes per second; a bandwidth of 0 is unknown */
} dsv4_link_speed;

typedef struct {
    size_t host; /* the first rank on it */
    bool has_gpu;
    uint64_t memory, host_memory;
    dsv4_speeds speeds;
    dsv4_link_speed link; /* to the next rank, or from the last to the first */
} dsv4_measured_rank;

typedef struct {
    size_t ranks;
    dsv4_measured_rank *at;
    size_t problems;         /* that the check named */
    dsv4_link_speed network; /* if the caller sets it, that of every link between hosts */
} dsv4_measured_cluster;

/* Reads what `check --save` wrote. The caller frees out->at whether or not this succeeds. */
dsv4_status dsv4_measured_cluster_read(const char *path, dsv4_measured_cluster *out,
                                       dsv4_error *err);

/* In a job of any size, the measured ranks repeat, each time on further hosts. */
static inline const dsv4_measured_rank *dsv4_rank_like(const dsv4_measured_cluster *cluster,
                                                       size_t rank)
{
    return &cluster->at[rank % cluster->ranks];
}

dsv4_site dsv4_site_like(const dsv4_measured_cluster *cluster, size_t rank);

/* From `rank` to the next in a job of `ranks`. One that was not measured is taken to be like the
 * slowest of its kind, within a host or between two. */
dsv4_link_speed dsv4_link_like(const dsv4_measured_cluster *cluster, size_t rank, size_t ranks);

#endif
