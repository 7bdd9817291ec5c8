/* The forward pass of one layer, and of the head, written against the table of operations.
 * Tensor shards all run it, and each has the whole streams and the whole KV cache. */
#ifndef DSV4_RANK_MODEL_LAYERS_LAYER_H
#define DSV4_RANK_MODEL_LAYERS_LAYER_H

#include "rank/model/kv_cache/kv_cache.h"
#include "rank/model/layers/products.h"
#include "rank/model/layers/workspace.h"

typedef struct {
    dsv4_matrix values; /* of the sublayer's input, or for keys perhaps of the entry */
    dsv4_matrix scores; /* no rows if nothing is pooled */
    const float *position_bias, *norm;
} dsv4_compressor_weights;

typedef struct {
    dsv4_mixer mixer;
    dsv4_matrix query_down, query_up, key_value, out_down, out_up;
    const float *query_norm, *key_value_norm, *sink;
    dsv4_compressor_weights compressor, key_compressor; /* layers that make entries, and keys */
    dsv4_matrix index_queries, index_weights;           /* layers that make top-k indices */
} dsv4_attention_weights;

typedef struct {
    dsv4_mixer mixer;
    dsv4_matrix router;
    const float *bias; /* one of these two */
    const int32_t *token_table;
    dsv4_expert *experts;                /* the routed ones, then the shared one */
    const dsv4_expert *resident_experts; /* the back end's copy */
    size_t active_experts;
} dsv4_mixture_weights;

/* The table itself stays in its file. */
typedef struct {
    dsv4_matrix keys_and_value;
    const float *gate; /* [DSV4_STREAMS][hidden] */
} dsv4_engram_weights;

typedef struct {
    dsv4_attention_weights attention;
    dsv4_mixture_weights mixture;
    dsv4_engram_weights engram;
} dsv4_layer_weights;

typedef struct {
    dsv4_mixer mixer;
    dsv4_matrix output;
} dsv4_head_weights;

typedef struct {
    dsv4_layer_config config;
    dsv4_layer_weights weights;
    const dsv4_layer_kv *kv;
    dsv4_traits traits;
    dsv4_cache_formats formats;
    const float *frequencies;
    bool confined;           /* its top-k indices lie in the candidates of an earlier layer */
    bool sees_whole_segment; /* as DSpark's slots do; they are then not added to the KV cache */
} dsv4_layer;

/* Starts the rows' streams. Only the first shard has the table. */
void dsv4_embed(const dsv4_matrix *table, const dsv4_workspace *work, dsv4_rows rows);

/* Gates work->engram_rows into the streams. */
void dsv4_layer_engram(const dsv4_layer *layer, const dsv4_workspace *work, size_t rows);

/* Adds the rows to the layer's KV cache, and takes the streams of the first `going` through it. */
void dsv4_layer_forward(const dsv4_layer *layer, const dsv4_workspace *work, dsv4_rows rows,
                        size_t going);

/* For a layer with a window alone: adds the rows whose attention input is in work->x, and no more.
 */
void dsv4_layer_remember(const dsv4_layer *layer, const dsv4_workspace *work, dsv4_rows rows);

/* logits[rows][vocabulary] from streams[rows] and carried[rows] */
void dsv4_head_forward(const dsv4_head_weights *head, const dsv4_workspace *work, size_t rows,
                       const float *streams, float *carried, float *logits);

#endif
