/* Takes tensors from a checkpoint to a back end, checking each against the shape expected.
 * The first fault is kept and later calls do nothing, so a run of calls needs one check. */
#ifndef DSV4_RANK_MODEL_LOAD_LOADER_H
#define DSV4_RANK_MODEL_LOAD_LOADER_H

#include "kernels/backend.h"
#include "rank/model/load/zero_tail.h"

/* How much of a matrix a token reads. */
typedef enum {
    DSV4_USE_WHOLE,
    DSV4_USE_IF_ROUTED,
    DSV4_USE_ONE_ROW,
    DSV4_USE_IN_FILE, /* a few rows of an Engram table, which is never loaded */
    DSV4_USE_COUNT,
} dsv4_use;

/* Which matrices the back end repacks or uploads. The rest are read from the mapped file. */
typedef enum {
    DSV4_REPACK_NONE,
    DSV4_REPACK_DENSE,
    DSV4_REPACK_ALL,    /* but for those of which a token reads one row */
    DSV4_UPLOAD_TO_GPU, /* those too */
} dsv4_residency;

typedef struct {
    uint64_t bytes[DSV4_USE_COUNT];
    uint64_t working; /* the caches and buffers that go with them */
} dsv4_weight_sizes;

/* How many weights of each type lie in matrices that multiply tokens. */
typedef struct {
    double dense[DSV4_DTYPE_COUNT], routed[DSV4_DTYPE_COUNT];
} dsv4_census;

/* Which part of the matrices is loaded. Zeroed, it is all. */
typedef struct {
    size_t shard, shards;
    bool repeats_small; /* a GPU reads a small matrix sooner than it gathers the outputs */
} dsv4_sharding;

typedef struct {
    const dsv4_checkpoint *checkpoint;
    dsv4_backend *backend; /* NULL only checks and measures: nothing is loaded or returned */
    dsv4_arena *arena;     /* lasts as long as the back end */
    dsv4_residency residency;
    dsv4_sharding sharding;
    /* Optional. Told of the bytes repacked so far; a failure that it returns ends the load. */
    dsv4_status (*on_progress)(void *context, uint64_t repacked, dsv4_error *err);
    void *context;
    dsv4_error *err;

    dsv4_status status;
    dsv4_weight_sizes sizes;
    dsv4_census census;
    uint64_t repacked;
    bool experts_on_host; /* of the layer being loaded */
    size_t others_alike;  /* how many more matrices an assumed one is counted for */
    char prefix[64];      /* goes before every name */
    dsv4_zero_expert zero_expert;
} dsv4_loader;

/* An FP8 or FP4 matrix NAME.weight has its scales in NAME.scale. */
dsv4_matrix dsv4_load_matrix(dsv4_loader *loader, const char *name, size_t rows, size_t cols,
                             dsv4_use use);

/* Shards hold rows from a multiple of this on, which no tile and no block of scales straddles. */
enum { DSV4_SHARD_ROWS = 32 };

/* Only the rows of this shard, if the matrix has `unit` of them for each. */
dsv4_matrix dsv4_load_part(dsv4_loader *loader, const char *name, size_t rows, size_t cols,
                           dsv4_use use, size_t unit);

/* The left and right halves of a matrix of 2 * cols columns, copied into the loader's arena. */
void dsv4_load_halves(dsv4_loader *loader, const char *name, size_t rows, size_t cols,
                      dsv4_matrix halves[2]);

/* Small tensors become float32 in back-end memory. */
const float *dsv4_load_vector(dsv4_loader *loader, const char *name, size_t size);
const float *dsv4_load_table(dsv4_loader *loader, const char *name, size_t rows, size_t cols);

/* Two tables of one shape, multiplied value by value. */
const float *dsv4_load_table_product(dsv4_loader *loader, const char *first, const char *second,
                                     size_t rows, size_t cols);

/* A copy in back-end memory. */
const void *dsv4_load_copy(dsv4_loader *loader, const void *host, size_t bytes);

/* As int32 in back-end memory, each of which must be below `limit`. */
const int32_t *dsv4_load_indices(dsv4_loader *loader, const char *name, size_t rows, size_t cols,
                                 size_t limit);

#endif
