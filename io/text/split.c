#include "io/text/split.h"

#include "io/text/unicode.h"

const char *const dsv4_split_patterns[DSV4_SPLIT_COUNT] = {
    "\\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    ("[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+"
     "|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
     "| ?[\\p{P}\\p{S}]+[\r\n]*"
     "|\\s*[\r\n]+|\\s+(?!\\S)|\\s+"),
};

static bool is_number(int32_t code)
{
    return dsv4_classify(code) == DSV4_CHAR_NUMBER;
}

static bool is_han_or_kana(int32_t code)
{
    return (code >= 0x4e00 && code <= 0x9fa5) || (code >= 0x3040 && code <= 0x30ff);
}

static bool is_ascii_letter(int32_t code)
{
    return (code >= 'A' && code <= 'Z') || (code >= 'a' && code <= 'z');
}

static bool is_letter_or_mark(int32_t code)
{
    const dsv4_char_class kind = dsv4_classify(code);
    return kind == DSV4_CHAR_LETTER || kind == DSV4_CHAR_MARK;
}

static bool is_sign(int32_t code)
{
    return dsv4_classify(code) == DSV4_CHAR_SIGN;
}

static bool is_line_break(int32_t code)
{
    return code == '\r' || code == '\n';
}

static dsv4_char peek(const char *at, const char *end)
{
    return dsv4_utf8_decode(at, (size_t)(end - at));
}

static const char *skip_one(const char *at, const char *end, bool (*belongs)(int32_t))
{
    if (at == end)
        return at;
    const dsv4_char c = peek(at, end);
    return belongs(c.code) ? at + c.size : at;
}

static const char *skip_all(const char *at, const char *end, bool (*belongs)(int32_t))
{
    for (const char *next; (next = skip_one(at, end, belongs)) != at;)
        at = next;
    return at;
}

/* A matcher returns the end of the match that starts at `at` < `end`, or `at` if none does. */
typedef const char *matcher(const char *at, const char *end);

static const char *match_digits(const char *at, const char *end)
{
    const char *next = skip_one(at, end, is_number);
    return next == at ? at : skip_one(skip_one(next, end, is_number), end, is_number);
}

static const char *match_han_or_kana(const char *at, const char *end)
{
    return skip_all(at, end, is_han_or_kana);
}

/* A run yields at most three pieces, so no character is scanned more than three times. */
static const char *match_space(const char *start, const char *end)
{
    const char *at = start, *last = start, *after_break = NULL;
    while (at < end) {
        const dsv4_char c = peek(at, end);
        if (dsv4_classify(c.code) != DSV4_CHAR_SPACE)
            break;
        last = at;
        at += c.size;
        if (is_line_break(c.code))
            after_break = at;
    }
    if (after_break)
        return after_break;
    return at == end || last == start ? at : last; /* the last space may lead the next word */
}

static const char *match_word(const char *at, const char *end)
{
    const dsv4_char first = peek(at, end);
    const char *rest = at + first.size, *stop;
    if (is_letter_or_mark(first.code))
        return skip_all(rest, end, is_letter_or_mark);
    if (is_sign(first.code)) {
        if (first.size == 1 && (stop = skip_all(rest, end, is_ascii_letter)) != rest)
            return stop;
        return skip_all(skip_all(rest, end, is_sign), end, is_line_break);
    }
    if (!is_line_break(first.code) && (stop = skip_all(rest, end, is_letter_or_mark)) != rest)
        return stop;
    if (first.code == ' ' && (stop = skip_all(rest, end, is_sign)) != rest)
        return skip_all(stop, end, is_line_break);
    return match_space(at, end);
}

static matcher *const MATCHERS[DSV4_SPLIT_COUNT] = {match_digits, match_han_or_kana, match_word};

/* Matches and the stretches between them both become pieces, which the next level splits further
 * without seeing past their ends. */
static bool split_from(size_t level, const char *at, const char *end, dsv4_piece_handler *handle,
                       void *context)
{
    if (at == end)
        return true;
    if (level == DSV4_SPLIT_COUNT)
        return handle(context, at, (size_t)(end - at));

    const char *unmatched = at;
    while (at < end) {
        const char *stop = MATCHERS[level](at, end);
        if (stop == at) {
            at += peek(at, end).size;
            continue;
        }
        if (!split_from(level + 1, unmatched, at, handle, context) ||
            !split_from(level + 1, at, stop, handle, context))
            return false;
        unmatched = at = stop;
    }
    return split_from(level + 1, unmatched, end, handle, context);
}

bool dsv4_split(const char *text, size_t size, dsv4_piece_handler *handle, void *context)
{
    return size == 0 || split_from(0, text, text + size, handle, context);
}
