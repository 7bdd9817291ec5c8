#include "io/text/tags.h"

#include <ctype.h>
#include <strings.h>

#include "base/util.h"
#include "io/text/dialect.h"

enum { LONGEST_TAG = 512, LONGEST_REMAINDER = 24, END = -1 };

typedef struct {
    const char *at, *end;
    bool *reached_end;
} cursor;

static int peek(const cursor *c, size_t ahead)
{
    if (ahead < (size_t)(c->end - c->at))
        return (unsigned char)c->at[ahead];
    *c->reached_end = true;
    return END;
}

static bool take(cursor *c, const char *text)
{
    size_t size = 0;
    for (; text[size]; size++)
        if (peek(c, size) != (unsigned char)text[size])
            return false;
    c->at += size;
    return true;
}

static bool is_one_of(int byte, const char *set)
{
    return byte > 0 && strchr(set, byte);
}

static bool take_any(cursor *c, const char *set)
{
    const char *start = c->at;
    while (is_one_of(peek(c, 0), set))
        c->at++;
    return c->at > start;
}

static dsv4_span take_word(cursor *c)
{
    const char *start = c->at;
    while (isalnum(peek(c, 0)) || peek(c, 0) == '_')
        c->at++;
    return (dsv4_span){start, (size_t)(c->at - start)};
}

static bool is_at_token(cursor c)
{
    return take(&c, DSV4_TOKEN_DSML);
}

/* These three ignore case. */
static bool starts_with(dsv4_span word, const char *start)
{
    return word.size >= strlen(start) && strncasecmp(word.at, start, strlen(start)) == 0;
}

static bool is_word(dsv4_span word, const char *text)
{
    return word.size == strlen(text) && starts_with(word, text);
}

static bool contains(dsv4_span word, const char *part)
{
    for (size_t i = 0; i < word.size; i++)
        if (starts_with((dsv4_span){word.at + i, word.size - i}, part))
            return true;
    return false;
}

/* Plain tags may be a file's XML, so only the format's own words count. After the token, a part of
 * one is enough. */
static dsv4_tag_kind kind_of(dsv4_span word, bool has_token)
{
    static const struct {
        const char *text;
        dsv4_tag_kind kind;
    } WORDS[] = {{"parameter", DSV4_TAG_PARAMETER},  {"param", DSV4_TAG_PARAMETER},
                 {"invoke", DSV4_TAG_INVOKE},        {"tool_calls", DSV4_TAG_BLOCK},
                 {"function_calls", DSV4_TAG_BLOCK}, {"calls", DSV4_TAG_BLOCK}},
      PARTS[] = {{"par", DSV4_TAG_PARAMETER}, {"eter", DSV4_TAG_PARAMETER},
                 {"inv", DSV4_TAG_INVOKE},    {"oke", DSV4_TAG_INVOKE},
                 {"call", DSV4_TAG_BLOCK},    {"tool", DSV4_TAG_BLOCK}};
    for (size_t i = 0; i < DSV4_COUNT(WORDS); i++)
        if (is_word(word, WORDS[i].text))
            return WORDS[i].kind;
    for (size_t i = 0; has_token && i < DSV4_COUNT(PARTS); i++)
        if (contains(word, PARTS[i].text))
            return PARTS[i].kind;
    return DSV4_TAG_UNKNOWN;
}

/* The slash, the token and its bars, however often and in whatever order they come. */
static void take_prefix(cursor *c, dsv4_tag *tag)
{
    for (;;) {
        if (take(c, DSV4_TOKEN_DSML))
            tag->has_token = true;
        else if (take(c, "/"))
            tag->is_closer = true;
        else if (!take(c, "｜") && !take(c, "DSML") && !take_any(c, " |"))
            return;
    }
}

/* A name may hold any character but a newline, if its quotes are in order. */
static bool take_quoted(cursor *c, dsv4_span *out)
{
    const int quote = peek(c, 0);
    if (!is_one_of(quote, "\"'"))
        return false;
    cursor at = *c;
    for (at.at++; peek(&at, 0) != END && peek(&at, 0) != '\n' && !is_at_token(at); at.at++) {
        cursor ahead = at;
        if (take(&ahead, "string="))
            return false;
        if (peek(&at, 0) != quote)
            continue;
        ahead.at++;
        if (is_one_of(peek(&ahead, 0), "=\""))
            return false;
        if (is_one_of(peek(&ahead, 0), " \t\r\n/<>") || take(&ahead, "string")) {
            *out = (dsv4_span){c->at + 1, (size_t)(at.at - c->at - 1)};
            c->at = at.at + 1;
            return true;
        }
    }
    return false;
}

/* False if the text ends in it. */
static bool take_loosely_quoted(cursor *c, dsv4_span *out)
{
    take_any(c, "\"'\\");
    const char *start = c->at;
    while (peek(c, 0) != END && !is_one_of(peek(c, 0), " \t\r\n/<>\"'\\") && !is_at_token(*c))
        c->at++;
    *out = (dsv4_span){start, (size_t)(c->at - start)};
    return take_any(c, "\"'\\") || peek(c, 0) != END;
}

