/* DRY's sequence breakers, from strings to the tokens that can spell them. */
#ifndef DSV4_RANK_API_BREAKERS_H
#define DSV4_RANK_API_BREAKERS_H

#include "base/buffer.h"
#include "io/text/tokenizer.h"
#include "rank/api/sampling_flags.h"

/* Appends dsv4_breaker values, sorted by their first token. Without a tokenizer (NULL) there are
 * none, and giving some is refused; so are more values than there are tokens. The caller frees
 * `out`, empty at first, whether or not this succeeds. */
dsv4_status dsv4_collect_breakers(const dsv4_sampling_flags *flags, const dsv4_tokenizer *tokenizer,
                                  size_t vocabulary, dsv4_buffer *out, dsv4_error *err);

#endif
