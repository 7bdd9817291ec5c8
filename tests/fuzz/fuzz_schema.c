/* JSON schemas. The input's first byte chooses the job's defaults, and where the request has the
 * schema. */
#include "io/text/python_json.h"
#include "tests/fuzz/constraint_properties.h"

enum { AS_TOOL = 16, LENIENT = 32, FORCED = 2 };

static bool is_json(const json_t *content)
{
    json_t *value;
    bool is_malformed;
    dsv4_json_parse(json_is_string(content) ? json_string_value(content) : "",
                    json_string_length(content), &value, &is_malformed, &(dsv4_error){0});
    json_decref(value);
    return !is_malformed;
}

bool fuzz_try(fuzz_bytes input)
{
    const uint8_t flags = fuzz_take_byte(&input);
    json_t *schema;
    if (dsv4_json_parse(input.data, input.size, &schema, &(bool){false}, &(dsv4_error){0}) !=
        DSV4_OK)
        return false;
    const bool is_strict = !(flags & LENIENT);
    json_t *body = flags & AS_TOOL
                       ? json_pack("{s[{s{ss, sb, so}}], ss}", "tools", "function", "name", "f",
                                   "strict", is_strict, "parameters", schema, "tool_choice",
                                   flags & FORCED ? "required" : "auto")
                       : json_pack("{s{ss, s{sb, so}}}", "response_format", "type", "json_schema",
                                   "json_schema", "strict", is_strict, "schema", schema);
    return fuzz_try_constraint(body, flags & ~(unsigned)FORCED, input.size,
                               flags & AS_TOOL ? NULL : is_json);
}

void fuzz_set_up(void)
{
    static const char FLAGS[] = {'@', '@' | 8 | LENIENT, '@' | AS_TOOL | FORCED, '@' | 9 | AS_TOOL};
    json_t *schemas = fuzz_source_json("tests/fuzz/schemas.json");
    for (size_t i = 0; i < json_array_size(schemas); i++)
        for (size_t k = 0; k < DSV4_COUNT(FLAGS); k++)
            fuzz_add_json_seed((char[]){FLAGS[k], 0}, json_array_get(schemas, i));
    json_decref(schemas);
}
