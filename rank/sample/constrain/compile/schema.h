/* The keywords of one schema, checked, and with the drafts' differences settled. */
#ifndef DSV4_RANK_SAMPLE_CONSTRAIN_COMPILE_SCHEMA_H
#define DSV4_RANK_SAMPLE_CONSTRAIN_COMPILE_SCHEMA_H

#include "rank/sample/constrain/compile/numbers.h"
#include "rank/sample/constrain/compile/regex.h"
#include "rank/sample/constrain/compile/values.h"

enum { DSV4_DEPENDENCY_KEYWORDS = 3 };
extern const char *const dsv4_dependency_keywords[DSV4_DEPENDENCY_KEYWORDS];

/* Each JSON value is NULL if its keyword is absent. Subschemas are not read yet. */
typedef struct {
    const json_t *json;
    unsigned types; /* 0 for false */
    const json_t *enumeration, *constant;
    dsv4_interval interval;

    dsv4_range length;
    const json_t *pattern, *format;

    dsv4_range items;
    const json_t *first_items, *other_items;
    bool has_unique_items;

    dsv4_range members;
    const json_t *properties, *pattern_properties, *other_properties, *property_names, *required;
    const json_t *dependencies[DSV4_DEPENDENCY_KEYWORDS];
    bool has_properties_first; /* before those of its allOf, anyOf, oneOf and $ref */

    const json_t *target, *all, *any, *one, *negated, *condition, *then, *otherwise;

    /* A keyword that is never enforced, by the type that it is about. */
    const char *unsupported_for_arrays, *unsupported_for_objects;
    bool is_trivial, only_refers;
} dsv4_schema;

/* For an object or a boolean. A malformed keyword is one that cannot be enforced. */
const dsv4_schema *dsv4_schema_read(dsv4_compiler *c, const json_t *json);

/* Of a keyword that holds a pattern. NULL if that cannot be enforced. */
const dsv4_automaton *dsv4_schema_pattern(dsv4_compiler *c, dsv4_place place, dsv4_span pattern,
                                          dsv4_reading reading);

static inline dsv4_span dsv4_span_of_json(const json_t *string)
{
    return (dsv4_span){json_string_value(string), json_string_length(string)};
}

static inline dsv4_span dsv4_span_of_text(const char *text)
{
    return (dsv4_span){text, strlen(text)};
}

#define DSV4_FOR_MEMBERS(at, object)                              \
    for (void *(at) = json_object_iter((json_t *)(object)); (at); \
         (at) = json_object_iter_next((json_t *)(object), at))

#endif
