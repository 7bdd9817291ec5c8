/* Which keys an object's clause allows, and what it asks of the value of each. */
#ifndef DSV4_RANK_SAMPLE_CONSTRAIN_COMPILE_KEYS_H
#define DSV4_RANK_SAMPLE_CONSTRAIN_COMPILE_KEYS_H

#include "rank/sample/constrain/compile/conjunction.h"

typedef struct {
    dsv4_name name;
    dsv4_conjunction *value;
} dsv4_property;

typedef struct {
    DSV4_VECTOR(dsv4_property) properties; /* in the schema's order */
    /* For the keys that are not named. With an automaton, label i + 1 selects the i-th. Without
     * one there is at most one, for any key. */
    DSV4_VECTOR(dsv4_conjunction *) others;
    const dsv4_automaton *automaton;
} dsv4_key_rules;

dsv4_key_rules dsv4_key_rules_of(dsv4_compiler *c, const dsv4_clause *clause);

#endif
