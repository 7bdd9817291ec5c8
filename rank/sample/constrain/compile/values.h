/* The types of JSON, and the scalars that "enum" and "const" list. */
#ifndef DSV4_RANK_SAMPLE_CONSTRAIN_COMPILE_VALUES_H
#define DSV4_RANK_SAMPLE_CONSTRAIN_COMPILE_VALUES_H

#include "io/text/tags.h"
#include "rank/sample/constrain/compile/compiler.h"

enum {
    DSV4_TYPE_NULL = 1,
    DSV4_TYPE_FALSE = 2,
    DSV4_TYPE_TRUE = 4,
    DSV4_TYPE_INTEGER = 8,
    DSV4_TYPE_FRACTION = 16,
    DSV4_TYPE_STRING = 32,
    DSV4_TYPE_ARRAY = 64,
    DSV4_TYPE_OBJECT = 128,

    DSV4_TYPE_WORD = DSV4_TYPE_NULL | DSV4_TYPE_FALSE | DSV4_TYPE_TRUE,
    DSV4_TYPE_NUMBER = DSV4_TYPE_INTEGER | DSV4_TYPE_FRACTION,
    DSV4_TYPE_SCALAR = DSV4_TYPE_ARRAY - 1,
    DSV4_TYPE_ANY = 255,
};

/* 0 for NaN and Infinity. */
unsigned dsv4_type_of(const json_t *value);

/* Equal scalars, such as 1 and 1.0, are one of these. */
typedef struct {
    size_t id;
    unsigned type;
    dsv4_span text; /* a string, or how another scalar is spelt */
    long double number;
} dsv4_value;

typedef DSV4_VECTOR(const dsv4_value *) dsv4_values; /* ascending by id */

/* The scalars among an array's items, or if it is not `listed` the value itself. */
const dsv4_values *dsv4_values_of(dsv4_compiler *c, const json_t *given, bool is_listed);

/* Those of `a` that `b` has, or that it lacks. */
const dsv4_values *dsv4_values_filter(dsv4_compiler *c, const dsv4_values *a, const dsv4_values *b,
                                      bool keeps_common);

#endif
