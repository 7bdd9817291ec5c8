#include "io/text/python_json.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A literal passes through jansson's parser as a string that starts with one NUL, while real
 * strings that start so get a second. Afterwards its NUL becomes a byte that UTF-8 never has. */
static const char ESCAPED_NUL[] = "\\u0000";
static const char LITERAL_MARK = '\xff';

bool dsv4_json_is_text(const json_t *value)
{
    return json_is_string(value) && json_string_value(value)[0] != LITERAL_MARK;
}

static bool same_text(const char *bytes, size_t size, const char *text)
{
    return size == strlen(text) && memcmp(bytes, text, size) == 0;
}

bool dsv4_json_equals(const json_t *value, const char *text)
{
    return json_is_string(value) &&
           same_text(json_string_value(value), json_string_length(value), text);
}

json_t *dsv4_json_member(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

static bool is_literal(const char *word, size_t size)
{
    if (same_text(word, size, "NaN") || same_text(word, size, "Infinity") ||
        same_text(word, size, "-Infinity"))
        return true;
    const size_t sign = word[0] == '-', digits = size - sign;
    for (size_t i = sign; i < size; i++)
        if (!isdigit((unsigned char)word[i]))
            return false;
    const char *limit = sign ? "9223372036854775808" : "9223372036854775807";
    if (digits < strlen(limit) || word[sign] == '0')
        return false;
    return digits > strlen(limit) || memcmp(word + sign, limit, digits) > 0;
}

static bool is_word_byte(char c)
{
    return isalnum((unsigned char)c) || c == '-' || c == '+' || c == '.';
}

/* The length of the string, number, word or single other byte that `text` starts with. */
static size_t lexeme_size(const char *text, size_t size)
{
    size_t at = 1;
    if (text[0] == '"') {
        while (at < size && text[at] != '"')
            at += text[at] == '\\' ? 2 : 1;
        return at < size ? at + 1 : size;
    }
    while (is_word_byte(text[0]) && at < size && is_word_byte(text[at]))
        at++;
    return at;
}

static void quote_literals(const char *text, size_t size, dsv4_buffer *out)
{
    const size_t nul_size = strlen(ESCAPED_NUL);
    for (size_t at = 0, length; at < size; at += length) {
        const char *lexeme = text + at;
        length = lexeme_size(lexeme, size - at);
        const bool literal = is_literal(lexeme, length);
        const bool leading_nul =
            lexeme[0] == '"' && length > nul_size && memcmp(lexeme + 1, ESCAPED_NUL, nul_size) == 0;
        if (literal || leading_nul) {
            dsv4_buffer_append_text(out, "\"");
            dsv4_buffer_append_text(out, ESCAPED_NUL);
        }
        dsv4_buffer_append(out, lexeme + leading_nul, length - leading_nul);
        if (literal)
            dsv4_buffer_append_text(out, "\"");
    }
}

/* False if memory runs out. The parser limits the depth. */
static bool mark_literals(json_t *value)
{
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!mark_literals(json_array_get(value, i)))
            return false;
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at))
        if (!mark_literals(json_object_iter_value(at)))
            return false;

    const char *text = json_string_value(value);
    const size_t size = json_string_length(value);
    if (size == 0 || text[0] != '\0')
        return true;
    dsv4_buffer restored = {0};
    if (text[1] != '\0')
        dsv4_buffer_append(&restored, &LITERAL_MARK, 1);
    dsv4_buffer_append(&restored, text + 1, size - 1);
    const bool done =
        !restored.failed && json_string_setn_nocheck(value, restored.data, restored.size) == 0;
    dsv4_buffer_free(&restored);
    return done;
}

static bool python_refuses_too(const json_error_t *fault)
{
    const enum json_error_code code = json_error_code(fault);
    const bool lone_surrogate = strstr(fault->text, "invalid Unicode") == fault->text;
    return !lone_surrogate && code != json_error_numeric_overflow &&
           code != json_error_null_byte_in_key && code != json_error_stack_overflow;
}

static dsv4_status refuse(const json_error_t *fault, bool names_line, dsv4_error *err)
{
    char line[32] = "";
    if (names_line)
        snprintf(line, sizeof line, "line %d, ", fault->line);
    dsv4_error_set(err, "%s JSON at %scolumn %d: %s",
                   python_refuses_too(fault) ? "invalid" : "unsupported", line, fault->column,
                   fault->text);
    const char *quotation = strstr(fault->text, " near '"); /* jansson has no field for it */
    err->quoted_bytes = quotation ? (unsigned)strlen(quotation) : 0;
    return DSV4_BAD_INPUT;
}

