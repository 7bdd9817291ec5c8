/* GGUF's block formats, decoded one value at a time. This is their definition. */
#ifndef DSV4_KERNELS_BLOCKS_H
#define DSV4_KERNELS_BLOCKS_H

#include <stdint.h>

#include "base/dtype.h"

/* `count` values, a whole number of blocks. */
void dsv4_decode_blocks(dsv4_dtype type, const uint8_t *blocks, size_t count, float *out);

#endif
