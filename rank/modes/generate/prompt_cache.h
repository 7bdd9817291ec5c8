/* The file of `generate --prompt-cache`, which holds the state after a prompt. For rank 0. */
#ifndef DSV4_RANK_MODES_GENERATE_PROMPT_CACHE_H
#define DSV4_RANK_MODES_GENERATE_PROMPT_CACHE_H

#include "base/options.h"
#include "io/text/tokens.h"
#include "rank/engine/executor/control.h"

/* Zero-initialise it. Without a path, the functions do nothing. It owns no memory. */
typedef struct {
    const char *path;
    bool read_only;

    dsv4_state_origin origin;
    size_t cached;    /* tokens of the prompt that were restored */
    bool is_outdated; /* the file has yet to get this prompt's state */
    dsv4_error fault; /* of the saving */
} dsv4_prompt_cache;

extern const dsv4_option dsv4_prompt_cache_options[];

/* Before the executor starts: refuses what can be refused by then. */
dsv4_status dsv4_prompt_cache_check(dsv4_prompt_cache *cache, const dsv4_executor *executor,
                                    dsv4_error *err);

/* Before the first step, once `origin` has its arithmetic. Refuses a file that turns out to be
 * damaged or of another arithmetic. */
dsv4_status dsv4_prompt_cache_restore(dsv4_prompt_cache *cache, dsv4_engine *engine,
                                      const dsv4_tokens *prompt, dsv4_error *err);

/* Saves once, as soon as the prefix cache has the whole prompt. A file that
 * cannot be written is no failure, and shows in `fault`. */
dsv4_status dsv4_prompt_cache_save(dsv4_prompt_cache *cache, dsv4_engine *engine,
                                   const dsv4_tokens *prompt, dsv4_error *err);

#endif
