/* The table of operations that the model is written against.
 *
 * Every pointer to activations, rows, caches or small weights is back-end memory, which only the
 * back end may touch. Operations take effect in the order of the calls, perhaps after they
 * return, and a fault shows only in `check`. A row's result depends on that row and its sequence's
 * history alone. */
#ifndef DSV4_KERNELS_OPS_H
#define DSV4_KERNELS_OPS_H

#include "base/error.h"
#include "kernels/cache.h"
#include "kernels/matrix.h"
#include "kernels/shape.h"

typedef struct {
    const dsv4_row *at;
    size_t count;
} dsv4_rows;

/* y[r][0:outputs] = matrix[first_output : first_output + outputs] * x[r]. Strides count floats. */
typedef struct {
    const dsv4_matrix *matrix;
    size_t first_output, outputs;
    const float *x;
    size_t x_stride;
    float *y;
    size_t y_stride;
} dsv4_product;

/* A hyper-connection. `fn` has DSV4_MIX_SIZE rows. At the model's end it has just the 4 of `pre`,
 * or none if `pre` is carried. */
typedef struct {
    dsv4_matrix fn;
    const float *base;  /* [fn.rows] */
    const float *scale; /* one each for pre, post and carry */
    const float *norm;  /* [hidden]; NULL leaves x without a norm */
} dsv4_mixer;

/* The last treatment of a vector that is to be cached: norm, rotation, rounding. */
typedef struct {
    const float *norm;        /* [format.size] */
    const float *frequencies; /* [rope_size / 2] */
    dsv4_cache_format format;
} dsv4_cache_recipe;

/* A pending item is values[n], then scores[n]. n is the entry's size, or with `overlap` twice
 * that: the first half serves the next group's entry and the second its own group's. */
typedef struct {
    dsv4_cache_recipe recipe;
    bool overlap;
    const float *position_bias; /* [ratio][n], added to the scores; or NULL */
    dsv4_ring pending;
    dsv4_paged entries; /* written by each row that finishes a group */

    /* Each is [rows][size], or NULL. */
    const float *pooled; /* stands in for what pooling would give, and then nothing is pending */
    float *normed;       /* receives the entry before its rotation; zero if the row finishes none */
} dsv4_compression;

enum { DSV4_MAX_COMPRESSIONS = 2 };

/* All that a layer remembers of a step's rows. */
typedef struct {
    dsv4_cache_recipe recipe;
    const float *vectors; /* [rows][head_size]; NULL leaves the window alone */
    dsv4_ring window;     /* its fresh items are written */
    size_t compression_count;
    dsv4_compression compressions[DSV4_MAX_COMPRESSIONS];
} dsv4_cache_update;

typedef struct {
    const float *queries; /* [rows][index_heads][index_size], before rotation and rounding */
    const float *weights; /* [rows][index_heads] */
    const float *frequencies;
    dsv4_cache_format format;
    dsv4_paged keys;
    int32_t *topk_indices; /* [rows][index_topk], ascending; a row fills as many as it can see */
    /* [rows][candidate_blocks] numbers of blocks of entries, ascending; or NULL. Unless they are
     * made here, the top-k indices must lie in them. */
    int32_t *candidates;
    bool makes_candidates;
} dsv4_selection;

typedef struct {
    size_t head_count; /* at most the shape's */
    float *heads;      /* [rows][head_count][head_size]: raw queries in, outputs out */
    const float *sink; /* [head_count] */
    const float *frequencies;
    dsv4_cache_format window_format, entry_format; /* both are packed, or neither */
    dsv4_ring window;
    dsv4_paged entries;          /* ratio 0: none */
    const int32_t *topk_indices; /* NULL: every entry */
    /* Each row sees the window that ends before its segment, and the whole segment. */
    bool whole_segment;
    bool plain_queries; /* they are not normalised */
} dsv4_attention;

typedef struct {
    size_t experts, active_experts; /* at most the shape's */
    bool raw_weights;               /* they are not divided by their sum */
    const float *logits;            /* [rows][experts] */
    const float *bias;              /* [experts], for choosing by score */
    const int32_t *table;           /* or [vocabulary][active_experts], for choosing by token */
    int32_t *chosen;                /* [rows][active_experts] */
    float *weights;                 /* likewise */
} dsv4_routing;

/* Shards divide all of a layer's experts alike, and hold no rows beyond their parts. */
typedef struct {
    dsv4_matrix gate, up, down;
} dsv4_expert;

typedef struct {
    const dsv4_expert *experts;          /* host memory: the routed ones, then the shared one */
    const dsv4_expert *resident_experts; /* a copy of that array in back-end memory */
    dsv4_routing routing;
    const float *x; /* [rows][hidden] */
    float *y;       /* likewise; a shard writes its part, as `down` is divided */
} dsv4_mixture;

