#include "rank/sample/constrain/compile/schema.h"

#include <math.h>

#include "base/util.h"
#include "io/text/python_json.h"
#include "rank/sample/constrain/compile/formats.h"
#include "rank/sample/constrain/compile/references.h"

enum { LONGEST_HOSTNAME = 253 };

const char *const dsv4_dependency_keywords[DSV4_DEPENDENCY_KEYWORDS] = {
    "dependencies", "dependentRequired", "dependentSchemas"};

typedef struct {
    dsv4_compiler *c;
    const json_t *json;
    size_t keywords; /* that have been found */
} reader;

/* ---- forms ---- */

typedef struct {
    bool (*fits)(const json_t *value);
    const char *description;
} form;

static bool is_schema(const json_t *value)
{
    return json_is_object(value) || json_is_boolean(value);
}

static bool is_name(const json_t *value)
{
    return dsv4_json_is_text(value) &&
           strlen(json_string_value(value)) == json_string_length(value);
}

static bool are_items(const json_t *value, bool (*fits)(const json_t *))
{
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!fits(json_array_get(value, i)))
            return false;
    return json_is_array(value);
}

static bool are_members(const json_t *value, bool (*fits)(const json_t *))
{
    DSV4_FOR_MEMBERS (at, value)
        if (!fits(json_object_iter_value(at)))
            return false;
    return json_is_object(value);
}

static bool is_schema_list(const json_t *value)
{
    return are_items(value, is_schema);
}

static bool is_name_list(const json_t *value)
{
    return are_items(value, is_name);
}

static bool is_schema_map(const json_t *value)
{
    return are_members(value, is_schema);
}

static bool is_dependency(const json_t *value)
{
    return is_schema(value) || is_name_list(value);
}

static bool is_dependency_map(const json_t *value)
{
    return are_members(value, is_dependency);
}

static bool is_array(const json_t *value)
{
    return json_is_array(value);
}

static bool is_boolean(const json_t *value)
{
    return json_is_boolean(value);
}

static bool is_number(const json_t *value)
{
    return dsv4_type_of(value) & DSV4_TYPE_NUMBER;
}

static bool is_count(const json_t *value)
{
    long double number;
    return dsv4_number_read(value, &number) && number >= 0 && number == floorl(number);
}

static bool is_step(const json_t *value)
{
    return dsv4_step_read(value, &(dsv4_interval){0});
}

static unsigned types_named(const json_t *value)
{
    static const struct {
        const char *name;
        unsigned types;
    } NAMES[] = {{"null", DSV4_TYPE_NULL},       {"boolean", DSV4_TYPE_FALSE | DSV4_TYPE_TRUE},
                 {"integer", DSV4_TYPE_INTEGER}, {"number", DSV4_TYPE_NUMBER},
                 {"string", DSV4_TYPE_STRING},   {"array", DSV4_TYPE_ARRAY},
                 {"object", DSV4_TYPE_OBJECT}};
    for (size_t i = 0; i < DSV4_COUNT(NAMES); i++)
        if (dsv4_json_equals(value, NAMES[i].name))
            return NAMES[i].types;
    return 0;
}

static bool is_type_name(const json_t *value)
{
    return types_named(value) != 0;
}

static bool is_type(const json_t *value)
{
    return is_type_name(value) || are_items(value, is_type_name);
}

static const form SCHEMA = {is_schema, "a schema"},
                  SCHEMAS = {is_schema_list, "an array of schemas"},
                  SCHEMA_MAP = {is_schema_map, "an object of schemas"},
                  NAMES = {is_name_list, "an array of names"},
                  DEPENDENCIES = {is_dependency_map, "an object of schemas or of arrays of names"},
                  ARRAY = {is_array, "an array"}, BOOLEAN = {is_boolean, "true or false"},
                  TEXT = {dsv4_json_is_text, "a string"}, NUMBER = {is_number, "a number"},
                  COUNT = {is_count, "a whole number that is not negative"},
                  STEP = {is_step, "a positive number below 1e20, with at most 18 decimals"},
                  TYPE = {is_type, "null, boolean, integer, number, string, array or object, or an "
                                   "array of those"};

