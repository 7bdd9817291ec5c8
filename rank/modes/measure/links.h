/* Measures the links of a job's ring, by the same means as its steps travel. */
#ifndef DSV4_RANK_MODES_MEASURE_LINKS_H
#define DSV4_RANK_MODES_MEASURE_LINKS_H

#include "rank/engine/executor/executor.h"

/* Plain data, so that it can be sent to other ranks. */
typedef struct {
    char transport[64];     /* "shared memory", "TCP on eth0", "NCCL" */
    double latency;         /* of a small message, in seconds */
    double bandwidth;       /* in bytes per second */
    char nccl_failure[255]; /* if that is why it uses MPI */
} dsv4_link_facts;

/* Collective, for a started executor of several ranks with an idle pipeline; once for each. *out is
 * the link to the next rank, or from the last to rank 0. Links take turns. */
dsv4_status dsv4_measure_links(dsv4_executor *executor, dsv4_link_facts *out, dsv4_error *err);

#endif
