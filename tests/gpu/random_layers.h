/* Layers with random weights in the official checkpoint's formats, with ratios 4 and 128 in turn.
 */
#ifndef DSV4_TESTS_GPU_RANDOM_LAYERS_H
#define DSV4_TESTS_GPU_RANDOM_LAYERS_H

#include "rank/model/layer.h"

/* Zero-initialise it, and free its arena. */
typedef struct {
    dsv4_arena arena;
    dsv4_config config;
    dsv4_state state;
    dsv4_workspace work;
    dsv4_layer layers[DSV4_MAX_LAYERS];
    double dense_bytes, dense_weights;   /* of all the layers */
    double expert_bytes, expert_weights; /* of one routed expert */
} dsv4_random_layers;

dsv4_status dsv4_random_layers_make(dsv4_backend *backend, size_t count, const dsv4_limits *limits,
                                    dsv4_random_layers *out, dsv4_error *err);

/* In back-end memory: `centre` plus or minus up to `spread`. */
float *dsv4_random_vector(dsv4_backend *backend, dsv4_arena *arena, size_t count, float centre,
                          float spread);

#endif
