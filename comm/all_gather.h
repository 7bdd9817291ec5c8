/* An all-gather of host memory that costs microseconds, for the shards of a stage. The thread that
 * computes does it itself: in shared memory if the whole group can have that, or else by MPI.
 * A failure ends the job, as in comm.h. */
#ifndef DSV4_COMM_ALL_GATHER_H
#define DSV4_COMM_ALL_GATHER_H

#include "comm/comm.h"

/* The most that a rank gives at a time. It stays in a core's cache until it is read. */
enum { DSV4_ALL_GATHER_BYTES = 1 << 20 };

typedef struct dsv4_all_gather dsv4_all_gather;

/* Collective, and once for each group. The caller closes *out whether or not this succeeds. */
dsv4_status dsv4_all_gather_open(dsv4_comm *comm, bool may_share_memory, dsv4_all_gather **out,
                                 dsv4_error *err);
void dsv4_all_gather_close(dsv4_all_gather *gather); /* NULL is allowed */

bool dsv4_all_gather_shares_memory(const dsv4_all_gather *gather);

/* Where to write this rank's next block. */
void *dsv4_all_gather_draft(dsv4_all_gather *gather);

/* Collective, with the same `bytes`. Sets blocks[rank], which last until it is called again. */
dsv4_status dsv4_all_gather_share(dsv4_all_gather *gather, size_t bytes, const void **blocks,
                                  dsv4_error *err);

#endif
