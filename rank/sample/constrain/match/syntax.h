/* A reply byte by byte: reasoning, then an answer in JSON or as text, or a block of tool calls. */
#ifndef DSV4_RANK_SAMPLE_CONSTRAIN_MATCH_SYNTAX_H
#define DSV4_RANK_SAMPLE_CONSTRAIN_MATCH_SYNTAX_H

#include "rank/sample/constrain/match/cursor.h"

/* False if memory runs out, or the grammar does not allow the start that it has been given. */
bool dsv4_begin_answer(dsv4_cursor_store *store, dsv4_cursor *cursor);

/* False if the byte is not allowed, which spoils the cursor. */
bool dsv4_syntax_step(dsv4_cursor_store *store, dsv4_cursor *cursor, uint8_t byte);

/* Whether the reply may end here. */
bool dsv4_syntax_may_end(dsv4_cursor_store *store, const dsv4_cursor *cursor);

/* In reasoning and in free text, any token can come. */
static inline bool dsv4_is_free(const dsv4_cursor *cursor)
{
    return cursor->place <= DSV4_AT_FREE_TEXT;
}

/* A quick test: the bytes that are false here are not allowed. NULL if any may be. */
const bool *dsv4_possible_bytes(const dsv4_cursor *cursor);

#endif
