/* A back end that only adds up the memory that it is asked for.
 * It has no operation but `allocate`, whose result is not to be used, and needs no freeing. */
#ifndef DSV4_KERNELS_TALLY_H
#define DSV4_KERNELS_TALLY_H

#include "kernels/backend.h"

typedef struct {
    dsv4_backend base;
    uint64_t bytes;
} dsv4_tally;

static inline void *dsv4_tally_add(dsv4_backend *backend, size_t count, size_t item_bytes)
{
    ((dsv4_tally *)backend)->bytes += count * item_bytes;
    return backend;
}

static inline dsv4_tally dsv4_tally_start(dsv4_shape shape, const dsv4_backend_options *options)
{
    return (dsv4_tally){{{.allocate = dsv4_tally_add},
                         shape,
                         options->precision,
                         .shards = dsv4_max(options->shards, 1)}};
}

#endif
