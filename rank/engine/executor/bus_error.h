/* A mapped file that shrinks, or that its file system cannot read, shows as SIGBUS. */
#ifndef DSV4_RANK_ENGINE_EXECUTOR_BUS_ERROR_H
#define DSV4_RANK_ENGINE_EXECUTOR_BUS_ERROR_H

#include "comm/comm.h"
#include "rank/model/load/checkpoint.h"

/* From now on such a fault names the file, the rank and its host, and exits with DSV4_FAILED.
 * Not collective. `checkpoint` is borrowed for as long as any of its files is mapped. */
void dsv4_explain_bus_errors(const dsv4_comm *comm, const dsv4_checkpoint *checkpoint);

#endif
