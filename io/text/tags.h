/* Reads one tag of a tool call, as a model may spell it: in either dialect, and with slips. */
#ifndef DSV4_IO_TEXT_TAGS_H
#define DSV4_IO_TEXT_TAGS_H

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

typedef struct {
    const char *at; /* not NUL-terminated */
    size_t size;
} dsv4_span;

static inline bool dsv4_spans_equal(dsv4_span a, dsv4_span b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.at, b.at, a.size) == 0);
}

typedef enum {
    DSV4_TAG_UNKNOWN,
    DSV4_TAG_BLOCK,
    DSV4_TAG_INVOKE,
    DSV4_TAG_PARAMETER
} dsv4_tag_kind;
typedef enum { DSV4_VALUE_UNSTATED, DSV4_VALUE_STRING, DSV4_VALUE_JSON } dsv4_value_type;

typedef struct {
    size_t size;
    dsv4_tag_kind kind;
    dsv4_span word;       /* that gave the kind */
    dsv4_span name;       /* `at` is NULL if it has none. Only an opener has one */
    dsv4_value_type type; /* what string="..." says */
    bool is_closer, closes_itself;
    bool has_token;  /* the DSML token */
    bool is_plain;   /* not even an imitation of it, such as <|DSML| */
    bool is_bare;    /* the token alone, with nothing else of a tag */
    bool is_unclear; /* it has more attributes than the format knows, or no clear end */
    bool may_grow;   /* more text could change the result, even one of false */
} dsv4_tag;

/* Where a tag without the DSML token is looked for. */
typedef enum {
    DSV4_PLAIN_TAGS_NOWHERE,
    DSV4_PLAIN_TAGS_AT_BRACKETS,
    DSV4_PLAIN_TAGS_ANYWHERE, /* the < may be missing too */
} dsv4_plain_tags;

/* Whether `text` starts with a tag. It reads a few hundred bytes at most. */
bool dsv4_tag_read(dsv4_span text, dsv4_plain_tags plain, dsv4_tag *out);

#endif
