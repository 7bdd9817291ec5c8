/* Times steps of a synthetic model on the current GPU, whole and kernel by kernel. */
#ifndef DSV4_TESTS_GPU_BENCH_STEPS_H
#define DSV4_TESTS_GPU_BENCH_STEPS_H

#include "rank/model/load/synthetic.h"

typedef struct {
    dsv4_synthetic model;
    int64_t depth, chunk, repetitions;
} dsv4_step_bench;

/* For steps of 1, 8, 64... tokens and of a chunk, at the depth. The caller releases *out. */
dsv4_status dsv4_time_steps(const dsv4_step_bench *bench, json_t **out, dsv4_error *err);

#endif
