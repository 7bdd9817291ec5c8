/* Models that need no files: the shapes and formats of DeepSeek's releases, with seeded weights. */
#ifndef DSV4_RANK_MODEL_LOAD_SYNTHETIC_H
#define DSV4_RANK_MODEL_LOAD_SYNTHETIC_H

#include <jansson.h>

#include "base/error.h"
#include "kernels/matrix.h"

#define DSV4_SYNTHETIC_NAMES "v4-flash|v4-pro|v41-flash|v4-mini"
#define DSV4_SMALLEST_SYNTHETIC "v4-mini"

typedef struct {
    const char *name;        /* NULL for a model that has files */
    int64_t layers, experts; /* 0 for all */
} dsv4_synthetic;

/* Refuses flags that name two models, or cut down one that has files. `path` is what -m gave. */
dsv4_status dsv4_synthetic_check(const dsv4_synthetic *choice, const char *path, dsv4_error *err);

/* What its config.json would say. The caller releases *out, which is NULL on failure. */
dsv4_status dsv4_synthetic_config(const dsv4_synthetic *choice, json_t **out, dsv4_error *err);

/* ---- synthetic_values.c. Values depend on a tensor's name, shape and type alone. ---- */

uint64_t dsv4_synthetic_seed(const char *name);

/* Of the codes and the scales together. */
size_t dsv4_synthetic_bytes(const dsv4_matrix *matrix);

/* Writes a matrix that is described but for its data into `room`, and points it there. It may
 * be a shard's part of one whose blocks of FP8 scales have `fp8_block_rows`. */
void dsv4_synthetic_fill(const char *name, size_t fp8_block_rows, uint8_t *room,
                         dsv4_matrix *matrix);

/* Likewise for one row of an Engram table. */
void dsv4_synthetic_fill_row(uint64_t table_seed, uint64_t number, uint8_t *room, dsv4_matrix *row);

/* out[rows][cols]: in each row, distinct numbers below `limit`. */
void dsv4_synthetic_indices(const char *name, size_t rows, size_t cols, size_t limit, int32_t *out);

#endif
