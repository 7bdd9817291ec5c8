/* A *probe* is work of a known size that can be timed again and again, on the device and threads
 * that a rank computes with. Its data is far larger than the caches, as a model's weights are. */
#ifndef DSV4_KERNELS_CHECK_PROBES_H
#define DSV4_KERNELS_CHECK_PROBES_H

#include "kernels/backend.h"

typedef enum {
    DSV4_PROBE_MEMORY,  /* the unit is a byte that is read */
    DSV4_PROBE_PRODUCT, /* a weight */
    /* For the rest it is one layer's call, at V4-Flash's sizes. */
    DSV4_PROBE_STREAMS,   /* into a sublayer and out of it */
    DSV4_PROBE_CACHES,    /* their update, with entries and keys */
    DSV4_PROBE_WINDOW,    /* attention to a full window */
    DSV4_PROBE_ATTENTION, /* to that and to all its top-k indices */
    DSV4_PROBE_SELECTION, /* among DSV4_PROBED_KEYS */
    DSV4_PROBE_KINDS,
} dsv4_probe_kind;

enum { DSV4_MOST_PROBED_ROWS = 256, DSV4_PROBED_KEYS = 4096 };
enum { DSV4_PROBED_WEIGHTS = 4096 * 4096 }; /* in one call */
extern const dsv4_shape dsv4_probed_shape;

typedef struct dsv4_probe dsv4_probe;

/* `type` matters to products alone. The caller frees *out whether or not this succeeds. */
dsv4_status dsv4_probe_open(dsv4_backend_options options, dsv4_probe_kind kind, dsv4_dtype type,
                            dsv4_probe **out, dsv4_error *err);
void dsv4_probe_free(dsv4_probe *probe); /* NULL is allowed */

/* Works on steps of `rows` tokens for some hundredths of a second, or for one step if that is
 * longer. *out is the mean time of a unit. */
dsv4_status dsv4_probe_time(dsv4_probe *probe, size_t rows, double *out, dsv4_error *err);

/* Keeps `threads` busy for a moment. *out is the share of that time in which they ran. */
dsv4_status dsv4_probe_cpu_share(size_t threads, double *out, dsv4_error *err);

#endif
