/* From the speculation flags to a source of drafts. Rank 0's flags hold. */
#ifndef DSV4_RANK_ENGINE_EXECUTOR_SPECULATION_H
#define DSV4_RANK_ENGINE_EXECUTOR_SPECULATION_H

#include "rank/engine/executor/executor.h"

typedef struct {
    int type;
    int64_t least, most; /* negative: the default */
    const char *model, *script;
} dsv4_speculation_flags;

extern const dsv4_speculation_flags dsv4_default_speculation_flags;
extern const dsv4_option dsv4_speculation_options[];

/* Collective, between opening the executor and starting it. Sets executor->drafts on rank 0. */
dsv4_status dsv4_choose_drafts(const dsv4_speculation_flags *flags, dsv4_executor *executor,
                               dsv4_error *err);

#endif
