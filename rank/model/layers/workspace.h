/* A step's activations, in back-end memory. Each has one item for every row. */
#ifndef DSV4_RANK_MODEL_LAYERS_WORKSPACE_H
#define DSV4_RANK_MODEL_LAYERS_WORKSPACE_H

#include "base/arena.h"
#include "kernels/backend.h"
#include "rank/model/config.h"

typedef struct {
    dsv4_backend *backend;
    dsv4_product *group_products; /* host memory: [out_groups] */
    float *streams;        /* [DSV4_STREAMS][hidden]; the rest of a cut follows the last row */
    float *carried;        /* [DSV4_STREAMS]; NULL if the model carries no weights */
    float *taps;           /* [the drafter's taps][hidden] */
    float *engram_rows;    /* [engram_width] */
    float *engram_kv;      /* [DSV4_STREAMS + 1][hidden] */
    float *mix;            /* [DSV4_MIX_SIZE] */
    float *x, *y;          /* [hidden]: a sublayer's input and output */
    float *query;          /* [query_rank] */
    float *key_value;      /* [head_size] */
    float *normed_entry;   /* [head_size]: what a key is made of */
    float *heads;          /* [this shard's heads][head_size] */
    float *groups;         /* [out_groups][out_rank] */
    float *index_queries;  /* [index_heads][index_size] */
    float *index_weights;  /* [index_heads] */
    int32_t *topk_indices; /* [index_topk] */
    int32_t *candidates;   /* [candidate_blocks] */
    float *router_logits;  /* [experts] */
    int32_t *chosen;       /* [active_experts] */
    float *chosen_weights; /* [active_experts] */
} dsv4_workspace;

/* `cut_bytes` is the most that a row takes at a cut. The back end and `arena` own the memory,
 * after a failure too. */
dsv4_status dsv4_workspace_plan(const dsv4_config *config, dsv4_backend *backend, size_t rows,
                                size_t cut_bytes, dsv4_arena *arena, dsv4_workspace *out,
                                dsv4_error *err);

#endif
