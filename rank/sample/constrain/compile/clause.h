/* A schema is brought into disjunctive normal form: a union of *clauses*, each of which is a plain
 * conjunction of conditions. What a clause asks of its items and properties stays unexpanded, as
 * *terms*, which is how recursion ends. */
#ifndef DSV4_RANK_SAMPLE_CONSTRAIN_COMPILE_CLAUSE_H
#define DSV4_RANK_SAMPLE_CONSTRAIN_COMPILE_CLAUSE_H

#include "rank/sample/constrain/compile/schema.h"

typedef struct {
    const json_t *json;
    enum {
        DSV4_HOLDS,
        DSV4_MAY_HOLD, /* for proofs that it cannot: what is in doubt counts as allowed */
        DSV4_FAILS,
        DSV4_EQUALS, /* `json` is a value */
    } sense;
    dsv4_place cause; /* of a negation */
} dsv4_term;

typedef DSV4_VECTOR(dsv4_term) dsv4_terms;

/* A list that clauses share, the newest first. */
typedef struct dsv4_rule {
    const struct dsv4_rule *older;
    enum {
        DSV4_ITEMS,    /* the term's keywords on items, or its items */
        DSV4_MEMBERS,  /* likewise on properties, and which are required */
        DSV4_ITEM,     /* the term is for the item at `index` */
        DSV4_MEMBER,   /* or for the property `name` */
        DSV4_REQUIRED, /* `name` */
        DSV4_EXCLUDED, /* the term, which fails, has yet to be expanded */
    } kind;
    dsv4_term term;
    const char *name;
    size_t index;
} dsv4_rule;

/* Each condition is about the values of its own type. */
typedef struct {
    unsigned types;
    const dsv4_values *values; /* NULL: any */
    dsv4_interval interval;
    dsv4_range length, items, members;
    const dsv4_automaton *text; /* NULL: any */
    const dsv4_rule *rules, *exclusions;
    const json_t *unique; /* a schema that wants its items so */
    const json_t *origin; /* the last schema with a bound, for messages */
} dsv4_clause;

typedef DSV4_VECTOR(dsv4_clause) dsv4_clauses;

dsv4_clause dsv4_clause_of_anything(void);
void dsv4_clause_add_rule(dsv4_compiler *c, dsv4_clause *clause, dsv4_rule rule);
dsv4_range dsv4_range_within(dsv4_range a, dsv4_range b);

static inline dsv4_clause dsv4_clause_within(dsv4_clause clause, unsigned types)
{
    clause.types &= types;
    return clause;
}

/* Conditions on one property mostly exclude each other, and would double the clauses in vain. Such
 * a test drops them early. */
typedef bool dsv4_emptiness_test(dsv4_compiler *c, const dsv4_clause *clause);

/* Appends the clauses of the values of `clause` for which the term is true. */
void dsv4_clause_apply(dsv4_compiler *c, dsv4_clause clause, dsv4_term term,
                       dsv4_emptiness_test *is_empty, dsv4_clauses *out);

/* Leaves its exclusions aside. */
bool dsv4_clause_has_value(dsv4_compiler *c, const dsv4_clause *clause, const dsv4_value *value);

/* For a clause without `values`. */
bool dsv4_clause_has_text(dsv4_compiler *c, const dsv4_clause *clause, dsv4_span text);

#endif
