/* Makes sure that the ranks are one job. In the collective functions, the rank that differs from
 * rank 0 is the one that fails. */
#ifndef DSV4_RANK_ENGINE_EXECUTOR_IDENTITY_H
#define DSV4_RANK_ENGINE_EXECUTOR_IDENTITY_H

#include "comm/comm.h"
#include "io/weights/weight_digests.h"
#include "rank/model/load/checkpoint.h"

/* Collective. The same version of the program, doing the same thing. */
dsv4_status dsv4_agree_on_command(dsv4_comm *comm, const char *command, dsv4_error *err);

/* Collective. The same config and the same file headers. Where the ranks have separate copies, the
 * data is compared too: whole up to 1 GiB, and otherwise that much in evenly spread samples, and
 * every tensor as dsv4_hash_file_tensors takes it. */
dsv4_status dsv4_agree_on_model(dsv4_comm *comm, const dsv4_checkpoint *checkpoint,
                                dsv4_error *err);

/* Not collective, and the same on any rank. Covers the config, the tokenizer, the headers, the data
 * up to 256 MiB or else that much in evenly spread samples, and every tensor. `out` borrows the
 * checkpoint. */
dsv4_status dsv4_model_fingerprint(const dsv4_checkpoint *checkpoint, dsv4_fingerprint *out,
                                   dsv4_error *err);

#endif
