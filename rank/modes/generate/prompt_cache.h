/* The file of `generate --prompt-cache`, which holds the state of slot 0 after a prompt. For rank
 * 0; the others run errands. */
#ifndef DSV4_RANK_MODES_GENERATE_PROMPT_CACHE_H
#define DSV4_RANK_MODES_GENERATE_PROMPT_CACHE_H

#include "base/options.h"
#include "io/text/tokens.h"
#include "rank/engine/executor/kv_transfer.h"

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

/* Before the first step. Refuses a file that turns out to be damaged or of another arithmetic. */
dsv4_status dsv4_prompt_cache_restore(dsv4_prompt_cache *cache, dsv4_executor *executor,
                                      const dsv4_tokens *prompt, dsv4_error *err);

/* When the whole prompt has been fed, and nothing after it. Only the first call counts. A file that
 * cannot be written is no failure, and shows in `fault`. */
dsv4_status dsv4_prompt_cache_save(dsv4_prompt_cache *cache, dsv4_executor *executor,
                                   const dsv4_tokens *prompt, dsv4_error *err);

#endif
