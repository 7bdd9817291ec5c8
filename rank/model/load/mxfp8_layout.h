/* GGUF's type 43 has two layouts of one size. Published V4.1 files have a scale before each 32
 * codes, which is the one that we read. A proposal for llama.cpp has 8 scales after 256 codes. */
#ifndef DSV4_RANK_MODEL_LOAD_MXFP8_LAYOUT_H
#define DSV4_RANK_MODEL_LOAD_MXFP8_LAYOUT_H

#include "io/weights/tensors.h"

/* Refuses an MXFP8 tensor whose scales are not where we read them. Other types pass. */
dsv4_status dsv4_check_mxfp8_layout(const dsv4_tensor *tensor, dsv4_error *err);

#endif
