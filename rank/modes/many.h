/* What the modes that answer many requests have in common. */
#ifndef DSV4_RANK_MODES_MANY_H
#define DSV4_RANK_MODES_MANY_H

#include "io/text/prompt_flags.h"
#include "rank/api/admission.h"
#include "rank/api/schema_flags.h"
#include "rank/engine/executor/control.h"
#include "rank/engine/executor/speculation.h"
#include "rank/engine/scheduler/capacity.h"
#include "rank/modes/mode.h"

/* Zero-initialise it, and keep it where it is. */
typedef struct {
    int sample_on_all;
    dsv4_capacity_flags capacity_flags;
    dsv4_prompt_flags chat_flags;
    dsv4_sampling_flags sampling_flags;
    dsv4_schema_flags schema_flags;
    dsv4_speculation_flags speculation_flags;
    dsv4_executor_flags executor_flags;

    dsv4_executor executor;

    /* On rank 0. */
    dsv4_limits limits;
    dsv4_tokenizer *tokenizer;
    dsv4_chat_defaults chat;
    dsv4_sampler scratch;
    dsv4_grammar_cache grammars;
    dsv4_api_config api;
    dsv4_replicas replicas;
} dsv4_many;

/* The common part of a mode's `declare`. Its first flags continue the mode's own group. */
void dsv4_many_declare(dsv4_many *many, dsv4_flag_groups *groups);

/* Both are collective. After the first, rank 0 has its `api` and limits, and nothing is loaded;
 * after the second its engines. The caller closes `many` whether or not they succeed. */
dsv4_status dsv4_many_open(dsv4_many *many, dsv4_comm *comm, bool serves, dsv4_error *err);
dsv4_status dsv4_many_start(dsv4_many *many, dsv4_error *err);

/* On rank 0, between those: sets the limits anew, by what is known of the requests. */
dsv4_status dsv4_many_plan(dsv4_many *many, bool rates, size_t preambles, dsv4_error *err);

/* As dsv4_executor_close. */
void dsv4_many_close(dsv4_many *many, dsv4_status status, const dsv4_error *err);

#endif
