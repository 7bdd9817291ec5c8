/* Which tensors the model has, and their shapes. Faults are kept in the loader. */
#ifndef DSV4_RANK_MODEL_LAYERS_WEIGHTS_H
#define DSV4_RANK_MODEL_LAYERS_WEIGHTS_H

#include "rank/model/layers/layer.h"
#include "rank/model/load/loader.h"

dsv4_matrix dsv4_load_embedding(dsv4_loader *loader);
dsv4_head_weights dsv4_load_head(dsv4_loader *loader);

/* `experts` is room for shape.experts + 1, or NULL when only measuring. */
dsv4_layer_weights dsv4_load_layer(dsv4_loader *loader, size_t layer, dsv4_expert *experts);

typedef struct {
    dsv4_layer_weights blocks[DSV4_MAX_DRAFT_BLOCKS];
    dsv4_mixer mixer; /* before the trunk's output matrix */

    dsv4_matrix from_token, from_stream; /* MTP */
    const float *token_norm, *stream_norm;

    dsv4_matrix from_taps, markov_in, markov_out, confidence; /* DSpark */
    const float *tap_norm;
} dsv4_drafter_weights;

/* The config's drafter. `experts` is room for each of its blocks, or NULL when only measuring. */
dsv4_drafter_weights dsv4_load_drafter(dsv4_loader *loader, dsv4_expert *experts);

typedef struct {
    size_t layer_count;
    dsv4_weight_sizes embedding, head, layers[DSV4_MAX_LAYERS];
    dsv4_weight_sizes drafter;          /* on the last stage; zero if there is none */
    uint64_t stage_working;             /* what every stage takes, whichever layers it has */
    uint64_t received[DSV4_MAX_LAYERS]; /* the copy of a shared cache, for one that starts there */
    double routed_share;                /* of the routed experts, how much one token reads */
    dsv4_sharding sharding;
} dsv4_model_sizes;

/* Checks every tensor's name, shape and type, and loads none of them. */
dsv4_status dsv4_measure_model(const dsv4_checkpoint *checkpoint, dsv4_model_sizes *out,
                               dsv4_error *err);

/* Likewise for one shard's part. The first has the largest. */
dsv4_status dsv4_measure_shard(const dsv4_checkpoint *checkpoint, dsv4_sharding sharding,
                               dsv4_model_sizes *out, dsv4_error *err);

/* Of a model that has been measured. The head's census comes after the last layer's. */
void dsv4_take_census(const dsv4_checkpoint *checkpoint, dsv4_census out[DSV4_MAX_LAYERS + 1]);

/* Likewise adds the config's drafter to the sizes of a model. */
dsv4_status dsv4_measure_drafter(const dsv4_checkpoint *checkpoint, dsv4_model_sizes *sizes,
                                 dsv4_error *err);

#endif