static dsv4_status parse(const char *text, size_t size, bool names_line, json_t **out,
                         bool *malformed, dsv4_error *err)
{
    *out = NULL;
    *malformed = memchr(text, '\0', size) != NULL; /* jansson overlooks one after a number */
    if (*malformed)
        return DSV4_REFUSE(err, "invalid JSON: it has a NUL byte, so it may be binary or UTF-16");
    dsv4_buffer quoted = {0};
    dsv4_buffer_reserve(&quoted, size);
    quote_literals(text, size, &quoted);
    if (quoted.failed) {
        dsv4_buffer_free(&quoted);
        return DSV4_NO_MEMORY(err);
    }
    json_error_t fault;
    json_t *value = json_loadb(quoted.data, quoted.size, JSON_DECODE_ANY | JSON_ALLOW_NUL, &fault);
    dsv4_buffer_free(&quoted);
    if (!value && json_error_code(&fault) != json_error_out_of_memory) {
        *malformed = python_refuses_too(&fault);
        return refuse(&fault, names_line, err);
    }
    if (!value || !mark_literals(value)) {
        json_decref(value);
        return DSV4_NO_MEMORY(err);
    }
    *out = value;
    return DSV4_OK;
}

dsv4_status dsv4_json_parse(const char *text, size_t size, json_t **out, bool *malformed,
                            dsv4_error *err)
{
    return parse(text, size, true, out, malformed, err);
}

dsv4_status dsv4_json_parse_line(const char *text, size_t size, json_t **out, dsv4_error *err)
{
    return parse(text, size, false, out, &(bool){false}, err);
}

dsv4_status dsv4_json_parse_as_api(const char *text, size_t size, json_t **out, dsv4_error *err)
{
    enum { DEEPEST = 127 };
    *out = NULL;
    dsv4_buffer copy = {0};
    dsv4_buffer_reserve(&copy, size);
    bool is_valid = dsv4_json_nesting(text, size) <= DEEPEST;
    for (size_t at = 0, length; is_valid && at < size; at += length) {
        length = lexeme_size(text + at, size - at);
        dsv4_buffer_append(&copy, text + at, length);
        if (!copy.failed && is_literal(text + at, length))
            is_valid = isfinite(strtod(copy.data + copy.size - length, NULL));
        if (same_text(text + at, length, "-0"))
            dsv4_buffer_append_text(&copy, ".0");
    }
    dsv4_status status = copy.failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
    if (status == DSV4_OK && is_valid)
        status = dsv4_json_parse(copy.data, copy.size, out, &(bool){false}, err);
    dsv4_buffer_free(&copy);
    return status == DSV4_BAD_INPUT ? DSV4_OK : status;
}

bool dsv4_json_whole(const json_t *value, json_int_t *out)
{
    const double real = json_real_value(value);
    const bool exact = json_is_real(value) && fabs(real) <= 0x1p53 && real == floor(real);
    *out = exact ? (json_int_t)real : json_integer_value(value);
    return exact || json_is_integer(value);
}

size_t dsv4_json_nesting(const char *text, size_t size)
{
    size_t depth = 0, deepest = 0;
    bool quoted = false;
    for (size_t i = 0; i < size; i++) {
        const char c = text[i];
        if (c == '"')
            quoted = !quoted;
        else if (quoted)
            i += c == '\\';
        else if ((c == '[' || c == '{') && ++depth > deepest)
            deepest = depth;
        else if ((c == ']' || c == '}') && depth > 0)
            depth--;
    }
    return deepest;
}

json_t *dsv4_json_without_nan(const json_t *value)
{
    if (json_is_string(value) && !dsv4_json_is_text(value) &&
        strpbrk(json_string_value(value) + 1, "NI"))
        return json_null();
    json_t *copy = json_copy((json_t *)value);
    bool failed = false;
    for (size_t i = 0; i < json_array_size(copy); i++)
        failed |= json_array_set_new(copy, i, dsv4_json_without_nan(json_array_get(copy, i))) != 0;
    for (void *at = json_object_iter(copy); at; at = json_object_iter_next(copy, at))
        failed |= json_object_iter_set_new(copy, at,
                                           dsv4_json_without_nan(json_object_iter_value(at))) != 0;
    if (!failed)
        return copy;
    json_decref(copy);
    return NULL;
}
