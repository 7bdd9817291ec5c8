/* The bytes of a number, a boolean or null. A digit is allowed only if some number within the
 * bounds starts so, and needs no exponent. */
#ifndef DSV4_RANK_SAMPLE_CONSTRAIN_MATCH_SCALAR_H
#define DSV4_RANK_SAMPLE_CONSTRAIN_MATCH_SCALAR_H

#include "rank/sample/constrain/match/cursor.h"

/* Both are false if no branch takes the byte. The second then leaves the cursor as it was. */
bool dsv4_begin_scalar(dsv4_cursor_store *store, dsv4_cursor *cursor, uint8_t byte);
bool dsv4_scalar_step(dsv4_cursor_store *store, dsv4_cursor *cursor, uint8_t byte);

/* The branches that may end here. */
dsv4_branches dsv4_scalar_endings(dsv4_cursor_store *store, const dsv4_cursor *cursor);

#endif
