/* A model's description, checked and free of its file format. */
#ifndef DSV4_RANK_MODEL_CONFIG_H
#define DSV4_RANK_MODEL_CONFIG_H

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "kernels/shape.h"
#include "rank/model/step.h"

enum { DSV4_MAX_LAYERS = 256, DSV4_MAX_END_TOKENS = 8, DSV4_LARGEST_SIZE = 1 << 24 };

/* Where V4.1's forward pass departs from V4's, which has none of these. The rest of the code asks
 * for a trait, never for a version. */
typedef struct {
    bool carries_pre;       /* a sublayer weighs the streams as the one before it found */
    bool plain_queries;     /* a head's query is not normalised */
    bool keys_from_entries; /* and not from a compressor of their own */
    bool plain_compressors; /* no overlap, no position bias, and at ratio 1 no scores */
    bool narrow_rounding;   /* of whole vectors in shorter runs, and of entries to 4 bits */
    bool lone_expert_raw;   /* if a token has one routed expert, its weight is not normalised */
    bool taps_inputs;       /* DSpark reads what enters its target layers, not what leaves */
} dsv4_traits;

extern const dsv4_traits dsv4_v41_traits;

/* A layer with a ratio uses the entries, keys and top-k indices of the nearest layer at or before
 * it that makes them. In V4 that is always the layer itself. */
typedef struct {
    size_t ratio;             /* positions per compressed entry; 0 for a window alone */
    bool indexed;             /* it attends to top-k indices among the entries, not to all */
    bool hash_routed;         /* the token decides the experts */
    bool makes_compressed_kv; /* and, if it is indexed, keys */
    bool makes_topk;
    bool makes_candidates; /* the blocks of entries to which all later top-k indices are confined */
    uint64_t engram_rows;  /* of its table; 0 if it has none */
} dsv4_layer_config;

/* V4's layers are all of this kind. */
static inline dsv4_layer_config dsv4_private_layer(size_t ratio, bool indexed, bool hash_routed)
{
    return (dsv4_layer_config){ratio, indexed, hash_routed, ratio > 0, indexed};
}

/* Whether an entry also pools the group before its own. */
static inline bool dsv4_groups_overlap(const dsv4_traits *traits, const dsv4_layer_config *layer)
{
    return layer->indexed && !traits->plain_compressors;
}

/* If not, an entry is one token's values as they are. */
static inline bool dsv4_pools(const dsv4_traits *traits, const dsv4_layer_config *layer)
{
    return layer->ratio > 1 || !traits->plain_compressors;
}

enum { DSV4_MAX_NGRAM = 16, DSV4_MAX_ENGRAM_HEADS = 64 };

/* All zero in a model without Engram layers. */
typedef struct {
    size_t ngram;         /* the longest run of tokens that is hashed */
    size_t heads;         /* rows that are fetched for each length from 2 to `ngram` */
    size_t row_size;      /* so shape.engram_width = (ngram - 1) * heads * row_size */
    uint64_t least_prime; /* this and the next: 0 for GGUF, which stores what follows from them */
    size_t classes;       /* of the token map */
    int32_t pad_token;
} dsv4_engram_config;

/* The rows that a token fetches from one table. */
static inline size_t dsv4_engram_columns(const dsv4_engram_config *engram)
{
    return (engram->ngram - 1) * engram->heads;
}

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
    size_t tap_count, taps[DSV4_MAX_TAPS]; /* the layers whose streams it reads, ascending */
    size_t experts, active_experts;        /* of each block, for MTP too */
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
    dsv4_traits traits;
    dsv4_engram_config engram;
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
