/* Reads tests/data/seed-for.json, in which 64-bit integers are strings. */
#ifndef DSV4_TESTS_DECODE_VECTORS_H
#define DSV4_TESTS_DECODE_VECTORS_H

#include <stdlib.h>

#include "io/file.h"
#include "tests/unit/unit.h"

/* A group's set-up and teardown; the state is the file. */
static inline int load_vectors(void **state)
{
    dsv4_error err;
    return (int)dsv4_read_json(DSV4_SOURCE_DIR "/tests/data/seed-for.json", (json_t **)state, &err);
}

static inline int free_vectors(void **state)
{
    json_decref(*state);
    return 0;
}

static inline json_t *cases_of(void **state, const char *name, size_t count)
{
    json_t *cases = json_object_get(*state, name);
    assert_int_equal(json_array_size(cases), count);
    return cases;
}

static inline double number_in(const json_t *vector, const char *key)
{
    assert_true(json_is_number(json_object_get(vector, key)));
    return json_number_value(json_object_get(vector, key));
}

static inline uint64_t integer_in(const json_t *vector, const char *key, int base)
{
    return strtoull(json_string_value(json_object_get(vector, key)), NULL, base);
}

#endif
