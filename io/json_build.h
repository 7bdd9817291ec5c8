/* Builds JSON with one check at the end. These take over their arguments, and pass on NULL for lack
 * of memory. */
#ifndef DSV4_IO_JSON_BUILD_H
#define DSV4_IO_JSON_BUILD_H

#include <jansson.h>
#include <stdint.h>

static inline json_t *dsv4_with_key(json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new(object, key, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

static inline json_t *dsv4_with_item(json_t *array, json_t *item)
{
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

static inline json_t *dsv4_json_of_ids(const int32_t *ids, size_t count)
{
    json_t *array = json_array();
    for (size_t i = 0; i < count; i++)
        array = dsv4_with_item(array, json_integer(ids[i]));
    return array;
}

/* `text` may be NULL if it is empty. */
static inline json_t *dsv4_json_of_text(const char *text, size_t size)
{
    return json_stringn(text ? text : "", size);
}

#endif
