#include "rank/sample/constrain/compile/values.h"

#include <math.h>
#include <stdlib.h>

#include "io/text/python_json.h"
#include "rank/sample/constrain/compile/numbers.h"

unsigned dsv4_type_of(const json_t *value)
{
    long double number;
    if (dsv4_number_read(value, &number))
        return number == floorl(number) ? DSV4_TYPE_INTEGER : DSV4_TYPE_FRACTION;
    static const unsigned TYPES[] = {
        [JSON_OBJECT] = DSV4_TYPE_OBJECT, [JSON_ARRAY] = DSV4_TYPE_ARRAY,
        [JSON_TRUE] = DSV4_TYPE_TRUE,     [JSON_FALSE] = DSV4_TYPE_FALSE,
        [JSON_NULL] = DSV4_TYPE_NULL,
    };
    return dsv4_json_is_text(value) ? DSV4_TYPE_STRING : TYPES[json_typeof(value)];
}

static dsv4_span spell(dsv4_compiler *c, const json_t *value, long double number)
{
    if (json_is_real(value) && number == floorl(number) && fabsl(number) < 0x1p63L)
        value = NULL;
    dsv4_buffer spelt = {0};
    if (value)
        dsv4_json_print(value, &spelt);
    else
        dsv4_buffer_print(&spelt, "%lld", (long long)number);
    char text[DSV4_MAX_DIGITS + 8] = "";
    if (!spelt.failed)
        snprintf(text, sizeof text, "%s", spelt.data);
    dsv4_buffer_free(&spelt);
    if (!text[0])
        dsv4_compiler_lacks_memory(c);
    return (dsv4_span){dsv4_take_copy(c, text, strlen(text)), strlen(text)};
}

static const dsv4_value *intern(dsv4_compiler *c, const json_t *given, unsigned type)
{
    dsv4_value value = {
        c->values.count, type, {json_string_value(given), json_string_length(given)}};
    if (type != DSV4_TYPE_STRING) {
        dsv4_number_read(given, &value.number);
        value.text = spell(c, given, value.number);
    }
    char *key = dsv4_take_copy(c, value.text.at, value.text.size);
    key[value.text.size] = (char)type;
    void **known = dsv4_map_at(c, &c->values, key, value.text.size + 1);
    if (!*known)
        *known = dsv4_take_copy(c, &value, sizeof value);
    return *known;
}

static int by_id(const void *left, const void *right)
{
    const dsv4_value *const *a = left, *const *b = right;
    return ((*a)->id > (*b)->id) - ((*a)->id < (*b)->id);
}

const dsv4_values *dsv4_values_of(dsv4_compiler *c, const json_t *given, bool is_listed)
{
    const uintptr_t key[] = {(uintptr_t)given, is_listed};
    void **known = dsv4_map_at(c, &c->value_sets, key, sizeof key);
    if (*known)
        return *known;
    dsv4_values *values = *known = dsv4_take(c, 1, sizeof *values);
    for (size_t i = 0; i < (is_listed ? json_array_size(given) : 1); i++) {
        const json_t *item = is_listed ? json_array_get(given, i) : given;
        const unsigned type = dsv4_type_of(item);
        if (type & DSV4_TYPE_SCALAR)
            DSV4_PUSH(c, *values, intern(c, item, type));
    }
    dsv4_sort(c, values->at, values->count, sizeof(void *), by_id);
    return values;
}

const dsv4_values *dsv4_values_filter(dsv4_compiler *c, const dsv4_values *a, const dsv4_values *b,
                                      bool keeps_common)
{
    dsv4_values *out = dsv4_take(c, 1, sizeof *out);
    dsv4_spend(c, a->count + b->count);
    for (size_t i = 0, j = 0; i < a->count; i++) {
        while (j < b->count && b->at[j]->id < a->at[i]->id)
            j++;
        if ((j < b->count && b->at[j] == a->at[i]) == keeps_common)
            DSV4_PUSH(c, *out, a->at[i]);
    }
    return out;
}
