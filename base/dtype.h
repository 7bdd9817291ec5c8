/* The number formats in which tensors are stored. */
#ifndef DSV4_BASE_DTYPE_H
#define DSV4_BASE_DTYPE_H

#include <stdbool.h>
#include <stddef.h>

typedef enum {
    DSV4_F32,
    DSV4_F16,
    DSV4_BF16,
    DSV4_E4M3, /* FP8; its block scales are a tensor apart */
    DSV4_E2M1, /* FP4, even column in the low nibble; its scales are a tensor apart */
    DSV4_E8M0, /* a power of two */
    DSV4_I32,
    DSV4_I64,
    /* GGUF's block formats, which carry their own scales. */
    DSV4_Q8_0,
    DSV4_MXFP4,
    DSV4_Q2_K,
    DSV4_Q4_K,
    DSV4_Q5_K,
    DSV4_Q6_K,
    DSV4_IQ2_XXS,
    DSV4_IQ2_XS,
    DSV4_IQ2_S,
    DSV4_IQ3_XXS,
    DSV4_IQ3_S,
    DSV4_IQ1_S,
    DSV4_IQ1_M,
    DSV4_IQ4_NL,
    DSV4_IQ4_XS,
    DSV4_Q3_K,
    DSV4_Q4_0,
    DSV4_Q5_0,
    DSV4_MXFP8,
    DSV4_NVFP4,       /* as E2M1, with FP8 scales */
    DSV4_OTHER_DTYPE, /* legal in a file, but no model of ours reads it */
    DSV4_DTYPE_COUNT,
} dsv4_dtype;

typedef struct {
    const char *name;
    size_t block_values, block_bytes; /* a row is a whole number of blocks */
    int gguf_id;                      /* or -1 */
    /* A block's floating-point scales, at one of its ends: an exponent, or the halves d and dmin.
     */
    size_t scale_at, scale_bytes;
} dsv4_dtype_info;

extern const dsv4_dtype_info dsv4_dtypes[DSV4_DTYPE_COUNT];

static inline size_t dsv4_dtype_bytes(dsv4_dtype type, size_t values)
{
    return values / dsv4_dtypes[type].block_values * dsv4_dtypes[type].block_bytes;
}

static inline bool dsv4_is_block_format(dsv4_dtype type)
{
    return dsv4_dtypes[type].block_values >= 32;
}

/* Whether it needs a tensor of scales beside it. */
static inline bool dsv4_has_scales_apart(dsv4_dtype type)
{
    return type == DSV4_E4M3 || type == DSV4_E2M1 || type == DSV4_NVFP4;
}

#endif
