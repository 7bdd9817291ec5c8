#include "rank/sample/constrain/match/syntax.h"

#include <string.h>

#include "base/util.h"
#include "rank/sample/constrain/match/scalar.h"
#include "rank/sample/constrain/match/text.h"

/* A run of white space has room for a line's end and its indentation. */
enum { LINE_END_BYTES = 2, INDENT_BYTES = 8, LONGEST_RUN = 256 };
enum { STRING_KINDS = DSV4_WORDS | DSV4_STRINGS };

static bool go_to(dsv4_cursor *cursor, dsv4_cursor_place place)
{
    cursor->place = (uint16_t)place;
    cursor->spaces = 0;
    return true;
}

/* ---- the markup of tool calls ---- */

static const uint8_t *markup_text(const dsv4_cursor_store *store, dsv4_markup_text text)
{
    return dsv4_grammar_at(store->grammar, store->grammar->markup[text].at);
}

static bool await_markup(dsv4_cursor *cursor, uint32_t candidates, size_t matched)
{
    cursor->markup.candidates = candidates;
    cursor->markup.matched = (uint32_t)matched;
    return go_to(cursor, DSV4_AT_MARKUP);
}

/* For a text whose first `byte` has just been read. */
static bool await_rest(const dsv4_cursor_store *store, dsv4_cursor *cursor, dsv4_markup_text text,
                       uint8_t byte)
{
    const uint8_t *start = markup_text(store, text);
    const uint8_t *found = memchr(start, byte, store->grammar->markup[text].count);
    return await_markup(cursor, 1u << text, (size_t)(found + 1 - start));
}

static bool await_parameter(dsv4_cursor_store *store, dsv4_cursor *cursor)
{
    dsv4_level closed = cursor->level;
    const uint32_t closers =
        1u << DSV4_CLOSE_CALL | (closed.members == 0 ? 1u << DSV4_CLOSE_EMPTY_CALL : 0);
    const bool has_room = dsv4_begin_key(store, &cursor->level).count > 0;
    return await_markup(cursor,
                        (has_room ? 1u << DSV4_OPEN_PARAMETER : 0) |
                            (dsv4_close_level(store, &closed) ? closers : 0),
                        0);
}

static bool await_parameter_value(dsv4_cursor_store *store, dsv4_cursor *cursor)
{
    const bool takes_string = dsv4_begin_value(store, &cursor->level, STRING_KINDS).count > 0;
    const bool takes_json =
        dsv4_begin_value(store, &cursor->level, ~(unsigned)STRING_KINDS).count > 0;
    return await_markup(
        cursor,
        (takes_string ? 1u << DSV4_OPEN_STRING : 0) | (takes_json ? 1u << DSV4_OPEN_JSON : 0), 0);
}

static bool follow_markup(dsv4_cursor_store *store, dsv4_cursor *cursor, dsv4_markup_text text)
{
    dsv4_level *level = &cursor->level;
    switch (text) {
    case DSV4_OPEN_BLOCK:
        return await_markup(cursor, 1u << DSV4_OPEN_CALL, 0);
    case DSV4_OPEN_CALL:
        *level = dsv4_top_level(store, store->grammar->tools);
        return dsv4_begin_text(cursor, dsv4_begin_value(store, level, DSV4_WORDS), DSV4_ATTRIBUTE,
                               DSV4_OF_TOOL);
    case DSV4_AFTER_CALL_NAME:
        return dsv4_open_level(store, level, DSV4_CALL) && await_parameter(store, cursor);
    case DSV4_OPEN_PARAMETER:
        return dsv4_begin_text(cursor, dsv4_begin_key(store, level), DSV4_ATTRIBUTE, DSV4_OF_KEY);
    case DSV4_OPEN_STRING:
        return dsv4_begin_text(cursor, dsv4_begin_value(store, level, STRING_KINDS), DSV4_RAW,
                               DSV4_OF_VALUE);
    case DSV4_OPEN_JSON:
        return go_to(cursor, DSV4_AT_VALUE);
    case DSV4_CLOSE_PARAMETER:
        return await_parameter(store, cursor);
    case DSV4_CLOSE_BLOCK:
        return go_to(cursor, DSV4_AT_END);
    default:
        return await_markup(cursor,
                            1u << DSV4_CLOSE_BLOCK |
                                (store->grammar->makes_one_call ? 0 : 1u << DSV4_OPEN_CALL),
                            0);
    }
}

