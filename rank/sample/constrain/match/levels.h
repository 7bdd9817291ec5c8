/* The stack of arrays and objects: which values, items and keys may come next. A function that
 * returns false has found no branch left, and has spoilt the level. */
#ifndef DSV4_RANK_SAMPLE_CONSTRAIN_MATCH_LEVELS_H
#define DSV4_RANK_SAMPLE_CONSTRAIN_MATCH_LEVELS_H

#include "rank/sample/constrain/match/cursor.h"

/* A top level that awaits a value of the node. */
dsv4_level dsv4_top_level(dsv4_cursor_store *store, dsv4_offset node);

/* The alternatives of these kinds that the awaited value may follow, each at its start. */
dsv4_branches dsv4_begin_value(dsv4_cursor_store *store, const dsv4_level *level, unsigned kinds);

/* Keeps the branches for which the value is right, as it has `ended` by those. It sorts them. */
void dsv4_end_value(dsv4_cursor_store *store, dsv4_level *level, dsv4_branches ended);

bool dsv4_open_level(dsv4_cursor_store *store, dsv4_level *level, dsv4_level_kind kind);
bool dsv4_close_level(dsv4_cursor_store *store, dsv4_level *level);

bool dsv4_await_item(dsv4_cursor_store *store, dsv4_level *level);

/* The object's branches that have room for another key, each at the start of that. */
dsv4_branches dsv4_begin_key(dsv4_cursor_store *store, const dsv4_level *level);

/* Whether one of the words in [first, end) is a property that may come now. */
bool dsv4_may_name(const dsv4_cursor_store *store, const dsv4_level *level,
                   const dsv4_branch *branch, size_t first, size_t end);

/* Awaits the value of the key that the cursor has read. */
bool dsv4_end_key(dsv4_cursor_store *store, dsv4_cursor *cursor);

/* The branch's word that is exactly the `bytes` so far, or NULL. */
static inline const dsv4_word *dsv4_whole_word(const dsv4_cursor_store *store,
                                               const dsv4_branch *branch, size_t bytes)
{
    const dsv4_word *words =
        dsv4_grammar_at(store->grammar, dsv4_alternative_of(store, branch)->words.at);
    return branch->first < branch->end && words[branch->first].text.count == bytes
               ? &words[branch->first]
               : NULL;
}

#endif
