#include "rank/sample/constrain/compile/negation.h"

#include <math.h>

#include "base/util.h"

enum { DEEPEST = 32 };

struct dsv4_exact_clauses {
    dsv4_clauses clauses;
    bool is_finished;
};

/* A schema that is being negated. */
typedef struct {
    dsv4_compiler *c;
    const dsv4_schema *schema;
    dsv4_place cause;
    size_t depth;
    dsv4_clauses *out;
    bool has_failed; /* in a lenient compiler */
} negating;

static const struct dsv4_exact_clauses *expand(dsv4_compiler *c, dsv4_conjunction *conjunction,
                                               size_t depth);

static bool is_empty(const negating *n, dsv4_conjunction *conjunction)
{
    if (dsv4_is_empty(n->c, conjunction, DSV4_PROOF_DEPTH))
        return true;
    if (n->depth == DEEPEST)
        return false;
    const struct dsv4_exact_clauses *exact = expand(n->c, conjunction, n->depth + 1);
    return exact->is_finished && exact->clauses.count == 0;
}

static void keep(const negating *n, dsv4_clause clause, unsigned types)
{
    clause.types &= types;
    if (clause.types != 0)
        DSV4_PUSH(n->c, *n->out, clause);
}

static void refuse(negating *n, const dsv4_clause *clause, unsigned types, const char *keyword)
{
    const dsv4_clause concerned = dsv4_clause_within(*clause, types);
    if (dsv4_possible_types(n->c, &concerned, DSV4_PROOF_DEPTH) == 0)
        return;
    n->has_failed = true;
    if (!n->c->is_lenient)
        dsv4_cannot_enforce(n->c, n->cause, "%sit needs the opposite of \"%s\" at %s",
                            strcmp(n->cause.keyword, "oneOf") == 0 ? "its branches overlap, so "
                                                                   : "",
                            keyword, dsv4_pointer_to(n->c, n->schema->json));
}

static dsv4_term failing(const negating *n, const json_t *schema)
{
    return (dsv4_term){schema, DSV4_FAILS, n->cause};
}

static dsv4_clause excluding(const negating *n, dsv4_clause clause, const json_t *schema)
{
    dsv4_clause_add_rule(n->c, &clause, (dsv4_rule){.kind = DSV4_EXCLUDED, failing(n, schema)});
    return clause;
}

/* ---- scalars ---- */

static int by_number(const void *left, const void *right)
{
    const long double a = *(const long double *)left, b = *(const long double *)right;
    return (a > b) - (a < b);
}

static void keep_gaps(const negating *n, dsv4_clause clause, const dsv4_values *values)
{
    DSV4_VECTOR(long double) numbers = {0};
    for (size_t i = 0; i < values->count; i++)
        if (values->at[i]->type & DSV4_TYPE_NUMBER)
            DSV4_PUSH(n->c, numbers, values->at[i]->number);
    dsv4_sort(n->c, numbers.at, numbers.count, sizeof *numbers.at, by_number);
    for (size_t i = 0; i < numbers.count; i++) {
        dsv4_clause below = clause;
        dsv4_interval_lower(&below.interval, (dsv4_bound){numbers.at[i], true});
        keep(n, below, DSV4_TYPE_NUMBER);
        dsv4_interval_raise(&clause.interval, (dsv4_bound){numbers.at[i], true});
    }
    keep(n, clause, DSV4_TYPE_ANY);
}

static void negate_values(negating *n, dsv4_clause clause, const json_t *given, bool is_listed)
{
    const dsv4_values *values = dsv4_values_of(n->c, given, is_listed);
    if (clause.values) {
        clause.values = dsv4_values_filter(n->c, clause.values, values, false);
        keep(n, clause, DSV4_TYPE_ANY);
        return;
    }
    unsigned types = 0;
    for (size_t i = 0; i < (is_listed ? json_array_size(given) : 1); i++)
        types |= dsv4_type_of(is_listed ? json_array_get(given, i) : given);
    refuse(n, &clause, types & ~(unsigned)DSV4_TYPE_SCALAR, is_listed ? "enum" : "const");
    clause.types &= ~(types & DSV4_TYPE_WORD);
    dsv4_spans words = {0};
    for (size_t i = 0; i < values->count; i++)
        if (values->at[i]->type & clause.types & DSV4_TYPE_STRING)
            DSV4_PUSH(n->c, words, values->at[i]->text);
    if (words.count > 0)
        clause.text = dsv4_automaton_product(n->c, clause.text,
                                             dsv4_automaton_of_words(n->c, words), DSV4_ONLY_FIRST);
    keep_gaps(n, clause, values);
}