/* Where a back end reads a matrix that it repacks or uploads. */
typedef struct {
    /* Optional: reads the bytes at matrix->data + offset without touching the mapping. */
    dsv4_status (*read)(const void *source, size_t offset, size_t bytes, void *to, dsv4_error *err);
    const void *source;
    bool stay_on_host; /* for a GPU to read over the bus */
} dsv4_matrix_source;

/* Layers whose routed experts stay on the host. */
typedef struct {
    const dsv4_expert *experts; /* [layers][routed + 1], as run_experts will be given them */
    size_t layers, routed;
    uint64_t cache_bytes; /* that a GPU has to spare for them */
} dsv4_host_experts;

typedef enum { DSV4_INTO_PAGES, DSV4_OUT_OF_PAGES } dsv4_direction;

typedef void dsv4_routine(void *context, size_t rows);

typedef struct dsv4_backend dsv4_backend;

typedef struct {
    void (*destroy)(dsv4_backend *);

    /* Zeroed memory that lasts as long as the back end. NULL when there is none left. */
    void *(*allocate)(dsv4_backend *, size_t count, size_t item_bytes);
    /* Both are done with `host` when they return. */
    void (*upload)(dsv4_backend *, void *to, const void *host, size_t bytes);
    void (*download)(dsv4_backend *, void *host, const void *from, size_t bytes);
    void (*copy)(dsv4_backend *, void *to, const void *from, size_t bytes);

    void (*wait)(dsv4_backend *);
    /* The first fault known so far, after which no result counts. It does not wait, but all
     * operations so far are then in the back end's stream. */
    dsv4_status (*check)(dsv4_backend *, dsv4_error *);

    /* Has the effect of routine(context, rows), which must call the same operations with the same
     * operands whenever its arguments are the same, and none that touch host memory or wait. */
    void (*repeat)(dsv4_backend *, dsv4_routine *routine, void *context, size_t rows);

    /* Lets the back end copy a matrix into its own form, which changes no bits. If it sets
     * matrix->repacked, it no longer reads matrix->data, nor any scales but FP8's. A GPU must be
     * given every matrix. */
    dsv4_status (*repack)(dsv4_backend *, dsv4_matrix *matrix, dsv4_matrix_source, dsv4_error *);

    /* Lets a GPU keep copies of those that are used most, which changes no bits. */
    void (*cache_experts)(dsv4_backend *, const dsv4_host_experts *);

    /* `carried` is [rows][4], or NULL in a model whose sublayers each use their own `pre`. */

    /* streams[r][each of 4] = table[token of r], and carried[r] = (1, 0, 0, 0) */
    void (*embed)(dsv4_backend *, dsv4_rows, const dsv4_matrix *table, float *streams,
                  float *carried);
    /* Finds the coefficients mix[r], and x[r] = norm(sum of pre[i] * streams[r][i]). That sum takes
     * carried[r] in place of `pre`, which then replaces it. */
    void (*mix_in)(dsv4_backend *, size_t rows, const dsv4_mixer *, const float *streams,
                   float *carried, float *mix, float *x);
    /* streams[r][j] = post[j] * y[r] + sum of carry[i][j] * streams[r][i] */
    void (*mix_out)(dsv4_backend *, size_t rows, const float *mix, const float *y, float *streams);

    /* out[r * stride + c] = the mean of streams[r][each of 4][c] */
    void (*tap)(dsv4_backend *, size_t rows, const float *streams, float *out, size_t stride);

    /* Engram. engram_kv[r] is a key for each stream and then a value, all of `hidden` floats. Each
     * stream gains as much of the value as it agrees with its key, under gate[4][hidden]. */
    void (*engram_gate)(dsv4_backend *, size_t rows, const float *gate, const float *engram_kv,
                        float *streams);

    /* No product reads what another one writes. */
    void (*multiply)(dsv4_backend *, size_t rows, const dsv4_product *, size_t count);
    void (*normalise)(dsv4_backend *, size_t rows, const float *weight, size_t size, float *x);

    void (*update_caches)(dsv4_backend *, dsv4_rows, const dsv4_cache_update *);
    void (*select)(dsv4_backend *, dsv4_rows, const dsv4_selection *);
    void (*attend)(dsv4_backend *, dsv4_rows, const dsv4_attention *);
    /* Moves the step's fresh items into their rings, once nothing needs the old ones. */
    void (*keep)(dsv4_backend *, dsv4_rows, const dsv4_cache_update *);

    /* For each row that finishes a group, copies its item between the pages and items[r]. */
    void (*move_items)(dsv4_backend *, dsv4_rows, const dsv4_paged *, dsv4_direction,
                       uint8_t *items);

    /* Routes the rows, and sums their experts' outputs. */
    void (*run_experts)(dsv4_backend *, dsv4_rows, const dsv4_mixture *);

    /* Every shard calls it, and receives the others' parts of up to DSV4_MAX_GATHERED arrays. */
    void (*gather)(dsv4_backend *, size_t rows, const dsv4_divided *, size_t count);
} dsv4_ops;

#endif
