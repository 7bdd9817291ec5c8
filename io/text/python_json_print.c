#include "io/text/python_json.h"

#include <ctype.h>
#include <errno.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"

void dsv4_json_escape(const char *text, size_t size, dsv4_buffer *out)
{
    static const char SPECIAL[] = "\"\\\b\f\n\r\t", LETTERS[] = "\"\\bfnrt";
    for (size_t i = 0; i < size; i++) {
        const char *special = memchr(SPECIAL, text[i], sizeof SPECIAL - 1);
        char escape[8] = {text[i]};
        if (special)
            snprintf(escape, sizeof escape, "\\%c", LETTERS[special - SPECIAL]);
        else if ((unsigned char)text[i] < ' ')
            snprintf(escape, sizeof escape, "\\u%04x", (unsigned char)text[i]);
        dsv4_buffer_append_text(out, escape);
    }
}

static void print_string(const char *text, size_t size, dsv4_buffer *out)
{
    dsv4_buffer_append_text(out, "\"");
    dsv4_json_escape(text, size, out);
    dsv4_buffer_append_text(out, "\"");
}

typedef struct {
    uint64_t digits;
    int exponent; /* of the last digit */
} decimal;

static bool reads_back(decimal number, double x)
{
    char text[48];
    snprintf(text, sizeof text, "%" PRIu64 "e%d", number.digits, number.exponent);
    return strtod(text, NULL) == x;
}

static decimal without_last_zeros(decimal number)
{
    for (; number.digits > 0 && number.digits % 10 == 0; number.exponent++)
        number.digits /= 10;
    return number;
}

/* If a normal number has a form of up to DBL_DIG digits, rounding to that many gives it. */
static decimal shortest_decimal(double x)
{
    for (int places = isnormal(x) ? DBL_DIG - 1 : 0;; places++) {
        char text[48];
        snprintf(text, sizeof text, "%.*e", places, x);
        const char *at = text;
        decimal nearest = {0};
        for (; *at != 'e'; at++)
            if (isdigit((unsigned char)*at))
                nearest.digits = 10 * nearest.digits + (uint64_t)(*at - '0');
        nearest.exponent = (int)strtol(at + 1, NULL, 10) - places;
        if (places + 1 == DBL_DECIMAL_DIG || reads_back(nearest, x))
            return without_last_zeros(nearest);
        /* The gap above a power of two is twice that below, so a farther decimal may still do. */
        const decimal above = {nearest.digits + 1, nearest.exponent};
        if (reads_back(above, x))
            return without_last_zeros(above);
    }
}

static void print_real(double x, dsv4_number_style style, dsv4_buffer *out)
{
    static const char ZEROS[] = "0000000000000000";
    const decimal number = shortest_decimal(signbit(x) ? -x : x);
    char digits[24], text[80];
    const int count = snprintf(digits, sizeof digits, "%" PRIu64, number.digits);
    const int point = count + number.exponent; /* how many digits precede it */
    const bool is_terse = style == DSV4_NUMBERS_API_V4;
    if (point < (is_terse ? -4 : -3) || point > 16)
        snprintf(text, sizeof text, "%c%s%se%+0*d", digits[0], count > 1 ? "." : "", digits + 1,
                 is_terse ? 2 : 3, point - 1);
    else if (point <= 0)
        snprintf(text, sizeof text, "0.%.*s%s", -point, ZEROS, digits);
    else if (point < count)
        snprintf(text, sizeof text, "%.*s.%s", point, digits, digits + point);
    else
        snprintf(text, sizeof text, "%s%.*s.0", digits, point - count, ZEROS);
    dsv4_buffer_append_text(out, signbit(x) ? "-" : "");
    dsv4_buffer_append_text(out, text);
}

static void print_literal(const char *text, dsv4_number_style style, dsv4_buffer *out)
{
    errno = 0;
    const bool fits = text[0] != '-' && strtoull(text, NULL, 10) > 0 && errno == 0;
    const double real = strtod(text, NULL);
    if (style == DSV4_NUMBERS_PYTHON || fits || !isfinite(real))
        dsv4_buffer_append_text(out, text);
    else
        print_real(real, style, out);
}

