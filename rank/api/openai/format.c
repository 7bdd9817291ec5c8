#include "rank/api/openai/format.h"

#include "base/util.h"
#include "io/text/json_fields.h"

typedef struct {
    dsv4_answer_format found;
    dsv4_error *err;
} reader;

/* Some clients send these for a field that is not set. */
static bool is_unset(const json_t *value)
{
    return !value || json_is_null(value) || json_is_false(value) || dsv4_json_equals(value, "") ||
           (json_is_array(value) && json_array_size(value) == 0);
}

/* A schema says more closely what json_object asks for. */
static dsv4_status note(reader *r, dsv4_answer_format format)
{
    const bool refines = r->found.kind == DSV4_JSON_OBJECT && format.kind == DSV4_BY_SCHEMA;
    if (r->found.kind != DSV4_ANY_ANSWER && !refines)
        return DSV4_REFUSE(r->err, "both %s and %s give the answer's format; keep one",
                           r->found.name, format.name);
    r->found = format;
    return DSV4_OK;
}

static dsv4_status read_response_format(reader *r, const json_t *body)
{
    static const char NAME[] = "response_format";
    const json_t *given = dsv4_json_member(body, NAME), *type = json_object_get(given, "type");
    const json_t *wrapper = dsv4_json_member(given, "json_schema");
    const json_t *schema = dsv4_json_member(wrapper ? wrapper : given, "schema");
    if (given && !json_is_object(given))
        return DSV4_REFUSE(r->err, "\"%s\" must be an object", NAME);
    bool is_strict = true;
    DSV4_TRY(dsv4_field_bool(given, "strict", &is_strict, r->err));
    DSV4_TRY(dsv4_field_bool(wrapper, "strict", &is_strict, r->err));
    const bool asks_json =
        dsv4_json_equals(type, "json_schema") || dsv4_json_equals(type, "json_object");
    if (asks_json && schema)
        return note(r, (dsv4_answer_format){DSV4_BY_SCHEMA, !is_strict, schema, NAME});
    if (dsv4_json_equals(type, "json_object"))
        return note(r, (dsv4_answer_format){DSV4_JSON_OBJECT, .name = NAME});
    if (dsv4_json_equals(type, "regex"))
        return note(r, (dsv4_answer_format){DSV4_BY_REGEX, .value = json_object_get(given, "regex"),
                                            .name = "response_format.regex"});
    if (asks_json)
        return DSV4_REFUSE(r->err, "%s.json_schema needs a \"schema\"", NAME);
    if (json_object_size(given) == 0 || dsv4_json_equals(type, "text"))
        return DSV4_OK;
    /* The encoder's input has the schema itself here. */
    if (json_object_get(body, "thinking_mode") || dsv4_json_equals(type, "object") ||
        dsv4_json_equals(type, "array"))
        return note(r, (dsv4_answer_format){DSV4_BY_SCHEMA, .value = given, .name = NAME});
    return DSV4_REFUSE(r->err, "%s.type takes text|json_object|json_schema|regex", NAME);
}

static dsv4_status read_structured_outputs(reader *r, const json_t *body)
{
    static const struct {
        const char *key;
        dsv4_answer_format format;
    } KEYS[] = {{"json", {DSV4_BY_SCHEMA, .name = "structured_outputs.json"}},
                {"json_object", {DSV4_JSON_OBJECT, .name = "structured_outputs.json_object"}},
                {"regex", {DSV4_BY_REGEX, .name = "structured_outputs.regex"}},
                {"choice", {DSV4_BY_CHOICE, .name = "structured_outputs.choice"}}};
    json_t *given = json_object_get(body, "structured_outputs"), *value;
    if (!is_unset(given) && !json_is_object(given))
        return DSV4_REFUSE(r->err, "\"structured_outputs\" must be an object");
    const char *key;
    json_object_foreach (given, key, value) {
        size_t i = 0;
        while (i < DSV4_COUNT(KEYS) && strcmp(key, KEYS[i].key) != 0)
            i++;
        const bool holds_format = i < DSV4_COUNT(KEYS) && KEYS[i].format.kind != DSV4_JSON_OBJECT;
        if (json_is_null(value) || (!holds_format && json_is_false(value)))
            continue;
        if (i == DSV4_COUNT(KEYS))
            return DSV4_REFUSE(
                r->err, "structured_outputs.%.80s is not supported; use json, regex or choice",
                key);
        dsv4_answer_format format = KEYS[i].format;
        format.value = value;
        DSV4_TRY(note(r, format));
    }
    return DSV4_OK;
}

dsv4_status dsv4_take_answer_format(const json_t *body, dsv4_answer_format *format, dsv4_error *err)
{
    static const dsv4_answer_format FIELDS[] = {{DSV4_BY_SCHEMA, .name = "json_schema"},
                                                {DSV4_BY_SCHEMA, .name = "guided_json"},
                                                {DSV4_BY_REGEX, .name = "guided_regex"},
                                                {DSV4_BY_CHOICE, .name = "guided_choice"}};
    reader r = {.err = err};
    DSV4_TRY(read_response_format(&r, body));
    DSV4_TRY(read_structured_outputs(&r, body));
    for (size_t i = 0; i < DSV4_COUNT(FIELDS); i++) {
        dsv4_answer_format field = FIELDS[i];
        field.value = json_object_get(body, field.name);
        if (!is_unset(field.value))
            DSV4_TRY(note(&r, field));
    }
    if (r.found.kind != DSV4_ANY_ANSWER ||
        json_object_size(json_object_get(body, "response_format")) > 0)
        *format = r.found;
    return DSV4_OK;
}
