#include "io/text/tokens.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/util.h"

enum { QUOTED_BYTES = 24 };

bool dsv4_tokens_push(dsv4_tokens *tokens, int32_t id)
{
    if (tokens->count == tokens->capacity) {
        const size_t capacity = dsv4_max(256, 2 * tokens->capacity);
        int32_t *ids = reallocarray(tokens->ids, capacity, sizeof *ids);
        if (!ids)
            return false;
        tokens->ids = ids;
        tokens->capacity = capacity;
    }
    tokens->ids[tokens->count++] = id;
    return true;
}

void dsv4_tokens_free(dsv4_tokens *tokens)
{
    free(tokens->ids);
    *tokens = (dsv4_tokens){0};
}

static bool is_separator(char c)
{
    return c == ',' || isspace((unsigned char)c);
}

static dsv4_status refuse_word(const char *text, const char *word, size_t size, const char *fault,
                               dsv4_error *err)
{
    size_t line = 1, column = 1;
    for (; text < word; text++) {
        line += *text == '\n';
        column = *text == '\n' ? 1 : column + 1;
    }
    char quoted[QUOTED_BYTES + 1] = ""; /* the file may be binary */
    for (size_t i = 0; i < dsv4_min(size, QUOTED_BYTES); i++)
        quoted[i] = (char)(word[i] >= ' ' && word[i] <= '~' ? word[i] : '?');
    return DSV4_REFUSE(err, "line %zu, column %zu: '%s%s' %s", line, column, quoted,
                       size > QUOTED_BYTES ? "..." : "", fault);
}

/* Returns what is wrong with the word, or NULL. */
static const char *parse_id(const char *word, size_t size, int32_t *id)
{
    const bool negative = size > 1 && word[0] == '-';
    int64_t value = 0;
    for (size_t i = negative; i < size; i++) {
        if (!isdigit((unsigned char)word[i]))
            return "is not a token id; ids are whole numbers, separated by white space or commas";
        if (value <= INT32_MAX)
            value = 10 * value + (word[i] - '0');
    }
    if (negative)
        return "is negative; token ids start at 0";
    if (value > INT32_MAX)
        return "is too large for a token id";
    *id = (int32_t)value;
    return NULL;
}

dsv4_status dsv4_tokens_parse(const char *text, size_t size, dsv4_tokens *tokens, dsv4_error *err)
{
    size_t at = 0;
    while (at < size && isspace((unsigned char)text[at]))
        at++;
    while (size > at && isspace((unsigned char)text[size - 1]))
        size--;
    if (at < size && text[at] == '[') {
        if (text[size - 1] != ']')
            return refuse_word(text, text + at, 1, "has no ']' at the end of the list", err);
        at++;
        size--;
    }
    for (bool after_id = false; at < size;) {
        const char *word = text + at;
        if (*word == ',' && !after_id) /* an empty cell: skipping it would shift every position */
            return refuse_word(text, word, 1, "has no token id before it", err);
        if (is_separator(*word)) {
            after_id = after_id && *word != ',';
            at++;
            continue;
        }
        size_t length = 0;
        for (; at < size && !is_separator(text[at]); at++)
            length++;
        int32_t id = 0;
        const char *fault = parse_id(word, length, &id);
        if (fault)
            return refuse_word(text, word, length, fault, err);
        if (!dsv4_tokens_push(tokens, id))
            return DSV4_NO_MEMORY(err);
        after_id = true;
    }
    return DSV4_OK;
}