static bool step_in_markup(dsv4_cursor_store *store, dsv4_cursor *cursor, uint8_t byte)
{
    const uint32_t matched = cursor->markup.matched++;
    for (uint32_t left = cursor->markup.candidates; left; left &= left - 1) {
        const dsv4_markup_text text = (dsv4_markup_text)__builtin_ctz(left);
        if (markup_text(store, text)[matched] != byte)
            cursor->markup.candidates &= ~(1u << text);
        else if (matched + 1 == store->grammar->markup[text].count)
            return follow_markup(store, cursor, text);
    }
    return cursor->markup.candidates != 0;
}

/* Reasoning may speak of the markup. It ends only with a block's whole opener and the token of the
 * next tag, as the reply's parser also holds. */
static bool step_in_reasoning(const dsv4_cursor_store *store, dsv4_cursor *cursor, uint8_t byte)
{
    const dsv4_list opener = store->grammar->markup[DSV4_OPEN_BLOCK];
    const uint32_t matched = cursor->markup.matched;
    if (byte == DSV4_MARKUP_BYTE && matched == opener.count + 1)
        return await_rest(store, cursor, DSV4_OPEN_CALL, byte);
    if (byte == DSV4_MARKUP_BYTE)
        return await_rest(store, cursor, DSV4_OPEN_BLOCK, byte) && go_to(cursor, DSV4_AT_REASONING);
    const int wanted = matched < opener.count    ? markup_text(store, DSV4_OPEN_BLOCK)[matched]
                       : matched == opener.count ? '<'
                                                 : -1;
    cursor->markup.matched = matched > 0 && byte == wanted ? matched + 1 : 0;
    return true;
}

/* ---- values ---- */

static bool follow_value(dsv4_cursor *cursor)
{
    return cursor->level.kind == DSV4_CALL ? await_markup(cursor, 1u << DSV4_CLOSE_PARAMETER, 0)
                                           : go_to(cursor, DSV4_AT_COMMA);
}

static bool end_value(dsv4_cursor_store *store, dsv4_cursor *cursor, dsv4_branches ended)
{
    if (ended.count == 0)
        return false;
    dsv4_end_value(store, &cursor->level, ended);
    return follow_value(cursor);
}

static bool begin_value(dsv4_cursor_store *store, dsv4_cursor *cursor, uint8_t byte)
{
    dsv4_level *level = &cursor->level;
    if (byte == '"')
        return level->kind != DSV4_CALL &&
               dsv4_begin_text(cursor, dsv4_begin_value(store, level, STRING_KINDS), DSV4_QUOTED,
                               DSV4_OF_VALUE);
    if (byte == '{')
        return dsv4_open_level(store, level, DSV4_OBJECT) && go_to(cursor, DSV4_AT_FIRST_KEY);
    if (byte == '[')
        return dsv4_open_level(store, level, DSV4_ARRAY) && go_to(cursor, DSV4_AT_FIRST_ITEM);
    if (byte == '<')
        return level->kind == DSV4_TOP && store->grammar->tools &&
               await_rest(store, cursor, DSV4_OPEN_BLOCK, byte);
    return dsv4_begin_scalar(store, cursor, byte);
}

static bool end_quoted(dsv4_cursor_store *store, dsv4_cursor *cursor)
{
    if (cursor->text.role == DSV4_OF_VALUE)
        return end_value(store, cursor, dsv4_text_endings(store, cursor));
    if (cursor->text.role == DSV4_OF_KEY)
        return dsv4_end_key(store, cursor) &&
               (cursor->level.kind == DSV4_CALL ? await_parameter_value(store, cursor)
                                                : go_to(cursor, DSV4_AT_COLON));
    const dsv4_word *tool =
        dsv4_whole_word(store, dsv4_branches_in(store, cursor->branches), cursor->text.bytes);
    if (!tool)
        return false;
    cursor->level = dsv4_top_level(store, tool->node);
    return await_markup(cursor, 1u << DSV4_AFTER_CALL_NAME, 0);
}

