#include "rank/sample/constrain/compile/clause.h"

#include "base/util.h"
#include "rank/sample/constrain/compile/formats.h"

enum { DEEPEST = 200, MOST_CLAUSES = 4 * DSV4_MAX_ALTERNATIVES_OF_NODE };

dsv4_clause dsv4_clause_of_anything(void)
{
    const dsv4_range any = {0, DSV4_UNLIMITED};
    return (dsv4_clause){DSV4_TYPE_ANY, NULL, dsv4_all_numbers, any, any, any};
}

void dsv4_clause_add_rule(dsv4_compiler *c, dsv4_clause *clause, dsv4_rule rule)
{
    const dsv4_rule **list = rule.kind == DSV4_EXCLUDED ? &clause->exclusions : &clause->rules;
    rule.older = *list;
    *list = dsv4_take_copy(c, &rule, sizeof rule);
}

dsv4_range dsv4_range_within(dsv4_range a, dsv4_range b)
{
    return (dsv4_range){(uint32_t)dsv4_max(a.least, b.least), (uint32_t)dsv4_min(a.most, b.most)};
}

bool dsv4_clause_has_text(dsv4_compiler *c, const dsv4_clause *clause, dsv4_span text)
{
    size_t length = 0;
    for (size_t i = 0; i < text.size; i++)
        length += (text.at[i] & 0xc0) != 0x80;
    dsv4_spend(c, text.size / 4);
    return (clause->types & DSV4_TYPE_STRING) && length >= clause->length.least &&
           length <= clause->length.most &&
           (!clause->text || dsv4_automaton_run(c, clause->text, text));
}

bool dsv4_clause_has_value(dsv4_compiler *c, const dsv4_clause *clause, const dsv4_value *value)
{
    dsv4_spend(c, clause->interval.step ? 300 : 2);
    if (value->type == DSV4_TYPE_STRING)
        return dsv4_clause_has_text(c, clause, value->text);
    return (clause->types & value->type) && (!(value->type & DSV4_TYPE_NUMBER) ||
                                             dsv4_interval_holds(&clause->interval, value->number));
}

/* ---- the keywords that leave a clause one ---- */

/* A schema that is being applied. */
typedef struct {
    dsv4_compiler *c;
    const dsv4_schema *schema;
    dsv4_term term;
    size_t depth;
    dsv4_emptiness_test *is_empty;
} applying;

static dsv4_place place_of(const applying *a, const char *keyword)
{
    return (dsv4_place){a->schema->json, keyword};
}

static void refuse(const applying *a, const char *keyword, const char *why)
{
    if (a->term.sense == DSV4_HOLDS)
        dsv4_cannot_enforce(a->c, place_of(a, keyword), "%s", why);
}

static void narrow_text(const applying *a, const char *keyword, const dsv4_automaton *text,
                        dsv4_clause *clause)
{
    const dsv4_place outer = a->c->busy_with;
    a->c->busy_with = place_of(a, keyword);
    if (text)
        clause->text = dsv4_automaton_product(a->c, clause->text, text, DSV4_BOTH);
    a->c->busy_with = outer;
}

static void narrow_strings(const applying *a, dsv4_clause *clause)
{
    const dsv4_schema *s = a->schema;
    clause->length = dsv4_range_within(clause->length, s->length);
    if (s->pattern) {
        const dsv4_reading reading =
            a->term.sense == DSV4_HOLDS ? DSV4_SURE_MATCH : DSV4_POSSIBLE_MATCH;
        narrow_text(a, "pattern",
                    dsv4_schema_pattern(a->c, place_of(a, "pattern"), dsv4_span_of_json(s->pattern),
                                        reading),
                    clause);
    }
    const char *format =
        s->format ? dsv4_format_pattern(json_string_value(s->format), &(bool){false}) : NULL;
    if (format)
        narrow_text(a, "format",
                    dsv4_regex(a->c, dsv4_span_of_text(format), DSV4_MATCH_WHOLE, DSV4_SURE_MATCH,
                               &(const char *){NULL}),
                    clause);
    else if (s->format)
        refuse(a, "format", "its texts are no regular language");
}

static void narrow(const applying *a, dsv4_clause *clause)
{
    const dsv4_schema *s = a->schema;
    clause->types &= s->types;
    clause->origin = s->json;
    if ((clause->types & DSV4_TYPE_NUMBER) &&
        !dsv4_interval_narrow(&clause->interval, &s->interval))
        refuse(a, "multipleOf", "its common multiple with another is beyond 1e20");
    if (clause->types & DSV4_TYPE_STRING)
        narrow_strings(a, clause);

    clause->items = dsv4_range_within(clause->items, s->items);
    clause->members = dsv4_range_within(clause->members, s->members);
    if (s->first_items || s->other_items)
        dsv4_clause_add_rule(a->c, clause, (dsv4_rule){.kind = DSV4_ITEMS, a->term});
    if (s->has_unique_items && a->term.sense == DSV4_HOLDS)
        clause->unique = s->json;
    if ((clause->types & DSV4_TYPE_ARRAY) && s->unsupported_for_arrays)
        refuse(a, s->unsupported_for_arrays, "it is not supported");
    if ((clause->types & DSV4_TYPE_OBJECT) && s->unsupported_for_objects)
        refuse(a, s->unsupported_for_objects, "it is not supported");
}