/* Serialisers write null for a keyword that is not set. */
static const json_t *take(reader *r, const char *keyword, form wanted)
{
    const json_t *value = dsv4_json_member(r->json, keyword);
    if (value && !wanted.fits(value)) {
        dsv4_cannot_enforce(r->c, (dsv4_place){r->json, keyword}, "it must be %s",
                            wanted.description);
        return NULL;
    }
    r->keywords += value != NULL;
    return value;
}

/* ---- keywords ---- */

static uint32_t take_count(reader *r, const char *keyword, uint32_t otherwise)
{
    long double number;
    if (!dsv4_number_read(take(r, keyword, COUNT), &number))
        return otherwise;
    return number < INT32_MAX ? (uint32_t)number : otherwise ? otherwise : INT32_MAX;
}

static dsv4_range take_range(reader *r, const char *least, const char *most)
{
    const uint32_t first = take_count(r, least, 0);
    return (dsv4_range){first, take_count(r, most, DSV4_UNLIMITED)};
}

/* In draft 4 the exclusive keyword is a switch for the other. */
static void take_bound(reader *r, const char *inclusive, const char *exclusive, dsv4_interval *out,
                       void (*narrow)(dsv4_interval *, dsv4_bound))
{
    const json_t *given = json_object_get(r->json, exclusive);
    long double number;
    if (dsv4_number_read(take(r, inclusive, NUMBER), &number))
        narrow(out, (dsv4_bound){number, json_is_true(given)});
    if (!json_is_boolean(given) && dsv4_number_read(take(r, exclusive, NUMBER), &number))
        narrow(out, (dsv4_bound){number, true});
}

static void take_scalars(reader *r, dsv4_schema *s)
{
    const json_t *type = take(r, "type", TYPE);
    s->types = type ? types_named(type) : DSV4_TYPE_ANY;
    for (size_t i = 0; i < json_array_size(type); i++)
        s->types |= types_named(json_array_get(type, i));
    if (r->c->is_lenient && json_is_true(json_object_get(r->json, "nullable"))) /* OpenAPI's */
        s->types |= DSV4_TYPE_NULL;
    s->enumeration = take(r, "enum", ARRAY);
    s->constant = json_object_get(r->json, "const");
    r->keywords += s->constant != NULL;

    s->interval = dsv4_all_numbers;
    take_bound(r, "minimum", "exclusiveMinimum", &s->interval, dsv4_interval_raise);
    take_bound(r, "maximum", "exclusiveMaximum", &s->interval, dsv4_interval_lower);
    dsv4_step_read(take(r, "multipleOf", STEP), &s->interval);

    s->length = take_range(r, "minLength", "maxLength");
    s->pattern = take(r, "pattern", TEXT);
    s->format = take(r, "format", TEXT);
    bool is_defined = false;
    if (s->format)
        dsv4_format_pattern(json_string_value(s->format), &is_defined);
    s->format = is_defined ? s->format : NULL;
    if (s->format && strstr(json_string_value(s->format), "hostname"))
        s->length.most = (uint32_t)dsv4_min(s->length.most, LONGEST_HOSTNAME);
}

static const char *take_unsupported(reader *r, const char *keyword)
{
    const json_t *value = take(r, keyword, SCHEMA);
    const bool allows_all =
        json_is_true(value) || (json_is_object(value) && !json_object_size(value));
    return value && !allows_all ? keyword : NULL;
}

static void take_arrays(reader *r, dsv4_schema *s)
{
    s->items = take_range(r, "minItems", "maxItems");
    const bool is_old_tuple = json_is_array(json_object_get(r->json, "items"));
    s->first_items = take(r, is_old_tuple ? "items" : "prefixItems", SCHEMAS);
    if (s->first_items && !is_old_tuple && r->c->ignores_siblings)
        dsv4_cannot_enforce(r->c, (dsv4_place){r->json, "prefixItems"},
                            "the draft in \"$schema\" lacks it; make \"items\" an array");
    s->other_items = take(r, is_old_tuple ? "additionalItems" : "items", SCHEMA);
    s->has_unique_items = json_is_true(take(r, "uniqueItems", BOOLEAN));
    s->unsupported_for_arrays =
        take(r, "contains", SCHEMA) ? "contains" : take_unsupported(r, "unevaluatedItems");
}

