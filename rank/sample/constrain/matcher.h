/* Follows one reply through its grammar, token by token. What it allows depends on the grammar and
 * the tokens alone. It knows nothing of end tokens, but only whether the reply may end. */
#ifndef DSV4_RANK_SAMPLE_CONSTRAIN_MATCHER_H
#define DSV4_RANK_SAMPLE_CONSTRAIN_MATCHER_H

#include "rank/sample/constrain/masker.h"

/* Zero-initialised, it has no grammar, and can only be freed. */
typedef struct {
    dsv4_grammar *grammar;
    dsv4_masker *masker; /* borrowed */
    dsv4_cursor_store store;
    dsv4_cursor cursor;
    size_t next_collection;
} dsv4_matcher;

/* Retains the grammar. It refuses one whose answer has been begun against it. The caller frees
 * `out` whether or not this succeeds. */
dsv4_status dsv4_matcher_init(dsv4_matcher *out, dsv4_grammar *grammar, dsv4_masker *masker,
                              bool in_reasoning, dsv4_error *err);
void dsv4_matcher_free(dsv4_matcher *matcher);

/* False if the token is not allowed, and then nothing has changed. */
bool dsv4_matcher_add(dsv4_matcher *matcher, int32_t token);
bool dsv4_matcher_add_byte(dsv4_matcher *matcher, uint8_t byte);

/* For looking ahead. A mark lasts until the next dsv4_matcher_settle. */
typedef struct {
    dsv4_cursor cursor;
    size_t used;
} dsv4_mark;

dsv4_mark dsv4_matcher_mark(const dsv4_matcher *matcher);
void dsv4_matcher_rewind(dsv4_matcher *matcher, const dsv4_mark *mark);

/* Now and then gives back the memory of earlier places. */
void dsv4_matcher_settle(dsv4_matcher *matcher);

bool dsv4_matcher_allows(dsv4_matcher *matcher, int32_t token);
bool dsv4_matcher_may_end(dsv4_matcher *matcher);

/* Whether any token can come, as in reasoning. */
bool dsv4_matcher_is_free(const dsv4_matcher *matcher);

/* Otherwise: a bit for each token that is allowed. The caller may change it until the masker's next
 * use. */
uint64_t *dsv4_matcher_mask(dsv4_matcher *matcher);

/* The bytes that must come next, unless they are escaped or a colon is set off by a space. Returns
 * how many it has written. */
size_t dsv4_matcher_forced(dsv4_matcher *matcher, char *bytes, size_t most);

#endif