static void negate_numbers(negating *n, dsv4_clause clause)
{
    const dsv4_interval *interval = &n->schema->interval;
    if (clause.values) {
        dsv4_values *outside = dsv4_take(n->c, 1, sizeof *outside);
        dsv4_spend(n->c, 300 * clause.values->count);
        for (size_t i = 0; i < clause.values->count; i++)
            if ((clause.values->at[i]->type & DSV4_TYPE_NUMBER) &&
                !dsv4_interval_holds(interval, clause.values->at[i]->number))
                DSV4_PUSH(n->c, *outside, clause.values->at[i]);
        clause.values = outside;
        keep(n, clause, DSV4_TYPE_NUMBER);
        return;
    }
    dsv4_clause below = clause, above = clause;
    dsv4_interval_lower(&below.interval,
                        (dsv4_bound){interval->low.value, !interval->low.is_exclusive});
    dsv4_interval_raise(&above.interval,
                        (dsv4_bound){interval->high.value, !interval->high.is_exclusive});
    keep(n, below, isfinite(interval->low.value) ? DSV4_TYPE_NUMBER : 0);
    keep(n, above, isfinite(interval->high.value) ? DSV4_TYPE_NUMBER : 0);
    const dsv4_fixed step = clause.interval.step                   ? clause.interval.step
                            : !(clause.types & DSV4_TYPE_FRACTION) ? DSV4_FIXED_ONE
                                                                   : 0;
    if (interval->step && (step == 0 || step % interval->step != 0))
        refuse(n, &clause, DSV4_TYPE_NUMBER, "multipleOf");
}

/* `size` is within `clause`. */
static void negate_size(const negating *n, dsv4_clause *clause, dsv4_range *size, dsv4_range wanted,
                        unsigned type)
{
    const dsv4_range own = *size;
    *size = dsv4_range_within(own, (dsv4_range){0, wanted.least - 1});
    keep(n, *clause, wanted.least > own.least ? type : 0);
    *size = dsv4_range_within(own, (dsv4_range){wanted.most + 1, DSV4_UNLIMITED});
    keep(n, *clause, wanted.most < own.most ? type : 0);
    *size = own;
}

static void negate_strings(negating *n, dsv4_clause clause)
{
    const dsv4_schema *s = n->schema;
    negate_size(n, &clause, &clause.length, s->length, DSV4_TYPE_STRING);
    if (s->format) /* validators differ too much on these */
        refuse(n, &clause, DSV4_TYPE_STRING, "format");
    if (!s->pattern)
        return;
    const dsv4_automaton *text = dsv4_schema_pattern(
        n->c, (dsv4_place){s->json, "pattern"}, dsv4_span_of_json(s->pattern), DSV4_POSSIBLE_MATCH);
    if (text)
        clause.text = dsv4_automaton_product(n->c, clause.text, text, DSV4_ONLY_FIRST);
    keep(n, clause, DSV4_TYPE_STRING);
}

/* ---- arrays ---- */

static void keep_with_item(const negating *n, dsv4_clause clause, size_t index, dsv4_term term)
{
    clause.items =
        dsv4_range_within(clause.items, (dsv4_range){(uint32_t)index + 1, DSV4_UNLIMITED});
    dsv4_clause_add_rule(n->c, &clause, (dsv4_rule){.kind = DSV4_ITEM, term, .index = index});
    if (clause.items.least <= clause.items.most && !is_empty(n, dsv4_item_of(n->c, &clause, index)))
        keep(n, clause, DSV4_TYPE_ARRAY);
}

