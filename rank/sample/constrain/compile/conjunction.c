#include "rank/sample/constrain/compile/conjunction.h"

#include "base/util.h"

enum { LONGEST_CHAIN = 16 };

/* So that all references to one schema share its conjunction. */
static dsv4_term past_references(dsv4_compiler *c, dsv4_term term)
{
    for (size_t i = 0; term.sense != DSV4_EQUALS && i < LONGEST_CHAIN; i++) {
        const dsv4_schema *schema = dsv4_schema_read(c, term.json);
        if (!schema->only_refers)
            break;
        term.json = schema->target;
    }
    return term;
}

dsv4_conjunction *dsv4_conjunction_of(dsv4_compiler *c, dsv4_terms terms)
{
    dsv4_terms kept = {0};
    DSV4_VECTOR(uintptr_t) key = {0};
    for (size_t i = 0; i < terms.count; i++) {
        const dsv4_term term = past_references(c, terms.at[i]);
        bool is_needless = term.sense < DSV4_FAILS && dsv4_schema_read(c, term.json)->is_trivial;
        dsv4_spend(c, kept.count);
        for (size_t j = 0; j < kept.count; j++)
            is_needless |= kept.at[j].json == term.json && kept.at[j].sense == term.sense;
        if (is_needless)
            continue;
        DSV4_PUSH(c, kept, term);
        DSV4_PUSH(c, key, (uintptr_t)term.json + term.sense); /* a pointer's low bits are 0 */
    }
    void **known = dsv4_map_at(c, &c->nodes, key.at, key.count * sizeof *key.at);
    if (!*known)
        *known = dsv4_take_copy(c, &(dsv4_conjunction){kept}, sizeof(dsv4_conjunction));
    return *known;
}

dsv4_conjunction *dsv4_conjunction_with(dsv4_compiler *c, const dsv4_conjunction *a, dsv4_term more)
{
    dsv4_terms terms = a->terms;
    terms.capacity = terms.count; /* so that it is copied */
    DSV4_PUSH(c, terms, more);
    return dsv4_conjunction_of(c, terms);
}

const dsv4_clauses *dsv4_conjunction_clauses(dsv4_compiler *c, dsv4_conjunction *conjunction)
{
    if (conjunction->clauses)
        return conjunction->clauses;
    dsv4_clauses clauses = {0};
    DSV4_PUSH(c, clauses, dsv4_clause_of_anything());
    for (size_t t = 0; t < conjunction->terms.count; t++) {
        dsv4_clauses next = {0};
        for (size_t i = 0; i < clauses.count; i++)
            dsv4_clause_apply(c, clauses.at[i], conjunction->terms.at[t], dsv4_is_plainly_empty,
                              &next);
        clauses = next;
    }
    return conjunction->clauses = dsv4_take_copy(c, &clauses, sizeof clauses);
}

dsv4_rules dsv4_rules_in_order(dsv4_compiler *c, const dsv4_clause *clause)
{
    dsv4_rules rules = {0};
    for (const dsv4_rule *rule = clause->rules; rule; rule = rule->older)
        rules.count++;
    rules.at = dsv4_take(c, rules.count, sizeof(void *));
    size_t left = rules.count;
    for (const dsv4_rule *rule = clause->rules; rule; rule = rule->older)
        rules.at[--left] = rule;
    return rules;
}

/* ---- items ---- */

static const json_t *first_items_of(dsv4_compiler *c, dsv4_term term)
{
    return term.sense == DSV4_EQUALS ? term.json : dsv4_schema_read(c, term.json)->first_items;
}

size_t dsv4_first_alike_item(dsv4_compiler *c, const dsv4_clause *clause)
{
    size_t first = 0;
    for (const dsv4_rule *rule = clause->rules; rule; rule = rule->older)
        if (rule->kind == DSV4_ITEMS)
            first = dsv4_max(first, json_array_size(first_items_of(c, rule->term)));
        else if (rule->kind == DSV4_ITEM)
            first = dsv4_max(first, rule->index + 1);
    return first;
}

