/* JSON as Python's json module reads and writes it, which is how the models saw tools and their
 * arguments in training. */
#ifndef DSV4_IO_TEXT_PYTHON_JSON_H
#define DSV4_IO_TEXT_PYTHON_JSON_H

#include <jansson.h>
#include <stdbool.h>

#include "base/buffer.h"
#include "base/error.h"

/* Parses any JSON value, and also what Python takes but jansson does not: integers beyond int64,
 * NaN and Infinity. Those become "literals": strings to jansson, but not to dsv4_json_is_text.
 * On a refusal, *malformed says whether Python would refuse too; otherwise we met a limit of ours.
 * The caller releases *out, which is NULL on failure. */
dsv4_status dsv4_json_parse(const char *text, size_t size, json_t **out, bool *malformed,
                            dsv4_error *err);

/* Likewise for one line of a file, whose number the caller knows better. */
dsv4_status dsv4_json_parse_line(const char *text, size_t size, json_t **out, dsv4_error *err);

/* As DeepSeek's API parses a call's arguments: it takes -0 for a real number, and neither NaN,
 * Infinity nor deep nesting. *out is NULL for what it does not take, which is no failure. */
dsv4_status dsv4_json_parse_as_api(const char *text, size_t size, json_t **out, dsv4_error *err);

/* How deep its brackets go, without parsing it. */
size_t dsv4_json_nesting(const char *text, size_t size);

/* Appends json.dumps(value, ensure_ascii=False). */
void dsv4_json_print(const json_t *value, dsv4_buffer *out);

/* DeepSeek's API writes numbers otherwise: an integer beyond 64 bits as a real number, and for V4
 * 0.00001 and 1e-7 where Python has 1e-05 and 1e-07. */
typedef enum { DSV4_NUMBERS_PYTHON, DSV4_NUMBERS_API_V4, DSV4_NUMBERS_API_V41 } dsv4_number_style;
void dsv4_json_print_styled(const json_t *value, dsv4_number_style style, dsv4_buffer *out);
/* Without spaces. */
void dsv4_json_print_compact(const json_t *value, dsv4_buffer *out);

/* Appends what stands between the quotes of the string `text`. */
void dsv4_json_escape(const char *text, size_t size, dsv4_buffer *out);

/* As dsv4_json_print, with a newline at its end and nothing else that any program takes for one. */
void dsv4_json_print_line(const json_t *value, dsv4_buffer *out);

/* A copy that any JSON parser takes: NaN and the infinities become null. NULL without memory. */
json_t *dsv4_json_without_nan(const json_t *value);

/* These take NULL, and values of any type. */
bool dsv4_json_is_text(const json_t *value);
bool dsv4_json_equals(const json_t *value, const char *text);
bool dsv4_json_whole(const json_t *value, json_int_t *out); /* also 12.0, as data frames write it */
json_t *dsv4_json_member(const json_t *object, const char *key); /* NULL if absent or null */

#endif
