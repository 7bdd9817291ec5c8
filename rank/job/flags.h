/* The flags that every mode has. */
#ifndef DSV4_RANK_JOB_FLAGS_H
#define DSV4_RANK_JOB_FLAGS_H

#include "base/options.h"

enum { DSV4_CHOICE_AUTO, DSV4_CHOICE_CPU, DSV4_CHOICE_REF, DSV4_CHOICE_CUDA };

typedef struct {
    /* Each rank goes by its own. */
    const char *model;
    int backend; /* a DSV4_CHOICE_ */
    int isa;     /* a dsv4_isa */
    int64_t threads;
    bool no_repack;
    double timeout;

    /* Rank 0's hold for the whole job. */
    int precision; /* a dsv4_precision */
    int no_cache_rounding;
    const char *split;
    int64_t context, chunk;
} dsv4_engine_flags;

extern const dsv4_engine_flags dsv4_default_engine_flags;
extern const dsv4_option dsv4_engine_options[];

#endif
