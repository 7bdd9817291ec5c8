/* Reads a regular expression into a tree.
 *
 * JSON Schema prescribes ECMAScript's, but Python's validators use their own, in which \d, \w, \s,
 * the dot and $ match somewhat other texts. So a pattern is read in one of two ways. */
#ifndef DSV4_RANK_SAMPLE_CONSTRAIN_COMPILE_PATTERN_H
#define DSV4_RANK_SAMPLE_CONSTRAIN_COMPILE_PATTERN_H

#include "io/text/tags.h"
#include "rank/sample/constrain/compile/char_set.h"

typedef enum {
    DSV4_SURE_MATCH,     /* in both dialects */
    DSV4_POSSIBLE_MATCH, /* in either */
} dsv4_reading;

typedef struct dsv4_pattern {
    enum {
        DSV4_ONE_OF_SET,
        DSV4_SEQUENCE,
        DSV4_ALTERNATION,
        DSV4_REPETITION,
        DSV4_TEXT_START,
        DSV4_TEXT_END,
        DSV4_LOOKAHEAD,
        DSV4_NEGATIVE_LOOKAHEAD,
    } kind;
    dsv4_char_set set;
    DSV4_VECTOR(const struct dsv4_pattern *) parts;
    dsv4_range times;
} dsv4_pattern;

/* For valid UTF-8. NULL if it is malformed or not regular; then *why says so. */
const dsv4_pattern *dsv4_pattern_parse(dsv4_compiler *c, dsv4_span text, dsv4_reading reading,
                                       const char **why);

#endif
