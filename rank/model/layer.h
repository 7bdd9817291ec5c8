/* The forward pass of one layer, and of the head, written against the table of operations. */
#ifndef DSV4_RANK_MODEL_LAYER_H
#define DSV4_RANK_MODEL_LAYER_H

#include "rank/model/state.h"
#include "rank/model/weights.h"

/* A step's activations, in back-end memory. Each has one item for every row. */
typedef struct {
    dsv4_backend *backend;
    dsv4_product *group_products; /* host memory: [out_groups] */
    float *streams;               /* [DSV4_STREAMS][hidden] */
    float *mix;                   /* [DSV4_MIX_SIZE] */
    float *x, *y;                 /* [hidden]: a sublayer's input and output */
    float *query;                 /* [query_rank] */
    float *key_value;             /* [head_size] */
    float *heads;                 /* [heads][head_size] */
    float *groups;                /* [out_groups][out_rank] */
    float *index_queries;         /* [index_heads][index_size] */
    float *index_weights;         /* [index_heads] */
    int32_t *picks;               /* [index_picks] */
    float *router_logits;         /* [experts] */
    int32_t *chosen;              /* [active_experts] */
    float *chosen_weights;        /* [active_experts] */
} dsv4_workspace;

dsv4_status dsv4_workspace_plan(dsv4_backend *backend, size_t rows, dsv4_arena *arena,
                                dsv4_workspace *out, dsv4_error *err);

typedef struct {
    dsv4_layer_config config;
    dsv4_layer_weights weights;
    const dsv4_layer_state *state;
    dsv4_cache_format entry_format, key_format;
    const float *frequencies;
} dsv4_layer;

/* Takes work->streams through the layer, and adds the rows to its state. */
void dsv4_layer_forward(const dsv4_layer *layer, const dsv4_workspace *work, dsv4_rows rows);

/* logits[rows][vocabulary] from streams[rows] */
void dsv4_head_forward(const dsv4_head_weights *head, const dsv4_workspace *work, size_t rows,
                       const float *streams, float *logits);

#endif
