/* A *trial* runs one family of operations on seeded random input, on any back end, and brings the
 * results to the host. The self-check and the kernels' tests compare them. */
#ifndef DSV4_KERNELS_CHECK_TRIALS_H
#define DSV4_KERNELS_CHECK_TRIALS_H

#include "kernels/backend.h"
#include "kernels/check/synthetic.h"

typedef enum {
    DSV4_TRIAL_PRODUCTS, /* of activations that are exact in BF16, with a few huge channels */
    DSV4_TRIAL_EMBEDDING,
    DSV4_TRIAL_STREAMS, /* into them, through a norm, and out again */
    DSV4_TRIAL_ENGRAM_GATE,
    DSV4_TRIAL_MOVES, /* of items, into pages and out of them */
    DSV4_TRIAL_CACHES,
    DSV4_TRIAL_SELECTION, /* gives 1 for each entry or block that is chosen, and 0 for the others */
    DSV4_TRIAL_ATTENTION,
    DSV4_TRIAL_EXPERTS,
    DSV4_TRIAL_SUBLAYERS, /* two of them, as a GPU fuses, overlaps and replays their operations */
    DSV4_TRIAL_FAMILIES,
} dsv4_trial_family;

extern const char *const dsv4_trial_names[DSV4_TRIAL_FAMILIES];

typedef struct {
    dsv4_trial_family family;
    size_t rows; /* each of a sequence of its own */

    dsv4_weight_format format;
    size_t outputs, inputs, first_output; /* of a product */
    bool by_token;                        /* how experts are chosen */
    bool drafting;        /* among half of the shape's experts, half as many, with raw weights */
    uint64_t cache_bytes; /* unless 0, experts stay on the host, and each row first runs alone */
    bool serial;          /* sublayers wait after each operation */

    size_t position; /* of the first row; the others are at or before it */
    bool level;      /* all are at it */
    size_t ratio; /* 0; 4 with overlap and top-k indices, or any other without; for V4.1 1 or 2 */
    bool packed;

    /* V4.1's operands: carried weights, its roundings, plain compressors and queries, and
     * candidates, for which the shape must provide. */
    bool v41;
} dsv4_trial;

/* Whether `packed` matters. */
static inline bool dsv4_trial_has_caches(const dsv4_trial *trial)
{
    return trial->family >= DSV4_TRIAL_MOVES && trial->family <= DSV4_TRIAL_ATTENTION;
}

typedef struct {
    const float *values; /* [rows][width] */
    size_t width;
} dsv4_trial_results;

/* Runs rows [first, end) of the trial; the other rows' results mean nothing. The back end needs
 * room for its rows and entries, and keeps what is allocated. The results live in `arena`. After
 * a failure they mean nothing, and the back end can only be freed. */
dsv4_status dsv4_trial_run(const dsv4_trial *trial, dsv4_backend *backend, size_t first, size_t end,
                           dsv4_arena *arena, dsv4_trial_results *out, dsv4_error *err);

#endif
