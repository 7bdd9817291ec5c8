#include "rank/api/responses/tools.h"

#include "base/log.h"
#include "base/log_once.h"
#include "io/json_build.h"
#include "io/text/json_fields.h"
#include "rank/api/responses/patch_tool.h"

enum { MOST_NAMESAKES = 100 };

/* ---- names ---- */

void dsv4_reserve_tool_names(dsv4_tool_names *t, const json_t *tools)
{
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i), *name = json_object_get(tool, "name");
        if (dsv4_has_type(tool, "function") && dsv4_json_is_text(name))
            dsv4_body_set(t->body, t->calls, json_string_value(name), json_null());
    }
}

static json_t *new_name(dsv4_tool_names *t, const char *space, const char *name)
{
    const bool has_joint = (*space && space[strlen(space) - 1] == '_') || *name == '_';
    const char *joint = t->dialect->markup->has_namespaces ? "::" : has_joint ? "" : "__";
    json_t *joined = json_sprintf("%s%s%s", space, joint, name);
    for (int i = 1;
         i < MOST_NAMESAKES && joined && json_object_get(t->calls, json_string_value(joined));
         i++) {
        json_decref(joined);
        joined = json_sprintf("%s%s%s_%d", space, joint, name, i);
    }
    if (joined)
        dsv4_body_set(t->body, t->calls, json_string_value(joined), json_null());
    return joined;
}

json_t *dsv4_function_name(dsv4_tool_names *t, const json_t *space, json_t *name)
{
    if (!dsv4_json_is_text(space))
        return json_incref(name);
    if (!t->names)
        t->names = json_object();
    if (!json_object_get(t->names, json_string_value(space)))
        dsv4_body_set(t->body, t->names, json_string_value(space), json_object());
    json_t *known = json_object_get(t->names, json_string_value(space));
    if (!json_object_get(known, json_string_value(name)))
        dsv4_body_set(t->body, known, json_string_value(name),
                      new_name(t, json_string_value(space), json_string_value(name)));
    return json_incref(json_object_get(known, json_string_value(name)));
}

/* ---- declarations ---- */

static json_t *plain_function(const json_t *tool)
{
    return json_pack("{sO*, sO*, sO*}", "description", dsv4_json_member(tool, "description"),
                     "parameters", dsv4_json_member(tool, "parameters"), "strict",
                     dsv4_json_member(tool, "strict"));
}

/* Its text is the one argument. A regex is enforced, and any other grammar only shown. */
static json_t *custom_function(const json_t *tool)
{
    const json_t *format = json_object_get(tool, "format"),
                 *grammar = json_object_get(format, "definition");
    json_t *input = json_pack("{ss}", "type", "string");
    if (dsv4_json_is_text(grammar) && dsv4_json_equals(json_object_get(format, "syntax"), "regex"))
        input =
            dsv4_with_key(input, "pattern", json_sprintf("^(?:%s)$", json_string_value(grammar)));
    else if (dsv4_json_is_text(grammar))
        input =
            dsv4_with_key(input, "description",
                          json_sprintf("Text in this grammar:\n%s", json_string_value(grammar)));
    return json_pack("{sO*, s{ss, sb, s{so}, s[s]}}", "description",
                     dsv4_json_member(tool, "description"), "parameters", "type", "object",
                     "additionalProperties", false, "properties", "input", input, "required",
                     "input");
}

/* V4.1 has the namespace's description before the function's. */
static void describe_within(dsv4_tool_names *t, const json_t *space, json_t *function)
{
    const json_t *outer = json_object_get(space, "description"),
                 *own = json_object_get(function, "description");
    if (t->dialect->markup->has_namespaces && dsv4_json_is_text(outer) &&
        json_string_length(outer) > 0)
        dsv4_body_set(t->body, function, "description",
                      json_pack("s%++%", json_string_value(outer), json_string_length(outer), "\n",
                                dsv4_json_is_text(own) ? json_string_value(own) : "",
                                dsv4_json_is_text(own) ? json_string_length(own) : 0));
}