dsv4_conjunction *dsv4_item_of(dsv4_compiler *c, const dsv4_clause *clause, size_t index)
{
    const dsv4_rules rules = dsv4_rules_in_order(c, clause);
    dsv4_terms terms = {0};
    for (size_t i = 0; i < rules.count; i++) {
        const dsv4_term term = rules.at[i]->term;
        if (rules.at[i]->kind == DSV4_ITEM && rules.at[i]->index == index)
            DSV4_PUSH(c, terms, term);
        if (rules.at[i]->kind != DSV4_ITEMS)
            continue;
        const json_t *item = json_array_get(first_items_of(c, term), index);
        if (!item && term.sense != DSV4_EQUALS)
            item = dsv4_schema_read(c, term.json)->other_items;
        if (item)
            DSV4_PUSH(c, terms, (dsv4_term){item, term.sense});
    }
    return dsv4_conjunction_of(c, terms);
}

/* ---- properties ---- */

static bool matches(dsv4_compiler *c, const dsv4_schema *schema, const char *pattern,
                    const char *name, dsv4_reading reading)
{
    const dsv4_automaton *automaton = dsv4_schema_pattern(
        c, (dsv4_place){schema->json, "patternProperties"}, dsv4_span_of_text(pattern), reading);
    return automaton ? dsv4_automaton_run(c, automaton, dsv4_span_of_text(name)) != 0
                     : reading == DSV4_POSSIBLE_MATCH;
}

/* A name that a pattern matches in only one dialect must meet the terms of both. */
void dsv4_add_member_terms(dsv4_compiler *c, dsv4_term rule, const char *name, dsv4_terms *out)
{
    if (rule.sense == DSV4_EQUALS) {
        const json_t *value = json_object_get(rule.json, name);
        DSV4_PUSH(c, *out, value ? (dsv4_term){value, DSV4_EQUALS} : (dsv4_term){json_false()});
        return;
    }
    const dsv4_schema *schema = dsv4_schema_read(c, rule.json);
    const json_t *own = json_object_get(schema->properties, name);
    if (own)
        DSV4_PUSH(c, *out, (dsv4_term){own, rule.sense});
    bool is_covered = own != NULL;
    DSV4_FOR_MEMBERS (at, schema->pattern_properties) {
        const char *pattern = json_object_iter_key(at);
        const bool surely = matches(c, schema, pattern, name, DSV4_SURE_MATCH);
        const bool possibly = surely || matches(c, schema, pattern, name, DSV4_POSSIBLE_MATCH);
        const bool takes_both = rule.sense == DSV4_HOLDS && !c->is_lenient;
        if (takes_both ? possibly : surely)
            DSV4_PUSH(c, *out, (dsv4_term){json_object_iter_value(at), rule.sense});
        is_covered |= takes_both ? surely : possibly;
    }
    if (!is_covered && schema->other_properties)
        DSV4_PUSH(c, *out, (dsv4_term){schema->other_properties, rule.sense});
}

dsv4_conjunction *dsv4_member_of(dsv4_compiler *c, const dsv4_clause *clause, const char *name)
{
    const dsv4_rules rules = dsv4_rules_in_order(c, clause);
    dsv4_terms terms = {0};
    dsv4_spend(c, rules.count * (strlen(name) / 4 + 1));
    for (size_t i = 0; i < rules.count; i++)
        if (rules.at[i]->kind == DSV4_MEMBERS)
            dsv4_add_member_terms(c, rules.at[i]->term, name, &terms);
        else if (rules.at[i]->kind == DSV4_MEMBER && strcmp(rules.at[i]->name, name) == 0)
            DSV4_PUSH(c, terms, rules.at[i]->term);
    return dsv4_conjunction_of(c, terms);
}

void dsv4_names_add(dsv4_compiler *c, dsv4_names *names, const char *name, bool is_required)
{
    const size_t index = dsv4_map_index(c, &names->indices, name, strlen(name));
    if (index == names->list.count)
        DSV4_PUSH(c, names->list, (dsv4_name){name});
    names->required += is_required && !names->list.at[index].is_required;
    names->list.at[index].is_required |= is_required;
}