/* Only the token after "</" shows whether that was text or the start of the closer. */
static bool step_in_parameter(dsv4_cursor_store *store, dsv4_cursor *cursor, uint8_t byte)
{
    dsv4_text_cursor *text = &cursor->text;
    if (byte == DSV4_MARKUP_BYTE) {
        if (text->closing != 2)
            return false;
        dsv4_branches ended = dsv4_new_branches(store, text->ended.count);
        DSV4_FOR_BRANCHES (branch, store, text->ended)
            dsv4_add_branch(store, &ended, *branch);
        return end_value(store, cursor, ended) &&
               await_rest(store, cursor, DSV4_CLOSE_PARAMETER, byte);
    }
    if (byte == '<')
        text->ended = dsv4_text_endings(store, cursor);
    text->closing = byte == '<' ? text->ended.count > 0 : byte == '/' && text->closing == 1 ? 2 : 0;
    return dsv4_text_step(store, cursor, byte) || text->closing > 0;
}

static bool step_in_text(dsv4_cursor_store *store, dsv4_cursor *cursor, uint8_t byte)
{
    const dsv4_text_cursor *text = &cursor->text;
    if (text->pending)
        return dsv4_text_step(store, cursor, byte);
    if (text->syntax == DSV4_RAW && cursor->level.kind == DSV4_CALL)
        return step_in_parameter(store, cursor, byte);
    return byte == '"' && text->syntax != DSV4_RAW ? end_quoted(store, cursor)
                                                   : dsv4_text_step(store, cursor, byte);
}

/* ---- what stands between values ---- */

static bool take_space(dsv4_cursor *cursor)
{
    const size_t indent = INDENT_BYTES * (size_t)cursor->level.depth;
    const size_t most = cursor->place == DSV4_AT_COLON ? 1 : LINE_END_BYTES + indent;
    return cursor->level.kind != DSV4_CALL && cursor->spaces++ < dsv4_min(most, LONGEST_RUN);
}