typedef struct {
    dsv4_number_style numbers;
    const char *comma, *colon;
} json_style;

static void print_value(const json_t *value, const json_style *style, dsv4_buffer *out);

static void print_array(const json_t *array, const json_style *style, dsv4_buffer *out)
{
    dsv4_buffer_append_text(out, "[");
    for (size_t i = 0; i < json_array_size(array); i++) {
        dsv4_buffer_append_text(out, i > 0 ? style->comma : "");
        print_value(json_array_get(array, i), style, out);
    }
    dsv4_buffer_append_text(out, "]");
}

static void print_object(const json_t *value, const json_style *style, dsv4_buffer *out)
{
    json_t *object = (json_t *)value; /* jansson has no iterator over a const object */
    const char *separator = "";
    dsv4_buffer_append_text(out, "{");
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        const char *key = json_object_iter_key(at);
        dsv4_buffer_append_text(out, separator);
        print_string(key, strlen(key), out);
        dsv4_buffer_append_text(out, style->colon);
        print_value(json_object_iter_value(at), style, out);
        separator = style->comma;
    }
    dsv4_buffer_append_text(out, "}");
}

static void print_value(const json_t *value, const json_style *style, dsv4_buffer *out)
{
    char integer[24];
    switch (json_typeof(value)) {
    case JSON_OBJECT:
        print_object(value, style, out);
        break;
    case JSON_ARRAY:
        print_array(value, style, out);
        break;
    case JSON_STRING:
        if (dsv4_json_is_text(value))
            print_string(json_string_value(value), json_string_length(value), out);
        else
            print_literal(json_string_value(value) + 1, style->numbers, out);
        break;
    case JSON_INTEGER:
        snprintf(integer, sizeof integer, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
        dsv4_buffer_append_text(out, integer);
        break;
    case JSON_REAL:
        print_real(json_real_value(value), style->numbers, out);
        break;
    case JSON_TRUE:
        dsv4_buffer_append_text(out, "true");
        break;
    case JSON_FALSE:
        dsv4_buffer_append_text(out, "false");
        break;
    case JSON_NULL:
        dsv4_buffer_append_text(out, "null");
        break;
    }
}

void dsv4_json_print(const json_t *value, dsv4_buffer *out)
{
    dsv4_json_print_styled(value, DSV4_NUMBERS_PYTHON, out);
}

void dsv4_json_print_styled(const json_t *value, dsv4_number_style style, dsv4_buffer *out)
{
    print_value(value, &(json_style){style, ", ", ": "}, out);
}

void dsv4_json_print_compact(const json_t *value, dsv4_buffer *out)
{
    print_value(value, &(json_style){DSV4_NUMBERS_PYTHON, ",", ":"}, out);
}

/* JSON lets a string hold these, but many programs end a line at them. */
static void escape_line_breaks(dsv4_buffer *line)
{
    static const char *const BREAKS[][2] = {
        {"\xc2\x85", "\\u0085"}, {"\xe2\x80\xa8", "\\u2028"}, {"\xe2\x80\xa9", "\\u2029"}};
    for (size_t i = 0; i < DSV4_COUNT(BREAKS) && !line->failed; i++) {
        if (!strstr(line->data, BREAKS[i][0]))
            continue;
        dsv4_buffer escaped = {0};
        const char *rest = line->data;
        for (const char *found; (found = strstr(rest, BREAKS[i][0]));) {
            dsv4_buffer_append(&escaped, rest, (size_t)(found - rest));
            dsv4_buffer_append_text(&escaped, BREAKS[i][1]);
            rest = found + strlen(BREAKS[i][0]);
        }
        dsv4_buffer_append_text(&escaped, rest);
        dsv4_buffer_free(line);
        *line = escaped;
    }
}

void dsv4_json_print_line(const json_t *value, dsv4_buffer *out)
{
    dsv4_json_print(value, out);
    dsv4_buffer_append_text(out, "\n");
    escape_line_breaks(out);
}