/* Takes over `function`, which gets its name here. */
static void declare(dsv4_tool_names *t, json_t *function, const char *call_type,
                    const json_t *space, json_t *name, json_t *out)
{
    json_t *space_name = json_object_get(space, "name"),
           *flat = dsv4_function_name(t, space_name, name);
    describe_within(t, space, function);
    if (flat)
        dsv4_body_set(
            t->body, t->calls, json_string_value(flat),
            json_pack("{ss, sO, sO*}", "type", call_type, "name", name, "namespace", space_name));
    dsv4_body_append(t->body, out,
                     json_pack("{so}", "function", dsv4_with_key(function, "name", flat)));
}

static void declare_search(dsv4_tool_names *t, const json_t *tool, json_t *out)
{
    json_t *name = json_string("tool_search");
    declare(t, plain_function(tool), "tool_search_call", NULL, name, out);
    json_decref(name);
}

static dsv4_status declare_tool(dsv4_tool_names *t, const json_t *tool, const json_t *space,
                                json_t *out)
{
    static dsv4_mentions named;
    dsv4_error *err = t->body->err;
    json_t *type, *name;
    DSV4_TRY(dsv4_need_text(tool, "type", &type, err));
    const bool is_space = dsv4_has_type(tool, "namespace") && !space;
    if (dsv4_has_type(tool, "tool_search") && dsv4_loads_tools(t->dialect) &&
        dsv4_json_equals(json_object_get(tool, "execution"), "client")) {
        declare_search(t, tool, out);
        return DSV4_OK;
    }
    if (!is_space && !dsv4_has_type(tool, "function") && !dsv4_has_type(tool, "custom")) {
        if (dsv4_is_first_mention(&named, json_string_value(type)))
            dsv4_log("warning: tools of the type \"%.*s\" are left out",
                     (int)dsv4_min(strcspn(json_string_value(type), "\n"), 80),
                     json_string_value(type));
        return DSV4_OK;
    }
    DSV4_TRY(dsv4_need_text(tool, "name", &name, err));
    const json_t *inner = is_space ? json_object_get(tool, "tools") : NULL;
    for (size_t i = 0; i < json_array_size(inner); i++)
        DSV4_TRY(
            dsv4_at_index(declare_tool(t, json_array_get(inner, i), tool, out), "tools", i, err));
    if (dsv4_has_type(tool, "function"))
        declare(t, plain_function(tool), "function_call", space, name, out);
    else if (!is_space)
        declare(t,
                dsv4_json_equals(name, "apply_patch") ? dsv4_patch_tool(t->dialect)
                                                      : custom_function(tool),
                "custom_tool_call", space, name, out);
    return DSV4_OK;
}

dsv4_status dsv4_declare_tools(dsv4_tool_names *t, const json_t *tools, json_t *out)
{
    for (size_t i = 0; i < json_array_size(tools); i++)
        DSV4_TRY(dsv4_at_index(declare_tool(t, json_array_get(tools, i), NULL, out), "tools", i,
                               t->body->err));
    return DSV4_OK;
}

/* ---- what a search has found ---- */

static json_t *describe_found(const json_t *tool, const json_t *space)
{
    json_t *found = json_pack("{sO?, sO?}", "type", json_object_get(tool, "type"), "name",
                              json_object_get(tool, "name"));
    if (dsv4_has_type(tool, "function"))
        found = dsv4_with_keys(found, json_pack("{sO?, sO?, sO?}", "description",
                                                json_object_get(tool, "description"), "parameters",
                                                json_object_get(tool, "parameters"), "strict",
                                                json_object_get(tool, "strict")));
    if (!space)
        return found;
    json_t *description = dsv4_json_member(space, "description");
    return dsv4_with_key(found, "namespace",
                         json_pack("{sO?, so}", "name", json_object_get(space, "name"),
                                   "description",
                                   description ? json_incref(description) : json_string("")));
}

json_t *dsv4_describe_found_tools(const json_t *tools)
{
    json_t *flat = json_array();
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i), *inner = json_object_get(tool, "tools");
        if (!dsv4_has_type(tool, "namespace"))
            flat = dsv4_with_item(flat, describe_found(tool, NULL));
        for (size_t k = 0; dsv4_has_type(tool, "namespace") && k < json_array_size(inner); k++)
            flat = dsv4_with_item(flat, describe_found(json_array_get(inner, k), tool));
    }
    dsv4_buffer text = {.failed = !flat};
    if (flat)
        dsv4_json_print_compact(flat, &text);
    json_t *string = text.failed ? NULL : json_stringn(text.data, text.size);
    dsv4_buffer_free(&text);
    json_decref(flat);
    return string;
}
