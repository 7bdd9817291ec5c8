#include "rank/sample/constrain/compile/keys.h"

#include "rank/sample/constrain/compile/negation.h"

/* A label has a bit for each pattern. So few keys are named, which keeps them from repeating. */
enum { MOST_PATTERNS = 31, MOST_LISTED = 256 };

static const dsv4_range ANY_LENGTH = {0, DSV4_UNLIMITED};

static const dsv4_automaton *texts_of(dsv4_compiler *c, const dsv4_clause *clause)
{
    if (!clause->values)
        return dsv4_automaton_product(c, clause->text, dsv4_automaton_of_lengths(c, clause->length),
                                      DSV4_BOTH);
    dsv4_spans words = {0};
    for (size_t i = 0; i < clause->values->count; i++)
        if (clause->values->at[i]->type == DSV4_TYPE_STRING &&
            dsv4_clause_has_value(c, clause, clause->values->at[i]))
            DSV4_PUSH(c, words, clause->values->at[i]->text);
    return dsv4_automaton_of_words(c, words);
}

/* What "propertyNames" allows; NULL for any. */
static const dsv4_automaton *allowed_names(dsv4_compiler *c, dsv4_rules rules)
{
    dsv4_terms terms = {0};
    for (size_t i = 0; i < rules.count; i++) {
        const dsv4_schema *s = dsv4_schema_read(c, rules.at[i]->term.json);
        if (s->property_names) {
            DSV4_PUSH(c, terms, (dsv4_term){s->property_names});
            c->busy_with = (dsv4_place){s->json, "propertyNames"};
        }
    }
    if (terms.count == 0)
        return NULL;
    const dsv4_clauses *clauses = dsv4_exact_clauses_of(c, dsv4_conjunction_of(c, terms));
    const dsv4_automaton *all = dsv4_automaton_of_words(c, (dsv4_spans){0});
    for (size_t i = 0; i < clauses->count; i++)
        if (clauses->at[i].types & DSV4_TYPE_STRING)
            all = dsv4_automaton_product(c, all, texts_of(c, &clauses->at[i]), DSV4_EITHER);
    return all;
}

typedef struct {
    const json_t *owner, *schema;
} key_pattern;

typedef struct {
    dsv4_compiler *c;
    dsv4_rules rules;
    DSV4_VECTOR(key_pattern) patterns;
    DSV4_VECTOR(const json_t *)
    unsure; /* schemas with a pattern that a lenient compiler passes over */
    const dsv4_automaton *automaton;
} classifier;

/* A key that the pattern matches in only one dialect is not allowed. */
static void add_pattern(classifier *k, const json_t *owner, const char *pattern,
                        const json_t *schema)
{
    dsv4_compiler *c = k->c;
    const dsv4_place place = c->busy_with = (dsv4_place){owner, "patternProperties"};
    const dsv4_span text = dsv4_span_of_text(pattern);
    const dsv4_automaton *sure = dsv4_schema_pattern(c, place, text, DSV4_SURE_MATCH);
    const dsv4_automaton *possible = dsv4_schema_pattern(c, place, text, DSV4_POSSIBLE_MATCH);
    if (!sure || !possible) {
        DSV4_PUSH(c, k->unsure, owner);
        return;
    }
    if (k->patterns.count == MOST_PATTERNS)
        dsv4_too_complex(c, "an object's patterns");
    DSV4_PUSH(c, k->patterns, (key_pattern){owner, schema});
    const dsv4_automaton *doubtful = dsv4_automaton_product(c, possible, sure, DSV4_ONLY_FIRST);
    k->automaton = dsv4_automaton_product(c, k->automaton, sure, DSV4_APPEND_BIT);
    if (dsv4_automaton_has_length(c, doubtful, ANY_LENGTH))
        k->automaton = dsv4_automaton_product(c, k->automaton, doubtful, DSV4_ONLY_FIRST);
}

