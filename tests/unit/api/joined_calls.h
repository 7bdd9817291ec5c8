/* Joins the deltas of streamed tool calls, as a client does. */
#ifndef DSV4_TESTS_UNIT_API_JOINED_CALLS_H
#define DSV4_TESTS_UNIT_API_JOINED_CALLS_H

#include <jansson.h>

/* `elements` are those of one choice. The caller releases the array of calls. */
static inline json_t *joined_calls(const json_t *elements)
{
    json_t *calls = json_array();
    for (size_t i = 0; i < json_array_size(elements); i++) {
        const json_t *delta = json_object_get(json_array_get(elements, i), "delta");
        const json_t *part = json_array_get(json_object_get(delta, "tool_calls"), 0);
        if (!part)
            continue;
        const size_t index = (size_t)json_integer_value(json_object_get(part, "index"));
        json_t *function = json_object_get(json_array_get(calls, index), "function");
        if (!function) {
            json_array_append_new(calls, json_deep_copy(part));
            json_object_del(json_array_get(calls, index), "index");
            continue;
        }
        const json_t *head = json_object_get(function, "arguments");
        const json_t *tail = json_object_get(json_object_get(part, "function"), "arguments");
        json_object_set_new(function, "arguments",
                            json_pack("s%+%", json_string_value(head), json_string_length(head),
                                      json_string_value(tail), json_string_length(tail)));
    }
    return calls;
}

#endif
