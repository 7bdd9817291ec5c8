/* The characters of a string, a key or a raw value. A byte is allowed only if some character that
 * starts so is. */
#ifndef DSV4_RANK_SAMPLE_CONSTRAIN_MATCH_TEXT_H
#define DSV4_RANK_SAMPLE_CONSTRAIN_MATCH_TEXT_H

#include "rank/sample/constrain/match/levels.h"

/* False if there are no branches. */
bool dsv4_begin_text(dsv4_cursor *cursor, dsv4_branches branches, dsv4_text_syntax syntax,
                     dsv4_text_role role);

/* For any byte but one that ends the text. */
bool dsv4_text_step(dsv4_cursor_store *store, dsv4_cursor *cursor, uint8_t byte);

/* The branches of a value that may end here. */
dsv4_branches dsv4_text_endings(dsv4_cursor_store *store, const dsv4_cursor *cursor);

/* Keeps those of the branch's words in which `code` follows the first `bytes`. */
void dsv4_narrow_words(const dsv4_cursor_store *store, dsv4_branch *branch, size_t bytes,
                       dsv4_range codes);

/* Whether a string of `length` characters, at this state of the DFA, can end within `size`. */
static inline bool dsv4_fits_length(const uint32_t *shortest, size_t states, dsv4_range size,
                                    size_t state, size_t length)
{
    const uint32_t more =
        shortest[(length < size.least ? size.least - length : 0) * states + state];
    return more != DSV4_UNLIMITED && length + more <= size.most;
}

static inline size_t dsv4_dfa_class(const dsv4_grammar *grammar, const dsv4_dfa *dfa, uint32_t code)
{
    if (code < 128)
        return dfa->ascii_classes[code];
    const dsv4_class_run *runs = dsv4_grammar_at(grammar, dfa->runs.at);
    return runs[dsv4_run_of(runs, dfa->runs.count, code)].class_id;
}

#endif
