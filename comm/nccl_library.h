/* NCCL is large and optional, so it is loaded when it is first wanted. */
#ifndef DSV4_COMM_NCCL_LIBRARY_H
#define DSV4_COMM_NCCL_LIBRARY_H

#include <nccl.h>

#include "base/error.h"

#define DSV4_NCCL_FUNCTIONS(each)                                                    \
    each(GetVersion) each(GetErrorString) each(GetUniqueId) each(CommInitRankConfig) \
        each(CommGetAsyncError) each(CommAbort) each(Send) each(Recv) each(AllGather)

#define DSV4_NCCL_FIELD(name) __typeof__(nccl##name) *(name);
typedef struct {
    DSV4_NCCL_FUNCTIONS(DSV4_NCCL_FIELD)
} dsv4_nccl;

static inline dsv4_status dsv4_from_cuda(cudaError_t result, dsv4_error *err)
{
    return result == cudaSuccess
               ? DSV4_OK
               : DSV4_FAIL(err, "the GPU has failed: %s", cudaGetErrorString(result));
}

/* From $DSV4_NCCL_LIBRARY, or else wherever the loader finds it. It is never unloaded. */
dsv4_status dsv4_nccl_load(dsv4_nccl *out, dsv4_error *err);

#endif
