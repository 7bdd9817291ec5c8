/* The engine's drafts: how many, from where, and what they cost. */
#ifndef DSV4_RANK_ENGINE_DRAFTING_H
#define DSV4_RANK_ENGINE_DRAFTING_H

#include "rank/engine/engine.h"

/* For each round of the step being planned. It is decided a round ahead, for a drafter on another
 * rank. */
size_t dsv4_count_next_drafts(dsv4_engine *engine);

/* Makes up to as many as each job's count, or those that a constraint forces. */
dsv4_status dsv4_make_drafts(dsv4_engine *engine, dsv4_sequence *const *sequences,
                             const dsv4_draft_job *jobs, size_t count, dsv4_error *err);

/* As soon as a step has come back. */
void dsv4_time_drafts(dsv4_engine *engine, const dsv4_flight *flight,
                      const dsv4_step_output *output);

#endif
