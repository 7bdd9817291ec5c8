/* From a regular expression to an automaton, by Thompson's and the subset construction. */
#ifndef DSV4_RANK_SAMPLE_CONSTRAIN_COMPILE_REGEX_H
#define DSV4_RANK_SAMPLE_CONSTRAIN_COMPILE_REGEX_H

#include "rank/sample/constrain/compile/automaton.h"
#include "rank/sample/constrain/compile/pattern.h"

typedef enum { DSV4_MATCH_ANYWHERE, DSV4_MATCH_WHOLE } dsv4_anchoring;

/* NULL if the pattern cannot be one; then *why says so. */
const dsv4_automaton *dsv4_regex(dsv4_compiler *c, dsv4_span pattern, dsv4_anchoring anchoring,
                                 dsv4_reading reading, const char **why);

#endif
