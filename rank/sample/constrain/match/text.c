#include "rank/sample/constrain/match/text.h"

#include <string.h>

#include "base/util.h"
#include "io/text/keyed_hash.h"
#include "io/text/unicode.h"

/* What is unfinished. The first three are UTF-8 of that many bytes. */
enum { WHOLE, UTF8_2 = 2, UTF8_3, UTF8_4, ESCAPE, HEX, SECOND_BACKSLASH, SECOND_U };
enum { FIRST_LOW_SURROGATE = 0xdc00, FIRST_ASTRAL = 0x10000 };

bool dsv4_begin_text(dsv4_cursor *cursor, dsv4_branches branches, dsv4_text_syntax syntax,
                     dsv4_text_role role)
{
    cursor->place = DSV4_AT_TEXT;
    cursor->branches = branches;
    cursor->text = (dsv4_text_cursor){.hash = 1, .syntax = (uint8_t)syntax, .role = (uint8_t)role};
    return branches.count > 0;
}

/* ---- what a branch allows ---- */

/* -1 if the word ends there. */
static int64_t code_in(const dsv4_grammar *grammar, const dsv4_word *word, size_t bytes)
{
    if (word->text.count == bytes)
        return -1;
    const char *at = (const char *)dsv4_grammar_at(grammar, word->text.at) + bytes;
    return (unsigned char)*at < 0x80 ? *at : dsv4_utf8_decode(at, word->text.count - bytes).code;
}

static uint32_t first_from(const dsv4_grammar *grammar, const dsv4_word *words, uint32_t first,
                           uint32_t end, size_t bytes, int64_t code)
{
    while (first < end) {
        const uint32_t middle = first + (end - first) / 2;
        if (code_in(grammar, &words[middle], bytes) < code)
            first = middle + 1;
        else
            end = middle;
    }
    return first;
}

void dsv4_narrow_words(const dsv4_cursor_store *store, dsv4_branch *branch, size_t bytes,
                       dsv4_range codes)
{
    const dsv4_grammar *grammar = store->grammar;
    const dsv4_word *words = dsv4_grammar_at(grammar, dsv4_alternative_of(store, branch)->words.at);
    branch->first = first_from(grammar, words, branch->first, branch->end, bytes, codes.least);
    branch->end = first_from(grammar, words, branch->first, branch->end, bytes, codes.most + 1);
}

static uint32_t next_state(const dsv4_grammar *grammar, const dsv4_alternative *a, size_t state,
                           size_t class_id, size_t length)
{
    const dsv4_dfa *dfa = dsv4_grammar_at(grammar, a->dfa);
    const uint32_t next =
        ((const uint16_t *)dsv4_grammar_at(grammar, dfa->next))[state * dfa->classes + class_id];
    return !a->detail || dsv4_fits_length(dsv4_grammar_at(grammar, a->detail), dfa->states, a->size,
                                          next, length + 1)
               ? next
               : DSV4_DEAD_STATE;
}

/* A state that one of the codes leads to. */
static uint32_t state_after(const dsv4_grammar *grammar, const dsv4_alternative *a, size_t state,
                            size_t length, dsv4_range codes)
{
    if (!a->dfa)
        return a->kind == DSV4_OBJECTS || length < a->size.most;
    const dsv4_dfa *dfa = dsv4_grammar_at(grammar, a->dfa);
    if (codes.least == codes.most)
        return next_state(grammar, a, state, dsv4_dfa_class(grammar, dfa, codes.least), length);
    const dsv4_class_run *runs = dsv4_grammar_at(grammar, dfa->runs.at);
    uint32_t next = DSV4_DEAD_STATE;
    for (size_t i = dsv4_run_of(runs, dfa->runs.count, codes.least);
         !next && i < dfa->runs.count && runs[i].first <= codes.most; i++)
        next = next_state(grammar, a, state, runs[i].class_id, length);
    return next;
}

static bool advance(const dsv4_cursor_store *store, const dsv4_cursor *cursor, dsv4_branch *branch,
                    dsv4_range codes)
{
    const dsv4_alternative *a = dsv4_alternative_of(store, branch);
    if (branch->state)
        branch->state = state_after(store->grammar, a, branch->state, cursor->text.length, codes);
    if (branch->first < branch->end)
        dsv4_narrow_words(store, branch, cursor->text.bytes, codes);
    if (branch->state || branch->first == branch->end)
        return branch->state;
    return a->kind != DSV4_OBJECTS ||
           dsv4_may_name(store, &cursor->level, branch, branch->first, branch->end);
}

