/* The terms that one value must meet together, and which of them a clause has for each of its items
 * and properties. There are only so many conjunctions, and each is made once. */
#ifndef DSV4_RANK_SAMPLE_CONSTRAIN_COMPILE_CONJUNCTION_H
#define DSV4_RANK_SAMPLE_CONSTRAIN_COMPILE_CONJUNCTION_H

#include "rank/sample/constrain/compile/clause.h"

enum { DSV4_PROOF_DEPTH = 4 };

typedef struct {
    dsv4_terms terms;
    const dsv4_clauses *clauses; /* with their exclusions still unexpanded; made on demand */
    size_t searched;             /* 1 + the depth to which it has been looked at for a proof */
    bool is_empty;
    struct dsv4_exact_clauses *exact; /* negation.c's */
    struct dsv4_draft_node *node;     /* nodes.c's */
} dsv4_conjunction;

dsv4_conjunction *dsv4_conjunction_of(dsv4_compiler *c, dsv4_terms terms);
dsv4_conjunction *dsv4_conjunction_with(dsv4_compiler *c, const dsv4_conjunction *a,
                                        dsv4_term more);
const dsv4_clauses *dsv4_conjunction_clauses(dsv4_compiler *c, dsv4_conjunction *conjunction);

typedef DSV4_VECTOR(const dsv4_rule *) dsv4_rules;
dsv4_rules dsv4_rules_in_order(dsv4_compiler *c, const dsv4_clause *clause);

/* From this index on, all items are alike. */
size_t dsv4_first_alike_item(dsv4_compiler *c, const dsv4_clause *clause);
dsv4_conjunction *dsv4_item_of(dsv4_compiler *c, const dsv4_clause *clause, size_t index);

/* Appends the terms of one DSV4_MEMBERS rule for a property. */
void dsv4_add_member_terms(dsv4_compiler *c, dsv4_term rule, const char *name, dsv4_terms *out);

/* It leaves "propertyNames" aside. */
dsv4_conjunction *dsv4_member_of(dsv4_compiler *c, const dsv4_clause *clause, const char *name);

typedef struct {
    const char *name;
    bool is_required;
} dsv4_name;

typedef struct {
    DSV4_VECTOR(dsv4_name) list; /* in the order in which they are first named */
    dsv4_map indices;
    size_t required;
} dsv4_names;

void dsv4_names_add(dsv4_compiler *c, dsv4_names *names, const char *name, bool is_required);
dsv4_names dsv4_names_of(dsv4_compiler *c, const dsv4_clause *clause, bool only_required);

/* These two look so deep into items and properties, and in doubt find a value possible. */
unsigned dsv4_possible_types(dsv4_compiler *c, const dsv4_clause *clause, size_t depth);
bool dsv4_is_empty(dsv4_compiler *c, dsv4_conjunction *conjunction, size_t depth);

dsv4_emptiness_test dsv4_is_plainly_empty;

#endif
