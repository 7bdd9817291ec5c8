/* What each rank has to compute with. */
#ifndef DSV4_RANK_ENGINE_EXECUTOR_SITES_H
#define DSV4_RANK_ENGINE_EXECUTOR_SITES_H

#include "comm/comm.h"
#include "rank/engine/placement/layout.h"

/* Collective. Takes this rank's GPU, if `choice` (a DSV4_CHOICE_) allows one and there is one,
 * and binds near it. There must be at most DSV4_MAX_RANKS ranks. `out` needs no freeing. */
dsv4_status dsv4_claim_site(dsv4_comm *comm, int choice, const dsv4_shape *shape, dsv4_site *out,
                            dsv4_error *err);

/* On rank 0. Refuses a stage that would run on GPUs in one shard or replica and not in another. */
dsv4_status dsv4_check_sites_alike(const dsv4_comm *comm, dsv4_grid grid, const dsv4_site *sites,
                                   dsv4_error *err);

/* On rank 0. Tells the user of whatever will make it slower than they may expect. */
void dsv4_note_sites(const dsv4_comm *comm, const dsv4_site *sites, const dsv4_layout *layout,
                     dsv4_layout_wishes wishes);

#endif
