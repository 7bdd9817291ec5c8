#include "io/text/tool_schema.h"

#include "base/util.h"
#include "io/json_build.h"
#include "io/text/python_json.h"

/* The keywords that follow "type", in their order. */

static const char *const PLAIN[] = {"description", NULL};
static const char *const STRING[] = {"description", "pattern", "format", "enum", NULL};
static const char *const NUMBER[] = {"description",      "const",      "default",
                                     "minimum",          "maximum",    "exclusiveMinimum",
                                     "exclusiveMaximum", "multipleOf", NULL};

static json_t *strict_schema(json_t *schema, bool is_root);

static json_t *with_keywords(json_t *out, const json_t *schema, const char *const *keywords)
{
    for (const char *const *key = keywords; *key; key++)
        if (dsv4_json_member(schema, *key))
            out = dsv4_with_key(out, *key, json_incref(json_object_get(schema, *key)));
    return out;
}

static json_t *strict_members(json_t *schemas)
{
    json_t *out = json_object();
    for (void *at = json_object_iter(schemas); at; at = json_object_iter_next(schemas, at))
        out = dsv4_with_key(out, json_object_iter_key(at),
                            strict_schema(json_object_iter_value(at), false));
    return out;
}

/* Whether it has just its properties, and needs them all. Strict mode takes that as the default. */
static bool is_closed(const json_t *schema, bool is_root)
{
    const json_t *properties = dsv4_json_member(schema, "properties");
    const json_t *more = dsv4_json_member(schema, "additionalProperties");
    const json_t *required = dsv4_json_member(schema, "required");
    return (is_root || json_is_object(properties)) && (!more || json_is_false(more)) &&
           (!required || json_array_size(required) == json_object_size(properties));
}

static json_t *strict_object(const json_t *schema)
{
    /* DeepSeek's library keeps only the first, and so leaves references to the others dangling. */
    static const char *const DEFINITIONS[] = {"$def", "$defs", "definitions"};
    json_t *properties = json_object_get(schema, "properties"), *required = json_array();
    for (void *at = json_object_iter(properties); at; at = json_object_iter_next(properties, at))
        required = dsv4_with_item(required, json_string(json_object_iter_key(at)));
    json_t *out =
        json_pack("{ss, so, sb, so}", "type", "object", "properties", strict_members(properties),
                  "additionalProperties", false, "required", required);
    out = with_keywords(out, schema, PLAIN);
    for (size_t i = 0; i < DSV4_COUNT(DEFINITIONS); i++) {
        json_t *definitions = json_object_get(schema, DEFINITIONS[i]);
        if (json_is_object(definitions))
            out = dsv4_with_key(out, DEFINITIONS[i], strict_members(definitions));
    }
    return out;
}

static json_t *strict_union(const json_t *schema, const json_t *choices)
{
    json_t *out = json_array();
    for (size_t i = 0; i < json_array_size(choices); i++)
        out = dsv4_with_item(out, strict_schema(json_array_get(choices, i), false));
    return with_keywords(json_pack("{so}", "anyOf", out), schema, PLAIN);
}

/* NULL unless `type` names only types that hold no other values. */
static const char *const *scalar_keywords(const json_t *type)
{
    if (dsv4_json_equals(type, "string"))
        return STRING;
    if (dsv4_json_equals(type, "integer") || dsv4_json_equals(type, "number"))
        return NUMBER;
    for (size_t i = 0; i < json_array_size(type); i++)
        if (!scalar_keywords(json_array_get(type, i)))
            return NULL;
    const bool is_plain =
        json_is_array(type) || dsv4_json_equals(type, "boolean") || dsv4_json_equals(type, "null");
    return is_plain ? PLAIN : NULL;
}

/* What strict mode cannot say, DeepSeek's API refuses. Here it is shown as it was given. */
static json_t *strict_schema(json_t *schema, bool is_root)
{
    json_t *type = dsv4_json_member(schema, "type"), *items = dsv4_json_member(schema, "items");
    json_t *choices = json_object_get(schema, "anyOf"), *target = dsv4_json_member(schema, "$ref");
    const char *const *keywords = scalar_keywords(type);
    if (keywords)
        return with_keywords(json_pack("{sO}", "type", type), schema, keywords);
    if (dsv4_json_equals(type, "object") && is_closed(schema, is_root))
        return strict_object(schema);
    if (dsv4_json_equals(type, "array") && items)
        return with_keywords(
            json_pack("{sO, so}", "type", type, "items", strict_schema(items, false)), schema,
            PLAIN);
    if (type || is_root)
        return json_incref(schema);
    if (json_is_array(choices))
        return strict_union(schema, choices);
    return target ? json_pack("{sO}", "$ref", target) : json_incref(schema);
}

json_t *dsv4_tool_schema(const json_t *function)
{
    json_t *description = dsv4_json_member(function, "description");
    json_t *given = dsv4_json_member(function, "parameters"), *parameters;
    if (json_is_true(json_object_get(function, "strict")))
        parameters = given ? strict_schema(given, true) : strict_object(NULL);
    else
        parameters = given ? json_incref(given) : json_object();
    return json_pack("{sO*, so, so}", "name", json_object_get(function, "name"), "description",
                     description ? json_incref(description) : json_string(""), "parameters",
                     parameters);
}
