#include "rank/sample/constrain/compile/nodes.h"

#include <math.h>
#include <stdlib.h>

#include "base/util.h"
#include "rank/sample/constrain/compile/negation.h"

/* A node that is being drafted. */
typedef struct {
    dsv4_compiler *c;
    dsv4_conjunctions *all;
    dsv4_draft_node *node;
    dsv4_spans literals, words;
    dsv4_map known; /* its alternatives, of which clauses that differ only in objects repeat some */
} drafting;

static void need(const drafting *d, dsv4_conjunction *conjunction)
{
    if (conjunction->node)
        return;
    conjunction->node = dsv4_take(d->c, 1, sizeof *conjunction->node);
    DSV4_PUSH(d->c, *d->all, conjunction);
}

static void add(drafting *d, dsv4_draft_alternative alternative, const void *detail, size_t size)
{
    const uint32_t head[] = {alternative.kind, alternative.size.least, alternative.size.most};
    char *key = dsv4_take(d->c, sizeof head + size, 1);
    memcpy(key, head, sizeof head);
    memcpy(key + sizeof head, detail, size);
    alternative.has_value = alternative.kind < DSV4_ARRAYS;
    if (dsv4_map_index(d->c, &d->known, key, sizeof head + size) == d->node->alternatives.count)
        DSV4_PUSH(d->c, d->node->alternatives, alternative);
}

/* 1.5e-05 as 0.000015, which is how a model may well write it. */
static void add_without_exponent(drafting *d, const char *text)
{
    enum { MOST_ZEROS = 20 };
    const char *exponent = strstr(text, "e-"), *digits = text + (*text == '-');
    const long zeros = exponent ? strtol(exponent + 2, NULL, 10) - 1 : MOST_ZEROS;
    if (zeros >= MOST_ZEROS)
        return;
    const char *rest = digits + 1 + (digits[1] == '.');
    DSV4_PUSH(d->c, d->literals,
              dsv4_span_of_text(dsv4_take_text(d->c, "%.*s0.%0*d%.*s", (int)(digits - text), text,
                                               (int)zeros + 1, *digits - '0',
                                               (int)(exponent - rest), rest)));
}

static void add_values(drafting *d, const dsv4_clause *clause)
{
    for (size_t i = 0; i < clause->values->count; i++) {
        const dsv4_value *value = clause->values->at[i];
        if (!dsv4_clause_has_value(d->c, clause, value))
            continue;
        dsv4_spans *list = value->type == DSV4_TYPE_STRING ? &d->words : &d->literals;
        DSV4_PUSH(d->c, *list, value->text);
        if (value->type == DSV4_TYPE_FRACTION)
            add_without_exponent(d, value->text.at);
        if (value->type == DSV4_TYPE_INTEGER && (clause->types & DSV4_TYPE_FRACTION) &&
            fabsl(value->number) < 0x1p53L)
            DSV4_PUSH(d->c, *list, dsv4_span_of_text(dsv4_take_text(d->c, "%s.0", value->text.at)));
    }
}

static void add_numbers(drafting *d, const dsv4_clause *clause)
{
    const dsv4_interval *interval = &clause->interval;
    const bool of_integers = !(clause->types & DSV4_TYPE_FRACTION);
    dsv4_numbers *numbers = dsv4_take(d->c, 1, sizeof *numbers);
    dsv4_spend(d->c, 500);
    if (!dsv4_interval_compile(interval, of_integers, numbers)) {
        const char *keyword = interval->step             ? "multipleOf"
                              : interval->low.value >= 0 ? "minimum"
                                                         : "maximum";
        dsv4_cannot_enforce(
            d->c, (dsv4_place){clause->origin, keyword}, "its numbers need more than %s",
            interval->step ? "15 digits" : "20 digits before the point or 18 after it");
        dsv4_interval_compile(&dsv4_all_numbers, of_integers, numbers);
    }
    const dsv4_magnitudes *sides = numbers->by_sign;
    const dsv4_fixed key[] = {sides[0].low,  sides[0].high, sides[0].most_digits,
                              sides[1].low,  sides[1].high, sides[1].most_digits,
                              numbers->step, of_integers};
    add(d, (dsv4_draft_alternative){DSV4_NUMBERS, .numbers = numbers}, key, sizeof key);
}

static void add_arrays(drafting *d, const dsv4_clause *clause)
{
    if (clause->unique && clause->items.most > 1)
        dsv4_cannot_enforce(d->c, (dsv4_place){clause->unique, "uniqueItems"},
                            "it is not supported");
    dsv4_conjunctions items = {0};
    const size_t last = dsv4_min(dsv4_first_alike_item(d->c, clause), clause->items.most);
    for (size_t i = 0; i <= last; i++) {
        DSV4_PUSH(d->c, items, dsv4_item_of(d->c, clause, i));
        need(d, items.at[i]);
    }
    add(d, (dsv4_draft_alternative){DSV4_ARRAYS, clause->items, .items = items}, items.at,
        items.count * sizeof(void *));
}

static void add_objects(drafting *d, const dsv4_clause *clause)
{
    const dsv4_key_rules keys = dsv4_key_rules_of(d->c, clause);
    for (size_t i = 0; i < keys.properties.count; i++)
        need(d, keys.properties.at[i].value);
    for (size_t i = 0; i < keys.others.count; i++)
        need(d, keys.others.at[i]);
    add(d, (dsv4_draft_alternative){DSV4_OBJECTS, clause->members, .keys = keys}, &clause->rules,
        sizeof(void *));
}

