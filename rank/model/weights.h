/* Which tensors the model has, and their shapes. Faults are kept in the loader. */
#ifndef DSV4_RANK_MODEL_WEIGHTS_H
#define DSV4_RANK_MODEL_WEIGHTS_H

#include "rank/model/loader.h"

typedef struct {
    dsv4_matrix values, scores;
    const float *position_bias, *norm;
} dsv4_compressor_weights;

typedef struct {
    dsv4_mixer mixer;
    dsv4_matrix query_down, query_up, key_value, out_down, out_up;
    const float *query_norm, *key_value_norm, *sink;
    dsv4_compressor_weights compressor;     /* layers with a ratio */
    dsv4_compressor_weights key_compressor; /* this and the next two: indexed layers */
    dsv4_matrix index_queries, index_weights;
} dsv4_attention_weights;

typedef struct {
    dsv4_mixer mixer;
    dsv4_matrix router;
    const float *bias; /* one of these two */
    const int32_t *token_table;
    dsv4_expert *experts; /* the routed ones, then the shared one */
} dsv4_mixture_weights;

typedef struct {
    dsv4_attention_weights attention;
    dsv4_mixture_weights mixture;
} dsv4_layer_weights;

typedef struct {
    dsv4_mixer mixer;
    dsv4_matrix output;
} dsv4_head_weights;

dsv4_matrix dsv4_load_embedding(dsv4_loader *loader);
dsv4_head_weights dsv4_load_head(dsv4_loader *loader);

/* `experts` is room for shape.experts + 1, or NULL when only measuring. */
dsv4_layer_weights dsv4_load_layer(dsv4_loader *loader, size_t layer, dsv4_expert *experts);

typedef struct {
    size_t layer_count;
    dsv4_weight_sizes embedding, head, layers[DSV4_MAX_LAYERS];
    double routed_share; /* of the routed experts, how much one token reads */
} dsv4_model_sizes;

/* Checks every tensor's name, shape and type, and reads none of them. */
dsv4_status dsv4_measure_model(const dsv4_checkpoint *checkpoint, dsv4_model_sizes *out,
                               dsv4_error *err);

#endif
