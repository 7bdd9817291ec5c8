/* Which tensors the model has, and their shapes. Faults are kept in the loader. */
#ifndef DSV4_RANK_MODEL_WEIGHTS_H
#define DSV4_RANK_MODEL_WEIGHTS_H

#include "rank/model/layer.h"
#include "rank/model/loader.h"

dsv4_matrix dsv4_load_embedding(dsv4_loader *loader);
dsv4_head_weights dsv4_load_head(dsv4_loader *loader);

/* `experts` is room for shape.experts + 1, or NULL when only measuring. */
dsv4_layer_weights dsv4_load_layer(dsv4_loader *loader, size_t layer, dsv4_expert *experts);

typedef struct {
    size_t layer_count;
    dsv4_weight_sizes embedding, head, layers[DSV4_MAX_LAYERS];
    uint64_t stage_working; /* what every stage takes, whichever layers it has */
    double routed_share;    /* of the routed experts, how much one token reads */
} dsv4_model_sizes;

/* Checks every tensor's name, shape and type, and reads none of them. */
dsv4_status dsv4_measure_model(const dsv4_checkpoint *checkpoint, dsv4_model_sizes *out,
                               dsv4_error *err);

#endif