/* "Some item fails" is a clause only where all of the later ones do, or none. */
static void negate_arrays(negating *n, dsv4_clause clause)
{
    const dsv4_schema *s = n->schema;
    negate_size(n, &clause, &clause.items, s->items, DSV4_TYPE_ARRAY);
    if (s->unsupported_for_arrays ||
        (s->has_unique_items && !clause.unique && clause.items.most > 1))
        refuse(n, &clause, DSV4_TYPE_ARRAY,
               s->unsupported_for_arrays ? s->unsupported_for_arrays : "uniqueItems");
    const size_t alike =
        dsv4_max(json_array_size(s->first_items), dsv4_first_alike_item(n->c, &clause));
    for (size_t i = 0; i <= alike; i++) {
        const json_t *own = json_array_get(s->first_items, i), *item = own ? own : s->other_items;
        if (item)
            keep_with_item(n, clause, i, failing(n, item));
    }
    if (!s->other_items || clause.items.most <= alike + 1)
        return;
    const dsv4_conjunction *rest = dsv4_item_of(n->c, &clause, alike);
    if (!is_empty(n,
                  dsv4_conjunction_with(n->c, rest, (dsv4_term){s->other_items, DSV4_MAY_HOLD})) &&
        !is_empty(n, dsv4_conjunction_with(n->c, rest, failing(n, s->other_items))))
        refuse(n, &clause, DSV4_TYPE_ARRAY, "items");
}

/* ---- objects ---- */

static dsv4_clause requiring(const negating *n, dsv4_clause clause, const char *name)
{
    dsv4_clause_add_rule(n->c, &clause, (dsv4_rule){.kind = DSV4_REQUIRED, .name = name});
    return dsv4_clause_within(clause, DSV4_TYPE_OBJECT);
}

static void keep_without(const negating *n, dsv4_clause clause, const json_t *names)
{
    for (size_t i = 0; i < json_array_size(names); i++) {
        dsv4_clause without = clause;
        dsv4_clause_add_rule(n->c, &without,
                             (dsv4_rule){.kind = DSV4_MEMBER,
                                         {json_false()},
                                         json_string_value(json_array_get(names, i))});
        keep(n, without, DSV4_TYPE_OBJECT);
    }
}

static bool has_other_keys(const negating *n, const dsv4_clause *clause)
{
    for (const dsv4_rule *rule = clause->rules; rule; rule = rule->older) {
        if (rule->kind != DSV4_MEMBERS)
            continue;
        if (rule->term.sense == DSV4_EQUALS)
            return false;
        const dsv4_schema *s = dsv4_schema_read(n->c, rule->term.json);
        if (json_is_false(s->other_properties) && json_object_size(s->pattern_properties) == 0)
            return false;
    }
    return true;
}

static void negate_members(negating *n, dsv4_clause clause)
{
    const dsv4_schema *s = n->schema;
    const bool limits_others =
        s->other_properties && !dsv4_schema_read(n->c, s->other_properties)->is_trivial;
    const bool is_about_any_key = limits_others || json_object_size(s->pattern_properties) > 0;
    dsv4_names names = is_about_any_key ? dsv4_names_of(n->c, &clause, false) : (dsv4_names){0};
    DSV4_FOR_MEMBERS (at, s->properties)
        dsv4_names_add(n->c, &names, json_object_iter_key(at), false);
    for (size_t i = 0; i < names.list.count; i++) {
        const char *name = names.list.at[i].name;
        /* These are the terms that it has in every dialect. */
        dsv4_terms terms = {0};
        dsv4_add_member_terms(n->c, (dsv4_term){s->json, DSV4_MAY_HOLD}, name, &terms);
        for (size_t t = 0; t < terms.count; t++) {
            dsv4_clause with = requiring(n, clause, name);
            dsv4_clause_add_rule(
                n->c, &with, (dsv4_rule){.kind = DSV4_MEMBER, failing(n, terms.at[t].json), name});
            if (!is_empty(n, dsv4_member_of(n->c, &with, name)))
                keep(n, with, DSV4_TYPE_OBJECT);
        }
    }
    if (is_about_any_key && has_other_keys(n, &clause))
        refuse(n, &clause, DSV4_TYPE_OBJECT,
               limits_others ? "additionalProperties" : "patternProperties");
}

