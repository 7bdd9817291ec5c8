/* A download that reserves a file's space and then breaks off leaves the right size and header, and
 * a tail of zeros. Models have zeros too, so each tensor that reaches into such a tail is judged.
 * These pass everything unless the checkpoint `checks_tails`. */
#ifndef DSV4_RANK_MODEL_LOAD_ZERO_TAIL_H
#define DSV4_RANK_MODEL_LOAD_ZERO_TAIL_H

#include "rank/model/load/checkpoint.h"

/* The expert that was last found to be zero. Zero-initialise it. */
typedef struct {
    const dsv4_weight_file *file;
    char name[64];
} dsv4_zero_expert;

/* `name` is the tensor's in DeepSeek's releases. Of stacked matrices, `tensor` spans one. */
dsv4_status dsv4_check_zero_tail(const dsv4_checkpoint *checkpoint, const char *name,
                                 const dsv4_tensor *tensor, dsv4_zero_expert *seen,
                                 dsv4_error *err);

#endif