static void add_members(const applying *a, dsv4_clauses clauses)
{
    const dsv4_schema *s = a->schema;
    if (s->properties || s->pattern_properties || s->other_properties || s->property_names ||
        s->required)
        for (size_t i = 0; i < clauses.count; i++)
            dsv4_clause_add_rule(a->c, &clauses.at[i], (dsv4_rule){.kind = DSV4_MEMBERS, a->term});
}

static void exclude(const applying *a, const json_t *schema, const char *keyword,
                    dsv4_clause *clause)
{
    if (a->term.sense == DSV4_HOLDS)
        dsv4_clause_add_rule(
            a->c, clause,
            (dsv4_rule){.kind = DSV4_EXCLUDED, {schema, DSV4_FAILS, place_of(a, keyword)}});
}

/* ---- the keywords that divide it ---- */

static void keep(dsv4_compiler *c, dsv4_clause clause, dsv4_clauses *out)
{
    if (out->count == MOST_CLAUSES)
        dsv4_too_complex(c, "a value's alternatives");
    if (clause.types != 0 && (!clause.values || clause.values->count > 0))
        DSV4_PUSH(c, *out, clause);
}

static void apply_values(dsv4_compiler *c, dsv4_clause clause, const json_t *given, bool is_listed,
                         dsv4_clauses *out)
{
    dsv4_clause scalars = dsv4_clause_within(clause, DSV4_TYPE_SCALAR);
    scalars.values = dsv4_values_of(c, given, is_listed);
    if (clause.values)
        scalars.values = dsv4_values_filter(c, clause.values, scalars.values, true);
    keep(c, scalars, out);
    dsv4_spend(c, json_array_size(given));
    for (size_t i = 0; i < (is_listed ? json_array_size(given) : 1); i++) {
        const json_t *value = is_listed ? json_array_get(given, i) : given;
        const bool is_array = json_is_array(value);
        if (!is_array && !json_is_object(value))
            continue;
        dsv4_clause one = dsv4_clause_within(clause, dsv4_type_of(value));
        dsv4_range *range = is_array ? &one.items : &one.members;
        const uint32_t size = (uint32_t)(json_array_size(value) + json_object_size(value));
        *range = dsv4_range_within(*range, (dsv4_range){size, size});
        dsv4_clause_add_rule(
            c, &one,
            (dsv4_rule){.kind = is_array ? DSV4_ITEMS : DSV4_MEMBERS, {value, DSV4_EQUALS}});
        keep(c, one, out);
    }
}

static void apply_schema(dsv4_compiler *c, dsv4_clause clause, dsv4_term term, size_t depth,
                         dsv4_emptiness_test *is_empty, dsv4_clauses *out);

/* `schema` may be NULL. */
static void apply_part(const applying *a, dsv4_clause clause, const json_t *schema,
                       dsv4_clauses *out)
{
    apply_schema(a->c, clause, (dsv4_term){schema ? schema : json_true(), a->term.sense},
                 a->depth + 1, a->is_empty, out);
}

/* Each of these appends what the keyword's `value` leaves of a clause. */
typedef void splitter(const applying *a, dsv4_clause clause, const json_t *value,
                      dsv4_clauses *out);

static void split_enum(const applying *a, dsv4_clause clause, const json_t *value,
                       dsv4_clauses *out)
{
    apply_values(a->c, clause, value, true, out);
}

static void split_const(const applying *a, dsv4_clause clause, const json_t *value,
                        dsv4_clauses *out)
{
    apply_values(a->c, clause, value, false, out);
}

static void split_any(const applying *a, dsv4_clause clause, const json_t *value, dsv4_clauses *out)
{
    for (size_t i = 0; i < json_array_size(value); i++)
        apply_part(a, clause, json_array_get(value, i), out);
}

/* Branches overlap mostly where anyOf was meant, and then to exclude each other they would need
 * senseless properties. So a lenient compiler leaves them be. */
static void split_one(const applying *a, dsv4_clause clause, const json_t *value, dsv4_clauses *out)
{
    for (size_t i = 0; i < json_array_size(value); i++) {
        const size_t first = out->count;
        apply_part(a, clause, json_array_get(value, i), out);
        for (size_t k = first; k < out->count && !a->c->is_lenient; k++)
            for (size_t j = 0; j < json_array_size(value); j++)
                if (j != i)
                    exclude(a, json_array_get(value, j), "oneOf", &out->at[k]);
    }
}