static void negate_objects(negating *n, dsv4_clause clause)
{
    const dsv4_schema *s = n->schema;
    negate_size(n, &clause, &clause.members, s->members, DSV4_TYPE_OBJECT);
    keep_without(n, clause, s->required);
    negate_members(n, clause);
    if (s->property_names || s->unsupported_for_objects)
        refuse(n, &clause, DSV4_TYPE_OBJECT,
               s->property_names ? "propertyNames" : s->unsupported_for_objects);
    for (size_t i = 0; i < DSV4_DEPENDENCY_KEYWORDS; i++)
        /* Validators pass over another draft's keyword, so to break it is not enough. */
        DSV4_FOR_MEMBERS (at, (i == 0) == n->c->ignores_siblings ? s->dependencies[i] : NULL) {
            const dsv4_clause with = requiring(n, clause, json_object_iter_key(at));
            const json_t *consequence = json_object_iter_value(at);
            if (json_is_array(consequence))
                keep_without(n, with, consequence);
            else
                keep(n, excluding(n, with, consequence), DSV4_TYPE_OBJECT);
        }
}

/* ---- any type ---- */

static dsv4_clause excluding_all(const negating *n, dsv4_clause clause, const json_t *schemas)
{
    for (size_t i = 0; i < json_array_size(schemas); i++)
        clause = excluding(n, clause, json_array_get(schemas, i));
    return clause;
}

static void keep_overlaps(const negating *n, dsv4_clause clause, const json_t *schemas)
{
    for (size_t i = 0; i < json_array_size(schemas); i++) {
        dsv4_clauses first = {0};
        dsv4_clause_apply(n->c, clause, (dsv4_term){json_array_get(schemas, i)},
                          dsv4_is_plainly_empty, &first);
        for (size_t j = i + 1; j < json_array_size(schemas); j++)
            for (size_t k = 0; k < first.count; k++)
                dsv4_clause_apply(n->c, first.at[k], (dsv4_term){json_array_get(schemas, j)},
                                  dsv4_is_plainly_empty, n->out);
    }
}

static void negate_applicators(const negating *n, dsv4_clause clause)
{
    const dsv4_schema *s = n->schema;
    if (s->target)
        keep(n, excluding(n, clause, s->target), DSV4_TYPE_ANY);
    for (size_t i = 0; i < json_array_size(s->all); i++)
        keep(n, excluding(n, clause, json_array_get(s->all, i)), DSV4_TYPE_ANY);
    if (s->any)
        keep(n, excluding_all(n, clause, s->any), DSV4_TYPE_ANY);
    if (s->one) {
        keep(n, excluding_all(n, clause, s->one), DSV4_TYPE_ANY);
        keep_overlaps(n, clause, s->one);
    }
    if (s->negated)
        dsv4_clause_apply(n->c, clause, (dsv4_term){s->negated}, dsv4_is_plainly_empty, n->out);
    if (s->condition && s->then)
        dsv4_clause_apply(n->c, excluding(n, clause, s->then), (dsv4_term){s->condition},
                          dsv4_is_plainly_empty, n->out);
    if (s->condition && s->otherwise)
        keep(n, excluding(n, excluding(n, clause, s->otherwise), s->condition), DSV4_TYPE_ANY);
}

