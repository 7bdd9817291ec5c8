#include "base/dtype.h"

const dsv4_dtype_info dsv4_dtypes[DSV4_DTYPE_COUNT] = {
    [DSV4_F32] = {"F32", 1, 4},
    [DSV4_F16] = {"F16", 1, 2},
    [DSV4_BF16] = {"BF16", 1, 2},
    [DSV4_E4M3] = {"FP8", 1, 1},
    [DSV4_E2M1] = {"FP4", 2, 1},
    [DSV4_E8M0] = {"E8M0", 1, 1},
    [DSV4_I32] = {"I32", 1, 4},
    [DSV4_I64] = {"I64", 1, 8},
    [DSV4_Q8_0] = {"Q8_0", 32, 34},
    [DSV4_MXFP4] = {"MXFP4", 32, 17},
    [DSV4_Q2_K] = {"Q2_K", 256, 84},
    [DSV4_Q4_K] = {"Q4_K", 256, 144},
    [DSV4_Q5_K] = {"Q5_K", 256, 176},
    [DSV4_Q6_K] = {"Q6_K", 256, 210},
    [DSV4_IQ2_XXS] = {"IQ2_XXS", 256, 66},
    [DSV4_IQ2_XS] = {"IQ2_XS", 256, 74},
    [DSV4_IQ2_S] = {"IQ2_S", 256, 82},
    [DSV4_IQ3_XXS] = {"IQ3_XXS", 256, 98},
    [DSV4_IQ3_S] = {"IQ3_S", 256, 110},
    [DSV4_OTHER_DTYPE] = {"unsupported", 1, 1},
};