static void add_clause(drafting *d, const dsv4_clause *clause)
{
    static const char *const WORDS[] = {"null", "false", "true"};
    if (clause->values) {
        add_values(d, clause);
        return;
    }
    for (size_t i = 0; i < DSV4_COUNT(WORDS); i++)
        if (clause->types >> i & 1)
            DSV4_PUSH(d->c, d->literals, dsv4_span_of_text(WORDS[i]));
    if (clause->types & DSV4_TYPE_NUMBER)
        add_numbers(d, clause);
    if (clause->types & DSV4_TYPE_STRING)
        add(d, (dsv4_draft_alternative){DSV4_STRINGS, clause->length, .text = clause->text},
            &clause->text, sizeof(void *));
    if (clause->types & DSV4_TYPE_ARRAY)
        add_arrays(d, clause);
    if (clause->types & DSV4_TYPE_OBJECT)
        add_objects(d, clause);
}

static bool has_automaton(const dsv4_draft_alternative *a)
{
    return a->kind == DSV4_STRINGS && a->text;
}

/* Joins the automata of strings of equal lengths, if there are many. */
static void join_automata(dsv4_compiler *c, dsv4_draft_node *node)
{
    enum { FEW = 4 };
    dsv4_draft_alternative *at = node->alternatives.at;
    size_t automata = 0, kept = 0;
    for (size_t i = 0; i < node->alternatives.count; i++)
        automata += has_automaton(&at[i]);
    if (automata <= FEW)
        return;
    for (size_t i = 0; i < node->alternatives.count; i++) {
        size_t same = has_automaton(&at[i]) ? 0 : kept;
        while (same < kept && !(has_automaton(&at[same]) &&
                                memcmp(&at[same].size, &at[i].size, sizeof at->size) == 0))
            same++;
        dsv4_spend(c, same);
        if (same == kept) {
            at[kept++] = at[i];
        } else {
            at[same].text = dsv4_automaton_product(c, at[same].text, at[i].text, DSV4_EITHER);
            automata--;
        }
    }
    node->alternatives.count = kept;
    if (automata > DSV4_MAX_STRING_AUTOMATA)
        dsv4_too_complex(c, "a string's patterns with different lengths");
}

static void draft_node(dsv4_compiler *c, dsv4_conjunction *conjunction, dsv4_conjunctions *all)
{
    drafting d = {c, all, conjunction->node};
    const dsv4_clauses *clauses = dsv4_exact_clauses_of(c, conjunction);
    for (size_t i = 0; i < clauses->count; i++)
        add_clause(&d, &clauses->at[i]);
    if (d.literals.count > 0)
        add(&d, (dsv4_draft_alternative){DSV4_LITERALS, .words = d.literals}, "", 0);
    if (d.words.count > 0)
        add(&d, (dsv4_draft_alternative){DSV4_WORDS, .words = d.words}, "", 0);
    join_automata(c, d.node);
    if (d.node->alternatives.count > DSV4_MAX_ALTERNATIVES_OF_NODE)
        dsv4_too_complex(c, "a value's alternatives");
}

/* ---- which have a value ---- */

static bool has_array(dsv4_compiler *c, const dsv4_draft_alternative *a)
{
    dsv4_spend(c, a->items.count);
    for (size_t i = 0; i < dsv4_min(a->size.least, a->items.count); i++)
        if (!a->items.at[i]->node->has_value)
            return false;
    return true;
}

static bool has_object(dsv4_compiler *c, const dsv4_draft_alternative *a)
{
    const dsv4_key_rules *keys = &a->keys;
    dsv4_spend(c, keys->properties.count + keys->others.count);
    size_t possible = 0;
    for (size_t i = 0; i < keys->properties.count; i++) {
        const dsv4_property *property = &keys->properties.at[i];
        if (property->name.is_required && !property->value->node->has_value)
            return false;
        possible += property->value->node->has_value;
    }
    for (size_t i = 0; i < keys->others.count; i++)
        if (keys->others.at[i]->node->has_value)
            return true;
    return possible >= a->size.least;
}

/* Returns whether it has found more. */
static bool look_for_values(dsv4_compiler *c, dsv4_draft_node *node)
{
    const bool had_value = node->has_value;
    dsv4_spend(c, 1 + node->alternatives.count);
    for (size_t i = 0; i < node->alternatives.count; i++) {
        dsv4_draft_alternative *a = &node->alternatives.at[i];
        if (!a->has_value)
            a->has_value = a->kind == DSV4_ARRAYS ? has_array(c, a) : has_object(c, a);
        node->has_value |= a->has_value;
    }
    return node->has_value != had_value;
}

dsv4_conjunctions dsv4_draft_nodes(dsv4_compiler *c, dsv4_conjunction *root)
{
    dsv4_conjunctions all = {0};
    need(&(drafting){c, &all}, root);
    for (size_t i = 0; i < all.count; i++)
        draft_node(c, all.at[i], &all);
    for (bool has_found = true; has_found;) {
        has_found = false;
        for (size_t i = all.count; i-- > 0;)
            has_found |= look_for_values(c, all.at[i]->node);
    }
    return all;
}
