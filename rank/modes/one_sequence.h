/* For the modes with one sequence: runs it, and logs how far a long prompt has got. */
#ifndef DSV4_RANK_MODES_ONE_SEQUENCE_H
#define DSV4_RANK_MODES_ONE_SEQUENCE_H

#include "rank/engine/executor/control.h"

/* As dsv4_replicas_run, for an engine whose only sequence has `tokens` of its prompt to compute. */
dsv4_status dsv4_run_with_progress(dsv4_executor *executor, dsv4_engine *engine, size_t tokens,
                                   dsv4_status (*before_step)(void *, dsv4_error *), void *context,
                                   dsv4_error *err);

/* Gives the logits of all the tokens to hooks->on_scores, whose sequence has this `owner`.
 * `step_rows` is NULL, or has the size of each step. */
dsv4_status dsv4_score_tokens(dsv4_executor *executor, dsv4_engine *engine,
                              const dsv4_tokens *tokens, const size_t *step_rows,
                              const dsv4_sequence_hooks *hooks, void *owner, dsv4_error *err);

#endif
