/* Products as the model asks for them: whole, though tensor shards may divide the matrix. */
#ifndef DSV4_RANK_MODEL_LAYERS_PRODUCTS_H
#define DSV4_RANK_MODEL_LAYERS_PRODUCTS_H

#include "kernels/backend.h"

/* y = matrix * x, with no gaps between the rows of either. */
dsv4_product dsv4_whole_product(const dsv4_matrix *matrix, const float *x, float *y);

/* This shard's part of a whole product. */
dsv4_product dsv4_own_product(const dsv4_backend *backend, dsv4_product whole);

/* Completes y[rows], of which each shard has computed its outputs of `matrix`. */
void dsv4_gather_outputs(dsv4_backend *backend, size_t rows, const dsv4_matrix *matrix, float *y);

/* Computes this shard's parts of up to DSV4_MAX_GATHERED whole products, and gathers the rest. */
void dsv4_multiply(dsv4_backend *backend, size_t rows, const dsv4_product *whole, size_t count);

void dsv4_apply(dsv4_backend *backend, size_t rows, const dsv4_matrix *matrix, const float *x,
                float *y);

#endif
