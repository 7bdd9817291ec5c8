/* Runs the cases of the CUDA kernels' tests, and counts them. A failure is printed at once. */
#ifndef DSV4_TESTS_GPU_KERNEL_CASES_H
#define DSV4_TESTS_GPU_KERNEL_CASES_H

#include "kernels/check/trials.h"

void record(dsv4_status status, const char *what, const dsv4_error *err);

/* Against `ref`, and the last `alone` rows against themselves in a step of one. */
void examine_in(dsv4_precision precision, const dsv4_shape *shape, dsv4_trial trial, size_t alone);

/* On tensor cores and plainly. The plain kernels read both kinds of cache. */
void examine(const dsv4_shape *shape, dsv4_trial trial);

/* model_shapes.c: at the shapes and formats of a synthetic model, as in "v4-pro:experts". */
void examine_model(const char *name_and_part);

/* Prints the counts. True if there were cases, and all passed. */
bool summarise(const char *device);

#endif
