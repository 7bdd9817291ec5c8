/* Holds a back end against `ref`, so that a wrong kernel never gives garbage silently. */
#ifndef DSV4_KERNELS_CHECK_SELF_CHECK_H
#define DSV4_KERNELS_CHECK_SELF_CHECK_H

#include "kernels/check/trials.h"

/* As dsv4_backend_create. */
typedef dsv4_status dsv4_backend_maker(const dsv4_shape *shape, const dsv4_backend_options *options,
                                       dsv4_backend **out, dsv4_error *err);

/* Fails unless a back end's results are close to those of `ref`, and the last `alone` rows have
 * the same bits by themselves as among the others. `tensor_cores` allows for BF16 factors.
 * Sublayers are instead compared with their own serial run, exactly. */
dsv4_status dsv4_examine(const dsv4_trial *trial, dsv4_backend *backend, dsv4_backend *ref,
                         bool tensor_cores, size_t alone, dsv4_error *err);

/* Examines every family and weight format, on small inputs, with back ends that it makes and frees.
 * It stops at the first that fails. */
dsv4_status dsv4_self_check(dsv4_backend_maker *make, dsv4_backend_maker *make_ref,
                            dsv4_backend_options options, dsv4_error *err);

#endif