/* For a key that is not named, and matches the patterns of the label's bits. */
static dsv4_conjunction *value_of(const classifier *k, uint32_t label)
{
    dsv4_terms terms = {0};
    for (size_t r = 0; r < k->rules.count; r++) {
        const dsv4_schema *s = dsv4_schema_read(k->c, k->rules.at[r]->term.json);
        bool is_covered = false;
        dsv4_spend(k->c, k->unsure.count + k->patterns.count);
        for (size_t i = 0; i < k->unsure.count; i++)
            is_covered |= k->unsure.at[i] == s->json;
        for (size_t i = 0; i < k->patterns.count; i++)
            if (k->patterns.at[i].owner == s->json && label >> (k->patterns.count - 1 - i) & 1) {
                DSV4_PUSH(k->c, terms, (dsv4_term){k->patterns.at[i].schema});
                is_covered = true;
            }
        if (!is_covered && s->other_properties)
            DSV4_PUSH(k->c, terms, (dsv4_term){s->other_properties});
    }
    return dsv4_conjunction_of(k->c, terms);
}

static void classify_others(classifier *k, dsv4_key_rules *out)
{
    dsv4_compiler *c = k->c;
    for (size_t r = 0; r < k->rules.count; r++) {
        const dsv4_schema *s = dsv4_schema_read(c, k->rules.at[r]->term.json);
        DSV4_FOR_MEMBERS (at, s->pattern_properties)
            add_pattern(k, s->json, json_object_iter_key(at), json_object_iter_value(at));
    }
    if (!k->automaton) {
        DSV4_PUSH(c, out->others, value_of(k, 0));
        return;
    }
    dsv4_map numbers = {0};
    dsv4_indices labels = {0};
    for (size_t state = 0; state < k->automaton->labels.count; state++) {
        const uint32_t label = k->automaton->labels.at[state];
        const size_t number = label ? 1 + dsv4_map_index(c, &numbers, &label, sizeof label) : 0;
        if (number > out->others.count)
            DSV4_PUSH(c, out->others, value_of(k, label));
        const bool is_allowed = number > 0 && !dsv4_is_empty(c, out->others.at[number - 1], 0);
        DSV4_PUSH(c, labels, is_allowed ? (uint32_t)number : 0);
    }
    out->automaton = dsv4_automaton_relabel(c, k->automaton, labels);
}

dsv4_key_rules dsv4_key_rules_of(dsv4_compiler *c, const dsv4_clause *clause)
{
    const dsv4_place outer = c->busy_with;
    const dsv4_rules all = dsv4_rules_in_order(c, clause);
    classifier k = {c};
    bool is_constant = false;
    for (size_t i = 0; i < all.count; i++)
        if (all.at[i]->kind == DSV4_MEMBERS && all.at[i]->term.sense == DSV4_EQUALS)
            is_constant = true;
        else if (all.at[i]->kind == DSV4_MEMBERS)
            DSV4_PUSH(c, k.rules, all.at[i]);
    const dsv4_automaton *allowed = k.automaton = allowed_names(c, k.rules);

    dsv4_key_rules keys = {0};
    if (!is_constant)
        classify_others(&k, &keys);
    dsv4_names names = dsv4_names_of(c, clause, false);
    dsv4_spans listed;
    if (keys.automaton && dsv4_automaton_list(c, keys.automaton, MOST_LISTED, &listed)) {
        for (size_t i = 0; i < listed.count; i++)
            dsv4_names_add(c, &names, listed.at[i].at, false);
        keys = (dsv4_key_rules){0};
    }
    c->busy_with = outer;

    for (size_t i = 0; i < names.list.count; i++) {
        const dsv4_name name = names.list.at[i];
        dsv4_conjunction *value = dsv4_member_of(c, clause, name.name);
        if (allowed && !dsv4_automaton_run(c, allowed, dsv4_span_of_text(name.name)))
            value = dsv4_conjunction_with(c, value, (dsv4_term){json_false()});
        DSV4_PUSH(c, keys.properties, (dsv4_property){name, value});
    }
    return keys;
}
