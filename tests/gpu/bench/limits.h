/* What the current device can do at best, as measured on random data. Zeros would draw less power,
 * and so run at a higher clock. */
#ifndef DSV4_TESTS_GPU_BENCH_LIMITS_H
#define DSV4_TESTS_GPU_BENCH_LIMITS_H

#include "kernels/backend.h"

/* Bytes per second when reading a buffer of `bytes`, which the CUDA back end allocates. */
double dsv4_measure_bandwidth(dsv4_backend *backend, size_t bytes);

/* FLOP/s of `rounds` rounds of the BF16 mma.sync that the kernels use, on every multiprocessor. */
double dsv4_measure_mma_rate(dsv4_backend *backend, int rounds);

#endif
