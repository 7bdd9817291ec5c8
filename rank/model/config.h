/* A model's description, checked and free of its file format. */
#ifndef DSV4_RANK_MODEL_CONFIG_H
#define DSV4_RANK_MODEL_CONFIG_H

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "kernels/shape.h"
#include "rank/model/step.h"

enum { DSV4_MAX_LAYERS = 256, DSV4_MAX_END_TOKENS = 8, DSV4_LARGEST_SIZE = 1 << 24 };

typedef struct {
    size_t ratio;     /* positions per compressed entry; 0 for a window alone */
    bool indexed;     /* its groups overlap, and an indexer chooses among its entries */
    bool hash_routed; /* the token decides the experts */
} dsv4_layer_config;

typedef struct {
    double theta;
    double yarn_factor; /* 1 for none */
    double original_positions, beta_fast, beta_slow;
} dsv4_rope_config;

typedef enum { DSV4_NO_DRAFTER, DSV4_MTP, DSV4_DSPARK } dsv4_drafter_kind;
extern const char *const dsv4_drafter_names[];

/* The taps together are no wider than the streams. */
enum { DSV4_MAX_DRAFT_BLOCKS = 8, DSV4_MAX_TAPS = DSV4_STREAMS };

typedef struct {
    dsv4_drafter_kind kind;
    size_t blocks; /* layers of its own, each with a window alone */
    /* The rest is DSpark's. */
    size_t block; /* tokens that one pass drafts */
    size_t markov_rank;
    int32_t noise_token;
    size_t tap_count, taps[DSV4_MAX_TAPS]; /* the layers whose output it reads, ascending */
} dsv4_drafter_config;

static inline size_t dsv4_most_drafts(const dsv4_drafter_config *drafter)
{
    return drafter->kind == DSV4_DSPARK ? drafter->block : (size_t)DSV4_MAX_DRAFTS;
}

/* In a round, unless a flag says otherwise. */
static inline size_t dsv4_usual_drafts(const dsv4_drafter_config *drafter)
{
    return drafter->kind == DSV4_DSPARK ? drafter->block : drafter->kind == DSV4_MTP ? 3 : 0;
}

typedef struct {
    dsv4_shape shape;
    size_t layer_count, context;
    size_t draft_layers;         /* not run, though a GGUF file numbers them on from the others */
    dsv4_drafter_config drafter; /* the one in use; none as a model is opened */
    dsv4_layer_config layers[DSV4_MAX_LAYERS];
    dsv4_rope_config window_rope, compressed_rope; /* for layers of ratio 0, and the others */
    size_t fp8_block_rows, fp8_block_cols;         /* 0 for GGUF, which has no FP8 */
    size_t end_token_count;
    int32_t end_tokens[DSV4_MAX_END_TOKENS];
} dsv4_config;

/* Refuses sizes that contradict one another. */
dsv4_status dsv4_config_check(const dsv4_config *config, dsv4_error *err);

/* out[rope_size / 2] */
void dsv4_rope_frequencies(const dsv4_rope_config *rope, size_t rope_size, float *out);

#endif
