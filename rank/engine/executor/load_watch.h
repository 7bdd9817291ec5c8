/* Shows how far a rank's loading is, and stops it at a signal. */
#ifndef DSV4_RANK_ENGINE_EXECUTOR_LOAD_WATCH_H
#define DSV4_RANK_ENGINE_EXECUTOR_LOAD_WATCH_H

#include "comm/comm.h"
#include "rank/model/stage.h"

/* Not collective. As dsv4_stage_load, and DSV4_STOPPED after a signal. `bytes` is how much the
 * loader is expected to repack or upload. */
dsv4_status dsv4_stage_load_watched(dsv4_comm *comm, dsv4_loader loader, uint64_t bytes,
                                    const dsv4_stage_options *options, dsv4_stage **out);

#endif
