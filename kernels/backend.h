/* A back end: the table of operations, with the memory and threads behind it. */
#ifndef DSV4_KERNELS_BACKEND_H
#define DSV4_KERNELS_BACKEND_H

#include "base/error.h"
#include "kernels/ops.h"

typedef enum { DSV4_BACKEND_CPU, DSV4_BACKEND_REF, DSV4_BACKEND_CUDA } dsv4_backend_kind;
typedef enum { DSV4_PRECISION_FAST, DSV4_PRECISION_F32 } dsv4_precision;

/* All give the same bits. The faster ones come first. */
typedef enum {
    DSV4_ISA_AUTO,
    DSV4_ISA_AVX512,
    DSV4_ISA_AVX2,
    DSV4_ISA_NEON,
    DSV4_ISA_PORTABLE
} dsv4_isa;

typedef struct {
    dsv4_backend_kind kind;
    dsv4_precision precision;
    dsv4_isa isa;
    size_t threads;
    size_t max_rows;               /* in one step */
    size_t max_entries;            /* that one selection chooses among */
    struct dsv4_profile *profile;  /* NULL, or where to record the operations' times */
    size_t shard, shards;          /* 0 shards mean 1 */
    const dsv4_exchange *exchange; /* borrowed, if there are several */

    /* For `cuda`. Only the last changes bits. */
    bool no_graphs, no_overlap, no_self_check;
    bool
        prefer_wide; /* use the kernels for many tokens even where they are slower, to check them */
    bool no_tensor_cores;
} dsv4_backend_options;

/* How often a step found an expert in a GPU's cache, and how often it read one from the host. */
typedef struct {
    uint64_t hits, misses;
} dsv4_expert_counts;

/* The first member of each back end's own state. One thread at a time may use it. */
struct dsv4_backend {
    dsv4_ops ops;
    dsv4_shape shape;
    dsv4_precision precision; /* in effect: `ref` knows only float32 */
    const char *name;         /* for people */
    const char *arithmetic;   /* differs between any two back ends whose bits can differ */
    void *stream;             /* the cudaStream_t of the operations; NULL on the host */
    const volatile dsv4_expert_counts *expert_counts; /* as far as a GPU has come; or NULL */
    size_t shard, shards;
};

/* NULL is allowed. */
static inline void dsv4_backend_free(dsv4_backend *backend)
{
    if (backend)
        backend->ops.destroy(backend);
}

/* Whether both this build and this processor have it. */
bool dsv4_isa_available(dsv4_isa isa);

#endif
