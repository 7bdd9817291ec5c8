#include "rank/sample/constrain/matcher.h"

#include <stdlib.h>

#include "rank/sample/constrain/match/syntax.h"

enum { LEAST_GARBAGE_BYTES = 16 << 10 };

dsv4_status dsv4_matcher_init(dsv4_matcher *out, dsv4_grammar *grammar, dsv4_masker *masker,
                              bool in_reasoning, dsv4_error *err)
{
    *out = (dsv4_matcher){dsv4_grammar_retain(grammar), masker, dsv4_cursor_store_start(grammar)};
    const bool has_begun = dsv4_begin_answer(&out->store, &out->cursor);
    if (out->store.failed)
        return DSV4_NO_MEMORY(err);
    if (in_reasoning)
        out->cursor = (dsv4_cursor){.place = DSV4_AT_REASONING};
    return has_begun
               ? DSV4_OK
               : DSV4_REFUSE(err, "the assistant's message that is to be continued is no start "
                                  "of an answer in the requested format");
}

void dsv4_matcher_free(dsv4_matcher *matcher)
{
    dsv4_grammar_release(matcher->grammar);
    free(matcher->store.bytes);
    *matcher = (dsv4_matcher){0};
}

dsv4_mark dsv4_matcher_mark(const dsv4_matcher *matcher)
{
    return (dsv4_mark){matcher->cursor, matcher->store.used};
}

void dsv4_matcher_rewind(dsv4_matcher *matcher, const dsv4_mark *mark)
{
    matcher->cursor = mark->cursor;
    matcher->store.used = mark->used;
}

void dsv4_matcher_settle(dsv4_matcher *matcher)
{
    if (matcher->store.used < matcher->next_collection + LEAST_GARBAGE_BYTES ||
        matcher->store.failed)
        return;
    dsv4_cursor_store_collect(&matcher->store, &matcher->cursor);
    matcher->next_collection = 2 * matcher->store.used;
}

static bool add_bytes(dsv4_matcher *matcher, const uint8_t *bytes, size_t size)
{
    const dsv4_mark mark = dsv4_matcher_mark(matcher);
    for (size_t i = 0; i < size; i++)
        if (!dsv4_syntax_step(&matcher->store, &matcher->cursor, bytes[i])) {
            dsv4_matcher_rewind(matcher, &mark);
            return false;
        }
    return size > 0 || dsv4_matcher_is_free(matcher);
}

bool dsv4_matcher_add_byte(dsv4_matcher *matcher, uint8_t byte)
{
    return add_bytes(matcher, &byte, 1);
}

bool dsv4_matcher_add(dsv4_matcher *matcher, int32_t token)
{
    const dsv4_token_tries *tries = &matcher->masker->tries;
    if (matcher->cursor.place == DSV4_AT_REASONING && token == tries->think_end)
        return dsv4_begin_answer(&matcher->store, &matcher->cursor);
    return (size_t)token < tries->count &&
           add_bytes(matcher, tries->bytes + tries->starts[token],
                     tries->starts[token + 1] - tries->starts[token]);
}

bool dsv4_matcher_allows(dsv4_matcher *matcher, int32_t token)
{
    const dsv4_mark mark = dsv4_matcher_mark(matcher);
    const bool is_allowed = dsv4_matcher_add(matcher, token);
    dsv4_matcher_rewind(matcher, &mark);
    return is_allowed;
}

bool dsv4_matcher_may_end(dsv4_matcher *matcher)
{
    const size_t used = matcher->store.used;
    const bool may_end = dsv4_syntax_may_end(&matcher->store, &matcher->cursor);
    matcher->store.used = used;
    return may_end;
}

bool dsv4_matcher_is_free(const dsv4_matcher *matcher)
{
    return dsv4_is_free(&matcher->cursor);
}

uint64_t *dsv4_matcher_mask(dsv4_matcher *matcher)
{
    return dsv4_masker_find(matcher->masker, &matcher->store, &matcher->cursor);
}

/* -1 unless there is just one. */
static int forced_byte(dsv4_matcher *matcher)
{
    const dsv4_cursor *cursor = &matcher->cursor;
    if (cursor->place == DSV4_AT_COLON)
        return ':';
    if (dsv4_is_free(cursor) || dsv4_matcher_may_end(matcher))
        return -1;
    const bool may_escape = cursor->place == DSV4_AT_TEXT && cursor->text.syntax == DSV4_QUOTED;
    const bool *possible = dsv4_possible_bytes(cursor);
    const dsv4_mark mark = dsv4_matcher_mark(matcher);
    int found = -1;
    for (int byte = 0; byte <= UINT8_MAX; byte++) {
        if ((possible && !possible[byte]) || (byte == '\\' && may_escape) ||
            !dsv4_matcher_add_byte(matcher, (uint8_t)byte))
            continue;
        dsv4_matcher_rewind(matcher, &mark);
        if (found >= 0)
            return -1;
        found = byte;
    }
    return found;
}

size_t dsv4_matcher_forced(dsv4_matcher *matcher, char *bytes, size_t most)
{
    const dsv4_mark mark = dsv4_matcher_mark(matcher);
    size_t size = 0;
    for (int byte; size < most && (byte = forced_byte(matcher)) >= 0 &&
                   dsv4_matcher_add_byte(matcher, (uint8_t)byte);)
        bytes[size++] = (char)byte;
    dsv4_matcher_rewind(matcher, &mark);
    return size;
}
