/* What a job that runs many sequences at once plans its memory for. */
#ifndef DSV4_RANK_ENGINE_SCHEDULER_CAPACITY_H
#define DSV4_RANK_ENGINE_SCHEDULER_CAPACITY_H

#include "base/options.h"
#include "rank/model/step.h"

/* Zero-initialised, it holds the defaults. None changes a result. */
typedef struct {
    int64_t parallel, cache_tokens, prefixes;
} dsv4_capacity_flags;

extern const dsv4_option dsv4_capacity_options[];

typedef struct {
    size_t ranks, context, chunk, vocabulary;
    size_t most_drafts; /* in a round */
    bool serves;        /* it keeps conversations, and may rate prompts */
    bool rates;
    size_t preambles; /* that are to stay in the prefix cache at once */
} dsv4_capacity_facts;

/* Refuses a cache that a single sequence could overflow. */
dsv4_status dsv4_capacity_limits(const dsv4_capacity_flags *flags, dsv4_capacity_facts facts,
                                 dsv4_limits *out, dsv4_error *err);

/* For a job of one reply, whose prompt is among its `positions`. */
dsv4_limits dsv4_one_reply_limits(size_t prompt, size_t positions, size_t chunk,
                                  size_t most_drafts);

#endif