static void negate(negating *n, dsv4_clause clause)
{
    const dsv4_schema *s = n->schema;
    if (s->target && n->c->ignores_siblings) {
        keep(n, excluding(n, clause, s->target), DSV4_TYPE_ANY);
        return;
    }
    if ((s->types & DSV4_TYPE_NUMBER) == DSV4_TYPE_INTEGER && !clause.values)
        refuse(n, &clause, clause.types & DSV4_TYPE_FRACTION ? DSV4_TYPE_NUMBER : 0, "type");
    keep(n, clause, ~s->types);
    clause.types &= s->types;
    if (s->enumeration)
        negate_values(n, clause, s->enumeration, true);
    if (s->constant)
        negate_values(n, clause, s->constant, false);
    if (clause.types & DSV4_TYPE_NUMBER)
        negate_numbers(n, clause);
    if (clause.types & DSV4_TYPE_STRING)
        negate_strings(n, clause);
    if (clause.types & DSV4_TYPE_ARRAY)
        negate_arrays(n, clause);
    if (clause.types & DSV4_TYPE_OBJECT)
        negate_objects(n, clause);
    negate_applicators(n, clause);
}

/* Of the clause's values for which the schema may hold. */
static unsigned overlap(dsv4_compiler *c, dsv4_clause clause, const json_t *schema)
{
    dsv4_clauses both = {0};
    dsv4_clause_apply(c, clause, (dsv4_term){schema, DSV4_MAY_HOLD}, dsv4_is_plainly_empty, &both);
    unsigned types = 0;
    for (size_t i = 0; i < both.count; i++) {
        const dsv4_clause unproved = dsv4_clause_within(both.at[i], ~types | DSV4_TYPE_NUMBER);
        types |= dsv4_possible_types(c, &unproved, DSV4_PROOF_DEPTH);
    }
    return types & DSV4_TYPE_NUMBER ? types | DSV4_TYPE_NUMBER : types;
}

/* Takes exclusions from the clause until one divides it. */
static void settle(dsv4_compiler *c, dsv4_clause clause, size_t depth, dsv4_clauses *unsettled,
                   dsv4_clauses *settled)
{
    const dsv4_place outer = c->busy_with;
    clause.types = dsv4_possible_types(c, &clause, clause.exclusions ? DSV4_PROOF_DEPTH : 0) |
                   (clause.values ? clause.types & DSV4_TYPE_FRACTION : 0);
    if (clause.values && dsv4_possible_types(c, &clause, 0) == 0)
        return;
    while (clause.types != 0 && clause.exclusions) {
        const dsv4_term term = clause.exclusions->term;
        clause.exclusions = clause.exclusions->older;
        c->busy_with = term.cause;
        const unsigned shared = overlap(c, clause, term.json);
        if (shared == 0)
            continue;
        negating n = {c, dsv4_schema_read(c, term.json), term.cause, depth, unsettled};
        const size_t before = unsettled->count;
        keep(&n, clause, ~shared);
        negate(&n, dsv4_clause_within(clause, shared));
        unsettled->count = n.has_failed ? before : unsettled->count;
        clause.types = n.has_failed ? clause.types : 0;
    }
    if (clause.types != 0)
        DSV4_PUSH(c, *settled, clause);
    if (settled->count > DSV4_MAX_ALTERNATIVES_OF_NODE)
        dsv4_too_complex(c, "a value's alternatives");
    c->busy_with = outer;
}

static const struct dsv4_exact_clauses *expand(dsv4_compiler *c, dsv4_conjunction *conjunction,
                                               size_t depth)
{
    if (conjunction->exact)
        return conjunction->exact;
    struct dsv4_exact_clauses *exact = conjunction->exact = dsv4_take(c, 1, sizeof *exact);
    const dsv4_clauses *given = dsv4_conjunction_clauses(c, conjunction);
    const dsv4_place outer = c->busy_with;
    dsv4_clauses unsettled = {0};
    for (size_t i = 0; i < given->count; i++) {
        if (given->at[i].exclusions)
            c->busy_with = given->at[i].exclusions->term.cause;
        settle(c, given->at[i], depth, &unsettled, &exact->clauses);
        while (unsettled.count > 0) {
            unsettled.count--;
            settle(c, unsettled.at[unsettled.count], depth, &unsettled, &exact->clauses);
        }
    }
    c->busy_with = outer;
    exact->is_finished = true;
    return exact;
}

const dsv4_clauses *dsv4_exact_clauses_of(dsv4_compiler *c, dsv4_conjunction *conjunction)
{
    return &expand(c, conjunction, 0)->clauses;
}
