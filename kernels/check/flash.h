/* The sizes of DeepSeek-V4-Flash's streams, attention and indexer, to initialise a dsv4_shape. */
#ifndef DSV4_KERNELS_CHECK_FLASH_H
#define DSV4_KERNELS_CHECK_FLASH_H

#define DSV4_FLASH_ATTENTION_SIZES                                                   \
    .hidden = 4096, .heads = 64, .head_size = 512, .rope_size = 64, .out_groups = 8, \
    .window = 128, .index_heads = 64, .index_size = 128, .index_topk = 512

#endif
