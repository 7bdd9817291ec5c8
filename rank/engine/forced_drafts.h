/* Drafts that need no drafter: the text that a reply's constraint forces next, as the tokenizer
 * would cut it. They are checked like any others, since the model may cut it otherwise. */
#ifndef DSV4_RANK_ENGINE_FORCED_DRAFTS_H
#define DSV4_RANK_ENGINE_FORCED_DRAFTS_H

#include "io/text/tokenizer.h"
#include "rank/sample/reply.h"

/* Returns how many it has written, at most `most`. */
size_t dsv4_forced_drafts(dsv4_matcher *matcher, const dsv4_tokenizer *tokenizer, size_t most,
                          int32_t *drafts);

#endif
