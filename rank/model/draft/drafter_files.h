/* Finding a drafter: the one in a checkpoint, or one in a GGUF file of its own. */
#ifndef DSV4_RANK_MODEL_DRAFT_DRAFTER_FILES_H
#define DSV4_RANK_MODEL_DRAFT_DRAFTER_FILES_H

#include "rank/model/load/checkpoint.h"

/* Describes the drafter in `path`, whose tensors the checkpoint then finds as mtp.*, or with NULL
 * the checkpoint's own, if it has one. Nothing uses it until it is put in the config. */
dsv4_status dsv4_find_drafter(dsv4_checkpoint *checkpoint, const char *path,
                              dsv4_drafter_config *out, dsv4_error *err);

#endif