static void split_if(const applying *a, dsv4_clause clause, const json_t *value, dsv4_clauses *out)
{
    dsv4_clauses met = {0};
    apply_part(a, clause, value, &met);
    for (size_t i = 0; i < met.count; i++)
        if (!a->is_empty(a->c, &met.at[i]))
            apply_part(a, met.at[i], a->schema->then, out);
    exclude(a, value, "if", &clause);
    apply_part(a, clause, a->schema->otherwise, out);
}

static void split_on_member(const applying *a, dsv4_clause clause, const char *name,
                            const json_t *consequence, dsv4_clauses *out)
{
    dsv4_clause with = dsv4_clause_within(clause, DSV4_TYPE_OBJECT);
    dsv4_clause_add_rule(a->c, &clause, (dsv4_rule){.kind = DSV4_MEMBER, {json_false()}, name});
    keep(a->c, clause, out);
    dsv4_clause_add_rule(a->c, &with, (dsv4_rule){.kind = DSV4_REQUIRED, .name = name});
    for (size_t i = 0; i < json_array_size(consequence); i++)
        dsv4_clause_add_rule(
            a->c, &with,
            (dsv4_rule){.kind = DSV4_REQUIRED,
                        .name = json_string_value(json_array_get(consequence, i))});
    apply_part(a, with, json_is_array(consequence) ? NULL : consequence, out);
}

static void split_dependencies(const applying *a, dsv4_clause clause, const json_t *value,
                               dsv4_clauses *out)
{
    dsv4_clauses clauses = {&clause, 1};
    DSV4_FOR_MEMBERS (at, a->term.sense == DSV4_HOLDS ? value : NULL) {
        dsv4_clauses next = {0};
        for (size_t i = 0; i < clauses.count; i++)
            split_on_member(a, clauses.at[i], json_object_iter_key(at), json_object_iter_value(at),
                            &next);
        clauses = next;
    }
    for (size_t i = 0; i < clauses.count; i++)
        keep(a->c, clauses.at[i], out);
}

static void split(const applying *a, const char *keyword, const json_t *value, splitter *apply,
                  dsv4_clauses *clauses)
{
    if (!value)
        return;
    const dsv4_place outer = a->c->busy_with;
    if (apply != apply_part || !outer.schema || a->depth > DEEPEST - 2)
        a->c->busy_with = place_of(a, keyword);
    dsv4_clauses out = {0};
    for (size_t i = 0; i < clauses->count; i++)
        apply(a, clauses->at[i], value, &out);
    *clauses = out;
    a->c->busy_with = outer;
}

static void apply_schema(dsv4_compiler *c, dsv4_clause clause, dsv4_term term, size_t depth,
                         dsv4_emptiness_test *is_empty, dsv4_clauses *out)
{
    if (depth == DEEPEST)
        dsv4_too_complex(c, "the schemas within each other for one value; one may refer to itself");
    const dsv4_schema *s = dsv4_schema_read(c, term.json);
    const applying a = {c, s, term, depth, is_empty};
    dsv4_spend(c, 40);
    if (s->target && c->ignores_siblings && term.sense == DSV4_MAY_HOLD) {
        apply_part(&a, clause, s->target, out);
        return;
    }
    if (!s->is_trivial)
        narrow(&a, &clause);
    if (s->negated)
        exclude(&a, s->negated, "not", &clause);
    dsv4_clauses clauses = {&clause, clause.types != 0};
    if (s->has_properties_first)
        add_members(&a, clauses);
    split(&a, "enum", s->enumeration, split_enum, &clauses);
    split(&a, "const", s->constant, split_const, &clauses);
    split(&a, "$ref", s->target, apply_part, &clauses);
    for (size_t i = 0; i < json_array_size(s->all); i++)
        split(&a, "allOf", json_array_get(s->all, i), apply_part, &clauses);
    split(&a, "anyOf", s->any, split_any, &clauses);
    split(&a, "oneOf", s->one, split_one, &clauses);
    if (!s->has_properties_first)
        add_members(&a, clauses);
    split(&a, "if", s->condition, split_if, &clauses);
    for (size_t i = 0; i < DSV4_DEPENDENCY_KEYWORDS; i++)
        split(&a, dsv4_dependency_keywords[i], s->dependencies[i], split_dependencies, &clauses);
    for (size_t i = 0; i < clauses.count; i++)
        keep(c, clauses.at[i], out);
}

void dsv4_clause_apply(dsv4_compiler *c, dsv4_clause clause, dsv4_term term,
                       dsv4_emptiness_test *is_empty, dsv4_clauses *out)
{
    if (term.sense == DSV4_EQUALS) {
        apply_values(c, clause, term.json, false, out);
    } else if (term.sense == DSV4_FAILS) {
        dsv4_clause_add_rule(c, &clause, (dsv4_rule){.kind = DSV4_EXCLUDED, term});
        keep(c, clause, out);
    } else {
        apply_schema(c, clause, term, 0, is_empty, out);
    }
}
