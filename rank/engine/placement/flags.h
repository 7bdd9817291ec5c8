/* The flags that every mode has. */
#ifndef DSV4_RANK_ENGINE_PLACEMENT_FLAGS_H
#define DSV4_RANK_ENGINE_PLACEMENT_FLAGS_H

#include "base/options.h"
#include "rank/model/load/synthetic.h"

enum { DSV4_CHOICE_AUTO, DSV4_CHOICE_CPU, DSV4_CHOICE_REF, DSV4_CHOICE_CUDA };

typedef struct {
    /* Each rank goes by its own. */
    const char *model;
    dsv4_synthetic synthetic;
    int backend; /* a DSV4_CHOICE_ */
    int isa;     /* a dsv4_isa */
    int64_t threads;
    bool no_repack, no_graphs;
    double timeout;

    /* Rank 0's hold for the whole job. */
    int precision; /* a dsv4_precision */
    int no_cache_rounding;
    bool no_exact_tail;
    const char *split;
    int64_t shards, replicas;
    int64_t context, chunk;
    int64_t host_expert_layers; /* negative: as few as will do */
    int transport;              /* a dsv4_transport */
} dsv4_executor_flags;

extern const dsv4_executor_flags dsv4_default_executor_flags;
extern const dsv4_option dsv4_executor_options[];

#endif
