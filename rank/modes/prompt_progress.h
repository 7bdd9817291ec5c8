/* For the modes with one sequence: runs it, and logs how far a long prompt has got. */
#ifndef DSV4_RANK_MODES_PROMPT_PROGRESS_H
#define DSV4_RANK_MODES_PROMPT_PROGRESS_H

#include "rank/engine/executor/control.h"

/* As dsv4_engine_run, for an engine whose only sequence has `tokens` of its prompt to compute. */
dsv4_status dsv4_run_with_progress(dsv4_executor *executor, dsv4_engine *engine, size_t tokens,
                                   dsv4_status (*before_step)(void *, dsv4_error *), void *context,
                                   dsv4_error *err);

#endif
