#include "io/text/tool_calls.h"

#include "io/text/python_json.h"

size_t dsv4_tool_calls_count(const dsv4_tool_calls *calls)
{
    return calls->array.size / sizeof(dsv4_tool_call);
}

dsv4_tool_call *dsv4_tool_calls_at(const dsv4_tool_calls *calls, size_t index)
{
    return (dsv4_tool_call *)(void *)calls->array.data + index;
}

void dsv4_tool_calls_free(dsv4_tool_calls *calls)
{
    for (size_t i = 0; i < dsv4_tool_calls_count(calls); i++) {
        dsv4_buffer_free(&dsv4_tool_calls_at(calls, i)->name);
        dsv4_buffer_free(&dsv4_tool_calls_at(calls, i)->arguments);
    }
    dsv4_buffer_free(&calls->array);
    dsv4_buffer_free(&calls->key);
    dsv4_buffer_free(&calls->value);
    json_decref(calls->values);
    *calls = (dsv4_tool_calls){0};
}

static dsv4_tool_call *last_call(const dsv4_tool_calls *calls)
{
    return dsv4_tool_calls_at(calls, dsv4_tool_calls_count(calls) - 1);
}

static bool check(dsv4_tool_calls *calls, bool had_memory)
{
    calls->failed |= !had_memory;
    calls->is_open &= had_memory;
    return had_memory;
}

static void write_span(dsv4_tool_calls *calls, dsv4_span text, bool escapes)
{
    dsv4_buffer *arguments = &last_call(calls)->arguments;
    if (escapes)
        dsv4_json_escape(text.at, text.size, arguments);
    else
        dsv4_buffer_append(arguments, text.at, text.size);
    check(calls, !arguments->failed);
}

static void write_text(dsv4_tool_calls *calls, const char *text)
{
    write_span(calls, (dsv4_span){text, strlen(text)}, false);
}

static json_t *parse(dsv4_tool_calls *calls, dsv4_span text)
{
    json_t *value;
    check(calls, dsv4_json_parse_as_api(text.at, text.size, &value, &(dsv4_error){0}) == DSV4_OK);
    return value;
}

void dsv4_tool_calls_begin(dsv4_tool_calls *calls, dsv4_span name)
{
    json_decref(calls->values);
    calls->values = json_object();
    dsv4_buffer_append(&calls->array, &(dsv4_tool_call){0}, sizeof(dsv4_tool_call));
    calls->is_open = true;
    if (!check(calls, calls->values && !calls->array.failed))
        return;
    dsv4_buffer_append(&last_call(calls)->name, name.at, name.size);
    check(calls, !last_call(calls)->name.failed);
    write_text(calls, "{");
}

void dsv4_tool_calls_end(dsv4_tool_calls *calls)
{
    if (!calls->is_open)
        return;
    write_text(calls, "}");
    last_call(calls)->is_whole = true;
    calls->is_open = false;
}

void dsv4_tool_calls_abandon(dsv4_tool_calls *calls)
{
    calls->is_open = false;
}

bool dsv4_tool_calls_await_arguments(const dsv4_tool_calls *calls)
{
    return calls->is_open && last_call(calls)->arguments.size == strlen("{");
}

void dsv4_tool_calls_begin_value(dsv4_tool_calls *calls, dsv4_span key, dsv4_value_type type)
{
    calls->key.size = calls->value.size = 0;
    calls->type = type;
    dsv4_buffer_append_text(&calls->key, "\"");
    dsv4_json_escape(key.at, key.size, &calls->key);
    dsv4_buffer_append_text(&calls->key, "\": ");
    if (!check(calls, !calls->key.failed && dsv4_buffer_reserve(&calls->value, 0)) ||
        !calls->is_open)
        return;
    calls->repeats = json_object_get(calls->values, calls->key.data) != NULL;
    if (calls->repeats)
        return;
    write_text(calls, dsv4_tool_calls_await_arguments(calls) ? "" : ", ");
    write_text(calls, calls->key.data);
    write_text(calls, type == DSV4_VALUE_STRING ? "\"" : "");
}

void dsv4_tool_calls_extend_value(dsv4_tool_calls *calls, dsv4_span text)
{
    if (!calls->is_open)
        return;
    dsv4_buffer_append(&calls->value, text.at, text.size);
    if (check(calls, !calls->value.failed) && !calls->repeats && calls->type != DSV4_VALUE_UNSTATED)
        write_span(calls, text, calls->type == DSV4_VALUE_STRING);
}

static void write_unstated(dsv4_tool_calls *calls, dsv4_span text)
{
    json_t *value = parse(calls, text);
    write_text(calls, value ? "" : "\"");
    write_span(calls, text, !value);
    write_text(calls, value ? "" : "\"");
    json_decref(value);
}

void dsv4_tool_calls_end_value(dsv4_tool_calls *calls)
{
    if (!calls->is_open)
        return;
    const dsv4_span text = {calls->value.data, calls->value.size};
    if (calls->repeats) {
        const json_t *first = json_object_get(calls->values, calls->key.data);
        if (!dsv4_spans_equal(text,
                              (dsv4_span){json_string_value(first), json_string_length(first)}))
            dsv4_tool_calls_abandon(calls);
        return;
    }
    if (calls->type == DSV4_VALUE_UNSTATED)
        write_unstated(calls, text);
    else if (calls->type == DSV4_VALUE_STRING)
        write_text(calls, "\"");
    check(calls, json_object_set_new_nocheck(calls->values, calls->key.data,
                                             json_stringn_nocheck(text.at, text.size)) == 0);
}

bool dsv4_tool_calls_take_object(dsv4_tool_calls *calls, dsv4_span text)
{
    json_t *value = dsv4_tool_calls_await_arguments(calls) ? parse(calls, text) : NULL;
    const bool is_object = json_is_object(value);
    if (json_object_size(value) > 0)
        write_span(calls, (dsv4_span){text.at + 1, text.size - 2}, false);
    json_decref(value);
    return is_object;
}
