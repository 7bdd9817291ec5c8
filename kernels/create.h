/* Makes a back end of the kind that is asked for. */
#ifndef DSV4_KERNELS_CREATE_H
#define DSV4_KERNELS_CREATE_H

#include "kernels/backend.h"

/* Plans all working memory. `cuda` uses the device that dsv4_gpu_open chose on this thread, and
 * first checks its kernels there. The caller frees *out, which is NULL on failure. */
dsv4_status dsv4_backend_create(const dsv4_shape *shape, const dsv4_backend_options *options,
                                dsv4_backend **out, dsv4_error *err);

/* Runs the kernels that `options` choose against `ref`, on small inputs, and names any fault. */
dsv4_status dsv4_check_kernels(dsv4_backend_options options, dsv4_error *err);

#endif
