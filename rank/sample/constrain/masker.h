/* Finds all the tokens that may come at a cursor. What it caches changes only its speed.
 * One serves all of a rank's replies, on one thread. */
#ifndef DSV4_RANK_SAMPLE_CONSTRAIN_MASKER_H
#define DSV4_RANK_SAMPLE_CONSTRAIN_MASKER_H

#include "rank/sample/constrain/match/cursor.h"
#include "rank/sample/constrain/token_tries.h"

/* Zero-initialised, it is not open, and can be freed. */
typedef struct dsv4_masker {
    dsv4_token_tries tries;
    uint64_t *mask;
    struct dsv4_mask_key *keys;
    uint64_t *cached;
} dsv4_masker;

/* From what dsv4_tokens_describe gives. The caller frees `out` whether or not this succeeds. */
dsv4_status dsv4_masker_open(const dsv4_buffer *description, dsv4_masker *out, dsv4_error *err);
void dsv4_masker_free(dsv4_masker *masker);

/* A bit for each token, valid until the next call. The cursor must not be free. */
uint64_t *dsv4_masker_find(dsv4_masker *masker, dsv4_cursor_store *store,
                           const dsv4_cursor *cursor);

#endif
