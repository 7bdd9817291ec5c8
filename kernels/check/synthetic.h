/* Seeded random weights in every stored format. */
#ifndef DSV4_KERNELS_CHECK_SYNTHETIC_H
#define DSV4_KERNELS_CHECK_SYNTHETIC_H

#include "base/arena.h"
#include "kernels/matrix.h"

typedef struct {
    dsv4_dtype type, scale_type;
    size_t block_side; /* of FP8's scales */
} dsv4_weight_format;

enum { DSV4_WEIGHT_FORMATS = 27 };
extern const dsv4_weight_format dsv4_weight_formats[DSV4_WEIGHT_FORMATS];

/* The least number of columns, from `cols` on, that the format allows. */
size_t dsv4_fit_columns(dsv4_weight_format format, size_t cols);

/* Any finite codes, of magnitudes up to about 1, at odd addresses. Running out of memory shows in
 * the arena. */
dsv4_matrix dsv4_random_matrix(dsv4_arena *arena, uint64_t *seed, dsv4_weight_format format,
                               size_t rows, size_t cols);

#endif
