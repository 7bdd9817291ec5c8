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
    [DSV4_OTHER_DTYPE] = {"unsupported", 1, 1},
};