static void take_objects(reader *r, dsv4_schema *s)
{
    s->members = take_range(r, "minProperties", "maxProperties");
    s->properties = take(r, "properties", SCHEMA_MAP);
    s->pattern_properties = take(r, "patternProperties", SCHEMA_MAP);
    s->other_properties = take(r, "additionalProperties", SCHEMA);
    s->property_names = take(r, "propertyNames", SCHEMA);
    s->required = take(r, "required", NAMES);
    for (size_t i = 0; i < DSV4_DEPENDENCY_KEYWORDS; i++)
        s->dependencies[i] = take(r, dsv4_dependency_keywords[i], DEPENDENCIES);
    s->unsupported_for_objects = take_unsupported(r, "unevaluatedProperties");
    DSV4_FOR_MEMBERS (at, r->json) {
        const char *key = json_object_iter_key(at);
        s->has_properties_first = strcmp(key, "properties") == 0;
        if (s->has_properties_first || strcmp(key, "$ref") == 0 ||
            (strlen(key) == 5 && strcmp(key + 3, "Of") == 0))
            break;
    }
}

static void take_applicators(reader *r, dsv4_schema *s)
{
    static const char *const DYNAMIC[] = {"$dynamicRef", "$recursiveRef"};
    for (size_t i = 0; i < DSV4_COUNT(DYNAMIC); i++)
        if (take(r, DYNAMIC[i], TEXT))
            dsv4_cannot_enforce(r->c, (dsv4_place){r->json, DYNAMIC[i]}, "it is not supported");
    const json_t *uri = take(r, "$ref", TEXT);
    s->target = uri ? dsv4_reference_target(r->c, r->json) : NULL;
    if (uri && !is_schema(s->target)) {
        dsv4_cannot_enforce(r->c, (dsv4_place){r->json, "$ref"},
                            "'%.200s' is no schema within this one", json_string_value(uri));
        s->target = NULL;
    }
    s->all = take(r, "allOf", SCHEMAS);
    s->any = take(r, "anyOf", SCHEMAS);
    s->one = take(r, "oneOf", SCHEMAS);
    s->negated = take(r, "not", SCHEMA);
    s->then = take(r, "then", SCHEMA);
    s->otherwise = take(r, "else", SCHEMA);
    s->condition = s->then || s->otherwise ? take(r, "if", SCHEMA) : NULL;
}

const dsv4_schema *dsv4_schema_read(dsv4_compiler *c, const json_t *json)
{
    void **known = dsv4_map_at(c, &c->schemas, &json, sizeof(void *));
    if (*known)
        return *known;
    dsv4_spend(c, 300);
    dsv4_schema *s = *known = dsv4_take(c, 1, sizeof *s);
    reader r = {c, s->json = json};
    take_scalars(&r, s);
    take_arrays(&r, s);
    take_objects(&r, s);
    take_applicators(&r, s);
    s->types = json_is_false(json) ? 0 : s->types;
    s->is_trivial = r.keywords == 0 && s->types != 0;
    s->only_refers = r.keywords == 1 && s->target;
    return s;
}

typedef struct {
    dsv4_span text;
    dsv4_reading reading;
    const dsv4_automaton *automaton;
    const char *why;
} pattern_task;

static void compile_pattern(dsv4_compiler *c, void *context)
{
    pattern_task *t = context;
    t->automaton = dsv4_regex(c, t->text, DSV4_MATCH_ANYWHERE, t->reading, &t->why);
}

const dsv4_automaton *dsv4_schema_pattern(dsv4_compiler *c, dsv4_place place, dsv4_span pattern,
                                          dsv4_reading reading)
{
    const dsv4_place outer = c->busy_with;
    c->busy_with = place;
    pattern_task task = {pattern, reading};
    void **hopeless =
        c->is_lenient ? dsv4_map_at(c, &c->hopeless_patterns, pattern.at, pattern.size) : NULL;
    if (!hopeless)
        compile_pattern(c, &task);
    else if (!*hopeless && !dsv4_compiler_attempt(c, compile_pattern, &task))
        *hopeless = c;
    c->busy_with = outer;
    if (!task.automaton)
        dsv4_cannot_enforce(c, place, "%s", task.why);
    return task.automaton;
}