/* Only a free string may escape what needs no escape, so that a name has one spelling. */
static bool advance_escaped(const dsv4_cursor_store *store, const dsv4_cursor *cursor,
                            dsv4_branch *branch, dsv4_range codes)
{
    static const dsv4_range ESCAPABLE[] = {
        {0, 0x1f}, {'"', '"'}, {'/', '/'}, {'\\', '\\'}, {0x7f, DSV4_LAST_CODE}};
    const dsv4_alternative *a = dsv4_alternative_of(store, branch);
    if (a->kind == DSV4_STRINGS && !a->dfa)
        return advance(store, cursor, branch, codes);
    const dsv4_branch before = *branch;
    for (size_t i = 0; i < DSV4_COUNT(ESCAPABLE); i++) {
        const dsv4_range both = {(uint32_t)dsv4_max(codes.least, ESCAPABLE[i].least),
                                 (uint32_t)dsv4_min(codes.most, ESCAPABLE[i].most)};
        *branch = before;
        if (both.least <= both.most && advance(store, cursor, branch, both))
            return true;
    }
    return false;
}

static bool allows_any(const dsv4_cursor_store *store, const dsv4_cursor *cursor, uint32_t least,
                       uint32_t most)
{
    const dsv4_range codes = {least, most};
    DSV4_FOR_BRANCHES (branch, store, cursor->branches) {
        dsv4_branch copy = *branch;
        if (least <= most && (cursor->text.pending >= ESCAPE ? advance_escaped : advance)(
                                 store, cursor, &copy, codes))
            return true;
    }
    return false;
}

static bool add_character(dsv4_cursor_store *store, dsv4_cursor *cursor, uint32_t code)
{
    dsv4_text_cursor *text = &cursor->text;
    dsv4_branches kept = dsv4_new_branches(store, cursor->branches.count);
    dsv4_branch *next = dsv4_branches_in(store, kept);
    const dsv4_range codes = {code, code};
    DSV4_FOR_BRANCHES (branch, store, cursor->branches) {
        next[kept.count] = *branch;
        kept.count += text->pending >= ESCAPE
                          ? advance_escaped(store, cursor, &next[kept.count], codes)
                          : advance(store, cursor, &next[kept.count], codes);
    }
    cursor->branches = kept;
    text->pending = WHOLE;
    text->high_surrogate = 0;
    text->length++;
    text->bytes += code < 0x80 ? 1 : code < 0x800 ? 2 : code < FIRST_ASTRAL ? 3 : 4;
    text->hash = dsv4_hash_word(text->hash, code);
    text->hash ^= text->hash >> 32;
    return kept.count > 0;
}

/* ---- UTF-8 ---- */

static bool go_on_in_utf8(dsv4_cursor_store *store, dsv4_cursor *cursor)
{
    static const uint32_t LEAST[] = {[UTF8_2] = 0x80, [UTF8_3] = 0x800, [UTF8_4] = FIRST_ASTRAL};
    const dsv4_text_cursor *text = &cursor->text;
    if (text->lacks == 0)
        return add_character(store, cursor, text->code);
    const unsigned bits = 6u * text->lacks;
    const uint32_t least = (uint32_t)dsv4_max(text->code << bits, LEAST[text->pending]);
    const uint32_t most = ((text->code + 1) << bits) - 1;
    const bool meets_surrogates = most >= DSV4_FIRST_SURROGATE && most <= DSV4_LAST_SURROGATE;
    return allows_any(store, cursor, least,
                      meets_surrogates ? DSV4_FIRST_SURROGATE - 1
                                       : (uint32_t)dsv4_min(most, DSV4_LAST_CODE));
}

static bool begin_utf8(dsv4_cursor_store *store, dsv4_cursor *cursor, uint8_t byte)
{
    if (byte < 0xc2 || byte > 0xf4)
        return false;
    dsv4_text_cursor *text = &cursor->text;
    text->pending = byte < 0xe0 ? UTF8_2 : byte < 0xf0 ? UTF8_3 : UTF8_4;
    text->lacks = text->pending - 1;
    text->code = byte & 0x7fu >> text->pending;
    return go_on_in_utf8(store, cursor);
}

/* ---- escapes ---- */

static uint32_t code_of_pair(uint32_t high, uint32_t low)
{
    return FIRST_ASTRAL + ((high - DSV4_FIRST_SURROGATE) << 10) + low - FIRST_LOW_SURROGATE;
}