dsv4_names dsv4_names_of(dsv4_compiler *c, const dsv4_clause *clause, bool only_required)
{
    const dsv4_rules rules = dsv4_rules_in_order(c, clause);
    dsv4_names names = {0};
    for (size_t i = 0; i < rules.count; i++) {
        const dsv4_term term = rules.at[i]->term;
        const bool is_value = term.sense == DSV4_EQUALS;
        if (rules.at[i]->kind == DSV4_MEMBERS && (is_value || !only_required))
            DSV4_FOR_MEMBERS (at, is_value ? term.json : dsv4_schema_read(c, term.json)->properties)
                dsv4_names_add(c, &names, json_object_iter_key(at), is_value);
    }
    for (size_t i = 0; i < rules.count; i++) {
        const dsv4_rule *rule = rules.at[i];
        if (rule->kind == DSV4_REQUIRED || (rule->kind == DSV4_MEMBER && !only_required))
            dsv4_names_add(c, &names, rule->name, rule->kind == DSV4_REQUIRED);
        if (rule->kind != DSV4_MEMBERS || rule->term.sense == DSV4_EQUALS)
            continue;
        const json_t *required = dsv4_schema_read(c, rule->term.json)->required;
        for (size_t k = 0; k < json_array_size(required); k++)
            dsv4_names_add(c, &names, json_string_value(json_array_get(required, k)), true);
    }
    return names;
}

/* ---- proofs that there is no value ---- */

static bool may_be_array(dsv4_compiler *c, const dsv4_clause *clause, size_t depth)
{
    const size_t needed = dsv4_min(clause->items.least, dsv4_first_alike_item(c, clause) + 1);
    for (size_t i = 0; depth > 0 && i < needed; i++)
        if (dsv4_is_empty(c, dsv4_item_of(c, clause, i), depth - 1))
            return false;
    return clause->items.least <= clause->items.most;
}

static bool may_be_object(dsv4_compiler *c, const dsv4_clause *clause, size_t depth)
{
    const dsv4_names names = dsv4_names_of(c, clause, true);
    /* Most proofs are shallow, such as by a discriminator. */
    for (size_t pass = 0; pass < dsv4_min(depth, 2); pass++)
        for (size_t i = 0; i < names.list.count; i++)
            if (dsv4_is_empty(c, dsv4_member_of(c, clause, names.list.at[i].name),
                              pass * (depth - 1)))
                return false;
    return dsv4_max(clause->members.least, names.required) <= clause->members.most;
}

unsigned dsv4_possible_types(dsv4_compiler *c, const dsv4_clause *clause, size_t depth)
{
    const unsigned types = clause->types;
    unsigned possible = 0;
    if (clause->values) {
        for (size_t i = 0; i < clause->values->count; i++)
            if (!(possible & clause->values->at[i]->type) &&
                dsv4_clause_has_value(c, clause, clause->values->at[i]))
                possible |= clause->values->at[i]->type;
        dsv4_spend(c, clause->values->count);
        return possible;
    }
    possible = types & DSV4_TYPE_WORD;
    dsv4_spend(c, 50);
    if ((types & DSV4_TYPE_NUMBER) &&
        !dsv4_interval_is_empty(&clause->interval, !(types & DSV4_TYPE_FRACTION)))
        possible |= types & DSV4_TYPE_NUMBER;
    if ((types & DSV4_TYPE_STRING) && clause->length.least <= clause->length.most &&
        (!clause->text || dsv4_automaton_has_length(c, clause->text, clause->length)))
        possible |= DSV4_TYPE_STRING;
    if ((types & DSV4_TYPE_ARRAY) && may_be_array(c, clause, depth))
        possible |= DSV4_TYPE_ARRAY;
    if ((types & DSV4_TYPE_OBJECT) && may_be_object(c, clause, depth))
        possible |= DSV4_TYPE_OBJECT;
    return possible;
}

bool dsv4_is_empty(dsv4_compiler *c, dsv4_conjunction *conjunction, size_t depth)
{
    if (conjunction->is_empty || conjunction->searched > depth)
        return conjunction->is_empty;
    conjunction->searched = depth + 1;
    const dsv4_clauses *clauses = dsv4_conjunction_clauses(c, conjunction);
    for (size_t i = 0; i < clauses->count; i++)
        if (dsv4_possible_types(c, &clauses->at[i], depth) != 0)
            return false;
    return conjunction->is_empty = true;
}

bool dsv4_is_plainly_empty(dsv4_compiler *c, const dsv4_clause *clause)
{
    if (c->is_pruning || clause->types != DSV4_TYPE_OBJECT)
        return false;
    c->is_pruning = true;
    const unsigned possible = dsv4_possible_types(c, clause, 1);
    c->is_pruning = false;
    return possible == 0;
}