static bool take_attribute(cursor *c, dsv4_tag *tag)
{
    cursor at = *c;
    take_any(&at, " \t");
    const dsv4_span key = take_word(&at);
    take_any(&at, " ");
    const bool is_known = key.size == 0 || is_word(key, "name") || is_word(key, "string");
    if (!take_any(&at, "=") && !(is_known && is_one_of(peek(&at, 0), "\"'")))
        return false;
    if (peek(&at, 1) == '=' && peek(&at, 2) == '"')
        take(&at, "\"="); /* doubled */
    take_any(&at, " ");

    const bool may_name =
        !tag->is_closer && tag->kind != DSV4_TAG_UNKNOWN && !contains(tag->word, "calls");
    const bool names =
        !tag->name.at && (is_word(key, "name") || (may_name && !starts_with(key, "str")));
    dsv4_span value;
    if (!(names && take_quoted(&at, &value)) && !take_loosely_quoted(&at, &value))
        return false;
    const bool is_typed = is_word(value, "true") || is_word(value, "false");
    if (names)
        tag->name = value;
    else if (is_typed && (tag->kind != DSV4_TAG_INVOKE || starts_with(key, "str")))
        tag->type = is_word(value, "true") ? DSV4_VALUE_STRING : DSV4_VALUE_JSON;
    else if (!starts_with(key, "str") && !is_word(key, "type") && !is_word(key, "id"))
        tag->is_unclear = true;
    *c = at;
    return true;
}

static bool take_end(cursor *c, dsv4_tag *tag)
{
    cursor at = *c;
    take_any(&at, " \t\r\n");
    const bool has_slash = take(&at, "/");
    if (!take(&at, ">"))
        return false;
    tag->closes_itself = has_slash;
    *c = at;
    return true;
}

/* Takes what stands before a > that is near. */
static bool take_remainder(cursor *c)
{
    for (size_t i = 0; i < LONGEST_REMAINDER && peek(c, i) != END; i++) {
        if (is_one_of(peek(c, i), "<\n"))
            break;
        if (peek(c, i) == '>') {
            c->at += i + 1;
            return true;
        }
    }
    return false;
}

/* Returns whether the tag has its >. */
static bool take_attributes(cursor *c, dsv4_tag *tag)
{
    while (!take_end(c, tag)) {
        const bool is_full = tag->name.at && tag->type != DSV4_VALUE_UNSTATED;
        if (!is_full && take_attribute(c, tag))
            continue;
        /* Without a >, only the type's closing quote shows where a value begins. */
        const bool has_end = take_remainder(c);
        tag->is_unclear |= tag->kind == DSV4_TAG_PARAMETER && has_end == is_full;
        return has_end;
    }
    return true;
}

/* A name makes it an opener, whatever its word and its slash say. */
static void settle_kind(dsv4_tag *tag)
{
    if (tag->type != DSV4_VALUE_UNSTATED && tag->kind != DSV4_TAG_INVOKE)
        tag->kind = DSV4_TAG_PARAMETER;
    if (!tag->name.at)
        return;
    tag->is_closer = false;
    if (tag->kind == DSV4_TAG_UNKNOWN || tag->kind == DSV4_TAG_BLOCK)
        tag->kind = DSV4_TAG_INVOKE;
}

static bool take_tag(cursor *c, dsv4_plain_tags plain, dsv4_tag *tag)
{
    const bool has_bracket = take(c, "<");
    cursor ahead = *c;
    take(&ahead, "/");
    if (!has_bracket && !is_at_token(ahead) && plain != DSV4_PLAIN_TAGS_ANYWHERE)
        return false;
    const char *prefix = c->at;
    take_prefix(c, tag);
    tag->is_plain = !contains((dsv4_span){prefix, (size_t)(c->at - prefix)}, "DSML");
    if (tag->is_plain && plain == DSV4_PLAIN_TAGS_NOWHERE)
        return false;

    const cursor before_word = *c;
    tag->word = take_word(c);
    tag->kind = kind_of(tag->word, tag->has_token);
    if (!tag->has_token && tag->kind == DSV4_TAG_UNKNOWN)
        return has_bracket && tag->is_closer && take_end(c, tag);
    if (is_word(tag->word, "name"))
        *c = before_word;
    const bool has_end = take_attributes(c, tag);
    settle_kind(tag);
    tag->is_bare = !has_bracket && !has_end && tag->kind == DSV4_TAG_UNKNOWN;
    if (tag->is_bare && is_at_token(ahead))
        c->at = ahead.at + strlen(DSV4_TOKEN_DSML);
    return has_end || tag->has_token;
}

bool dsv4_tag_read(dsv4_span text, dsv4_plain_tags plain, dsv4_tag *out)
{
    *out = (dsv4_tag){0};
    bool reached_end = false;
    cursor c = {text.at, text.at + dsv4_min(text.size, LONGEST_TAG), &reached_end};
    const bool found = take_tag(&c, plain, out);
    out->size = (size_t)(c.at - text.at);
    out->may_grow = reached_end && text.size < LONGEST_TAG;
    out->is_unclear |= reached_end && !out->may_grow;
    return found;
}