static bool step_between(dsv4_cursor_store *store, dsv4_cursor *cursor, uint8_t byte)
{
    dsv4_level *level = &cursor->level;
    const dsv4_cursor_place place = cursor->place;
    if (byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r')
        return take_space(cursor);
    if (byte == (level->kind == DSV4_ARRAY ? ']' : '}'))
        return (place == DSV4_AT_FIRST_ITEM || place == DSV4_AT_FIRST_KEY ||
                place == DSV4_AT_COMMA) &&
               level->kind != DSV4_TOP && dsv4_close_level(store, level) && follow_value(cursor);
    switch (place) {
    case DSV4_AT_FIRST_ITEM:
        return dsv4_await_item(store, level) && begin_value(store, cursor, byte);
    case DSV4_AT_VALUE:
        return begin_value(store, cursor, byte);
    case DSV4_AT_COLON:
        return byte == ':' && go_to(cursor, DSV4_AT_VALUE);
    case DSV4_AT_COMMA:
        if (byte != ',' || level->kind == DSV4_TOP)
            return false;
        return level->kind == DSV4_ARRAY
                   ? dsv4_await_item(store, level) && go_to(cursor, DSV4_AT_VALUE)
                   : dsv4_begin_key(store, level).count > 0 && go_to(cursor, DSV4_AT_KEY);
    default:
        return byte == '"' &&
               dsv4_begin_text(cursor, dsv4_begin_key(store, level), DSV4_QUOTED, DSV4_OF_KEY);
    }
}

bool dsv4_syntax_step(dsv4_cursor_store *store, dsv4_cursor *cursor, uint8_t byte)
{
    if (!dsv4_cursor_store_reserve(store))
        return false;
    switch (cursor->place) {
    case DSV4_AT_REASONING:
        return !store->grammar->tools || step_in_reasoning(store, cursor, byte);
    case DSV4_AT_FREE_TEXT:
        return byte != DSV4_MARKUP_BYTE || await_rest(store, cursor, DSV4_OPEN_BLOCK, byte);
    case DSV4_AT_TEXT:
        return step_in_text(store, cursor, byte);
    case DSV4_AT_SCALAR:
        return dsv4_scalar_step(store, cursor, byte) ||
               (end_value(store, cursor, dsv4_scalar_endings(store, cursor)) &&
                dsv4_syntax_step(store, cursor, byte));
    case DSV4_AT_MARKUP:
        return step_in_markup(store, cursor, byte);
    case DSV4_AT_END:
        return false;
    default:
        return step_between(store, cursor, byte);
    }
}

bool dsv4_begin_answer(dsv4_cursor_store *store, dsv4_cursor *cursor)
{
    const dsv4_grammar *grammar = store->grammar;
    if (!dsv4_cursor_store_reserve(store))
        return false;
    *cursor = (dsv4_cursor){.level = dsv4_top_level(store, grammar->answer),
                            .place = grammar->answer ? DSV4_AT_VALUE : DSV4_AT_FREE_TEXT};
    if (grammar->answer_kind == DSV4_ANSWER_CALLS)
        await_markup(cursor, 1u << DSV4_OPEN_BLOCK, 0);
    if (grammar->answer_kind == DSV4_ANSWER_TEXT)
        dsv4_begin_text(cursor, dsv4_begin_value(store, &cursor->level, STRING_KINDS), DSV4_RAW,
                        DSV4_OF_VALUE);
    const uint8_t *begun = dsv4_grammar_at(grammar, grammar->begun.at);
    for (size_t i = 0; i < grammar->begun.count; i++)
        if (!dsv4_syntax_step(store, cursor, begun[i]))
            return false;
    return true;
}

bool dsv4_syntax_may_end(dsv4_cursor_store *store, const dsv4_cursor *cursor)
{
    const bool is_at_top = cursor->level.kind == DSV4_TOP;
    if (!dsv4_cursor_store_reserve(store))
        return false;
    switch (cursor->place) {
    case DSV4_AT_REASONING:
        return store->grammar->answer_kind == DSV4_ANSWER_FREE;
    case DSV4_AT_TEXT:
        return is_at_top && cursor->text.syntax == DSV4_RAW &&
               dsv4_text_endings(store, cursor).count > 0;
    case DSV4_AT_SCALAR:
        return is_at_top && dsv4_scalar_endings(store, cursor).count > 0;
    case DSV4_AT_COMMA:
        return is_at_top;
    default:
        return cursor->place == DSV4_AT_FREE_TEXT || cursor->place == DSV4_AT_END;
    }
}

#define SPACES [' '] = 1, ['\n'] = 1, ['\t'] = 1, ['\r'] = 1
#define DIGITS ['0'] = 1, 1, 1, 1, 1, 1, 1, 1, 1, 1

const bool *dsv4_possible_bytes(const dsv4_cursor *cursor)
{
    static const bool VALUE[256] = {
        SPACES,    DIGITS,    ['"'] = 1, ['{'] = 1, ['['] = 1, [']'] = 1,
        ['<'] = 1, ['-'] = 1, ['t'] = 1, ['f'] = 1, ['n'] = 1};
    static const bool KEY[256] = {SPACES, ['"'] = 1, ['}'] = 1}, COLON[256] = {SPACES, [':'] = 1};
    static const bool COMMA[256] = {SPACES, [','] = 1, [']'] = 1, ['}'] = 1};
    static const bool SCALAR[256] = {
        SPACES,    DIGITS,    [','] = 1, [']'] = 1, ['}'] = 1, ['<'] = 1, ['.'] = 1, ['-'] = 1,
        ['+'] = 1, ['E'] = 1, ['a'] = 1, ['e'] = 1, ['l'] = 1, ['r'] = 1, ['s'] = 1, ['u'] = 1};
    static const bool *const BY_PLACE[DSV4_AT_END + 1] = {
        [DSV4_AT_VALUE] = VALUE,  [DSV4_AT_FIRST_ITEM] = VALUE, [DSV4_AT_FIRST_KEY] = KEY,
        [DSV4_AT_KEY] = KEY,      [DSV4_AT_COLON] = COLON,      [DSV4_AT_COMMA] = COMMA,
        [DSV4_AT_SCALAR] = SCALAR};
    return BY_PLACE[cursor->place];
}