/* For the UTF-16 units in [least, most]. */
static bool allows_units(const dsv4_cursor_store *store, const dsv4_cursor *cursor, size_t least,
                         size_t most)
{
    const uint32_t high = cursor->text.high_surrogate;
    const uint32_t first = high ? FIRST_LOW_SURROGATE : DSV4_FIRST_SURROGATE;
    const uint32_t from = (uint32_t)dsv4_max(least, first),
                   to = (uint32_t)dsv4_min(most, first + 0x3ff);
    if (high)
        return from <= to &&
               allows_any(store, cursor, code_of_pair(high, from), code_of_pair(high, to));
    return allows_any(store, cursor, (uint32_t)least, (uint32_t)dsv4_min(most, first - 1)) ||
           allows_any(store, cursor, (uint32_t)dsv4_max(least, DSV4_LAST_SURROGATE + 1),
                      (uint32_t)most) ||
           (from <= to && allows_any(store, cursor, code_of_pair(from, FIRST_LOW_SURROGATE),
                                     code_of_pair(to, DSV4_LAST_SURROGATE)));
}

static bool begin_hex(const dsv4_cursor_store *store, dsv4_cursor *cursor)
{
    cursor->text.pending = HEX;
    cursor->text.lacks = 4;
    cursor->text.code = 0;
    return allows_units(store, cursor, 0, 0xffff);
}

static bool add_hex(dsv4_cursor_store *store, dsv4_cursor *cursor, uint8_t byte)
{
    dsv4_text_cursor *text = &cursor->text;
    const unsigned digit = byte - (unsigned)'0', letter = (byte | 0x20u) - 'a';
    if (digit > 9 && letter > 5)
        return false;
    const uint32_t unit = text->code = text->code << 4 | (digit <= 9 ? digit : 10 + letter);
    const unsigned bits = 4u * --text->lacks;
    if (!allows_units(store, cursor, unit << bits, ((unit + 1) << bits) - 1))
        return false;
    if (text->lacks > 0)
        return true;
    if (text->high_surrogate)
        return add_character(store, cursor, code_of_pair(text->high_surrogate, unit));
    if (unit < DSV4_FIRST_SURROGATE || unit > DSV4_LAST_SURROGATE)
        return add_character(store, cursor, unit);
    text->high_surrogate = (uint16_t)unit;
    text->pending = SECOND_BACKSLASH;
    return true;
}

static bool add_escaped(dsv4_cursor_store *store, dsv4_cursor *cursor, uint8_t byte)
{
    static const char LETTERS[] = "\"\\/bfnrt", MEANINGS[] = "\"\\/\b\f\n\r\t";
    const char *letter = memchr(LETTERS, byte, sizeof LETTERS - 1);
    return letter ? add_character(store, cursor, (uint32_t)MEANINGS[letter - LETTERS])
                  : byte == 'u' && begin_hex(store, cursor);
}

bool dsv4_text_step(dsv4_cursor_store *store, dsv4_cursor *cursor, uint8_t byte)
{
    dsv4_text_cursor *text = &cursor->text;
    switch (text->pending) {
    case WHOLE:
        if (byte >= 0x80)
            return begin_utf8(store, cursor, byte);
        if (byte != '\\' || text->syntax != DSV4_QUOTED)
            return (byte >= ' ' || text->syntax == DSV4_RAW) && add_character(store, cursor, byte);
        text->pending = ESCAPE;
        return allows_units(store, cursor, 0, 0xffff);
    case ESCAPE:
        return add_escaped(store, cursor, byte);
    case HEX:
        return add_hex(store, cursor, byte);
    case SECOND_BACKSLASH:
        text->pending = SECOND_U;
        return byte == '\\';
    case SECOND_U:
        return byte == 'u' && begin_hex(store, cursor);
    default:
        text->code = text->code << 6 | (byte & 0x3fu);
        text->lacks--;
        return (byte & 0xc0) == 0x80 && go_on_in_utf8(store, cursor);
    }
}

dsv4_branches dsv4_text_endings(dsv4_cursor_store *store, const dsv4_cursor *cursor)
{
    dsv4_branches ended = dsv4_new_branches(store, cursor->branches.count);
    DSV4_FOR_BRANCHES (branch, store, cursor->branches) {
        const dsv4_alternative *a = dsv4_alternative_of(store, branch);
        const dsv4_dfa *dfa = dsv4_grammar_at(store->grammar, a->dfa);
        const bool is_accepted =
            a->kind == DSV4_WORDS
                ? dsv4_whole_word(store, branch, cursor->text.bytes) != NULL
                : cursor->text.length >= a->size.least &&
                      (!a->dfa || ((const uint32_t *)dsv4_grammar_at(store->grammar,
                                                                     dfa->labels))[branch->state]);
        if (is_accepted && cursor->text.pending == WHOLE)
            dsv4_add_branch(store, &ended, *branch);
    }
    return ended;
}
