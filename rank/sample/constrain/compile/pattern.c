#include "rank/sample/constrain/compile/pattern.h"

#include <ctype.h>

#include "base/util.h"
#include "io/text/unicode.h"

enum { DEEPEST = 100, MOST_TIMES = 1000000, END = -1 };
enum { ECMASCRIPT, PYTHON, DIALECTS };

/* After a fault it is at its end, so that every loop stops. */
typedef struct {
    dsv4_compiler *c;
    const char *start, *at, *end;
    dsv4_reading reading;
    size_t depth;
    const char *why;
} parser;

typedef struct {
    dsv4_char_set by_dialect[DIALECTS];
} sets;

static void fail(parser *p, const char *what)
{
    if (!p->why)
        p->why = dsv4_take_text(p->c, "%s, near byte %zu", what, (size_t)(p->at - p->start));
    p->at = p->end;
}

static int peek(const parser *p)
{
    return p->at < p->end ? (unsigned char)*p->at : END;
}

static bool take(parser *p, const char *text)
{
    const size_t size = strlen(text);
    const bool found = size <= (size_t)(p->end - p->at) && memcmp(p->at, text, size) == 0;
    p->at += found ? size : 0;
    return found;
}

static uint32_t take_code(parser *p)
{
    if (p->at == p->end) {
        fail(p, "it ends too early");
        return 0;
    }
    const dsv4_char next = dsv4_utf8_decode(p->at, (size_t)(p->end - p->at));
    p->at += next.size;
    return (uint32_t)next.code;
}

static dsv4_pattern *new_pattern(parser *p, dsv4_pattern value)
{
    return dsv4_take_copy(p->c, &value, sizeof value);
}

static dsv4_pattern *around(parser *p, dsv4_pattern outer, const dsv4_pattern *inner)
{
    DSV4_PUSH(p->c, outer.parts, inner);
    return new_pattern(p, outer);
}

/* ---- sets ---- */

static dsv4_char_set set_of(parser *p, const dsv4_range *ranges, size_t count)
{
    dsv4_char_set set = {0};
    dsv4_set_add_all(p->c, &set, (dsv4_char_set){(dsv4_range *)ranges, count});
    dsv4_set_normalise(p->c, &set);
    return set;
}

#define SET_OF(p, ...) \
    set_of(p, (dsv4_range[]){__VA_ARGS__}, DSV4_COUNT(((dsv4_range[]){__VA_ARGS__})))

static dsv4_char_set category(parser *p, dsv4_char_class wanted)
{
    const dsv4_char_set **known =
        (const dsv4_char_set **)dsv4_map_at(p->c, &p->c->categories, &wanted, sizeof wanted);
    if (*known)
        return **known;
    dsv4_char_set set = {0};
    for (int32_t first = 0, end; first <= DSV4_LAST_CODE; first = end) {
        end = dsv4_end_of_class(first);
        if (dsv4_classify(first) == wanted)
            dsv4_set_add(p->c, &set, (uint32_t)first, (uint32_t)end - 1);
    }
    *known = dsv4_take_copy(p->c, &set, sizeof set);
    return set;
}

static sets complement(parser *p, sets s)
{
    for (size_t d = 0; d < DIALECTS; d++)
        s.by_dialect[d] = dsv4_set_complement(p->c, s.by_dialect[d]);
    return s;
}

/* Python's digits are only some of the numbers; the others are needlessly in doubt. */
static sets sets_of_letter(parser *p, int letter)
{
    if (letter == 'd')
        return (sets){{SET_OF(p, {'0', '9'}), category(p, DSV4_CHAR_NUMBER)}};
    if (letter == 'w') {
        const dsv4_char_set ascii = SET_OF(p, {'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'});
        const dsv4_char_set more = dsv4_set_union(p->c, ascii, category(p, DSV4_CHAR_NUMBER));
        return (sets){{ascii, dsv4_set_union(p->c, more, category(p, DSV4_CHAR_LETTER))}};
    }
    const dsv4_char_set common =
        SET_OF(p, {'\t', '\r'}, {' ', ' '}, {0xa0, 0xa0}, {0x1680, 0x1680}, {0x2000, 0x200a},
               {0x2028, 0x2029}, {0x202f, 0x202f}, {0x205f, 0x205f}, {0x3000, 0x3000});
    return (sets){{dsv4_set_union(p->c, common, SET_OF(p, {0xfeff, 0xfeff})),
                   dsv4_set_union(p->c, common, SET_OF(p, {0x1c, 0x1f}, {0x85, 0x85}))}};
}

static sets take_property(parser *p)
{
    dsv4_char_set set = {0};
    if (take(p, "{L}") || take(p, "{Letter}"))
        set = category(p, DSV4_CHAR_LETTER);
    else if (take(p, "{M}") || take(p, "{Mark}"))
        set = category(p, DSV4_CHAR_MARK);
    else if (take(p, "{N}") || take(p, "{Number}"))
        set = category(p, DSV4_CHAR_NUMBER);
    else
        fail(p, "the only Unicode properties are L, M and N");
    return (sets){{set, set}};
}

static bool take_class_escape(parser *p, sets *out)
{
    if (p->end - p->at < 2 || *p->at != '\\' || !p->at[1] || !strchr("dDwWsSpP", p->at[1]))
        return false;
    const int letter = (unsigned char)p->at[1];
    p->at += 2;
    *out = tolower(letter) == 'p' ? take_property(p) : sets_of_letter(p, tolower(letter));
    if (isupper(letter))
        *out = complement(p, *out);
    return true;
}

static uint32_t take_hex(parser *p, size_t least, size_t most)
{
    uint32_t code = 0;
    size_t digits = 0;
    for (; digits < most && isxdigit(peek(p)); digits++, p->at++)
        code =
            code << 4 | (uint32_t)(isdigit(peek(p)) ? peek(p) - '0' : tolower(peek(p)) - 'a' + 10);
    if (digits < least || code > DSV4_LAST_CODE)
        fail(p, "an escape is malformed");
    return p->why ? 0 : code;
}

static uint32_t take_unicode_escape(parser *p)
{
    if (take(p, "{")) {
        const uint32_t code = take_hex(p, 1, 6);
        if (!take(p, "}"))
            fail(p, "an escape is malformed");
        return code;
    }
    const uint32_t code = take_hex(p, 4, 4);
    const char *after = p->at;
    const uint32_t low = code >> 10 == 0x36 && take(p, "\\u") ? take_hex(p, 4, 4) : 0;
    if (low >> 10 == 0x37)
        return 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
    p->at = p->why ? p->end : after;
    return code;
}

static uint32_t take_character(parser *p)
{
    static const char LETTERS[] = "tnvfrb", MEANINGS[] = "\t\n\v\f\r\b";
    if (!take(p, "\\"))
        return take_code(p);
    const uint32_t code = take_code(p);
    if (code >= 0x80 || !isalnum((int)code))
        return code;
    if (strchr(LETTERS, (int)code))
        return (uint32_t)MEANINGS[strchr(LETTERS, (int)code) - LETTERS];
    if (code == 'x' || code == 'u')
        return code == 'x' ? take_hex(p, 2, 2) : take_unicode_escape(p);
    if (code == 'c' && isalpha(peek(p)))
        return take_code(p) % 32;
    if (code != '0' || isdigit(peek(p)))
        fail(p, isdigit((int)code) || code == 'k' ? "it has a backreference or an octal escape"
                                                  : "it has an unknown escape");
    return 0;
}

static sets take_brackets(parser *p)
{
    const bool is_negated = take(p, "^");
    /* Python takes [^] only as the start of a class that a later ] ends. */
    if (peek(p) == ']' && (!is_negated || memchr(p->at + 1, ']', (size_t)(p->end - p->at - 1))))
        fail(p, "dialects differ on a class that starts with ]");
    sets all = {0};
    while (!take(p, "]") && !p->why) {
        sets more;
        if (!take_class_escape(p, &more)) {
            const uint32_t first = take_character(p);
            parser ahead = *p;
            const bool is_range = take(&ahead, "-") && peek(&ahead) != ']' &&
                                  !take_class_escape(&ahead, &more) && take(p, "-");
            const uint32_t last = is_range ? take_character(p) : first;
            if (last < first)
                fail(p, "a range is out of order");
            more.by_dialect[ECMASCRIPT] = more.by_dialect[PYTHON] = SET_OF(p, {first, last});
        }
        for (size_t d = 0; d < DIALECTS; d++)
            dsv4_set_add_all(p->c, &all.by_dialect[d], more.by_dialect[d]);
    }
    for (size_t d = 0; d < DIALECTS; d++)
        dsv4_set_normalise(p->c, &all.by_dialect[d]);
    return is_negated ? complement(p, all) : all;
}

static const dsv4_pattern *take_set(parser *p)
{
    sets s;
    if (take(p, "[")) {
        s = take_brackets(p);
    } else if (take(p, ".")) {
        s = complement(p, (sets){{SET_OF(p, {'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}),
                                  SET_OF(p, {'\n', '\n'})}});
    } else if (!take_class_escape(p, &s)) {
        const uint32_t code = take_character(p);
        return new_pattern(p, (dsv4_pattern){DSV4_ONE_OF_SET, SET_OF(p, {code, code})});
    }
    const dsv4_char_set set =
        (p->reading == DSV4_SURE_MATCH ? dsv4_set_intersection : dsv4_set_union)(
            p->c, s.by_dialect[ECMASCRIPT], s.by_dialect[PYTHON]);
    return new_pattern(p, (dsv4_pattern){DSV4_ONE_OF_SET, set});
}

/* ---- structure ---- */

static const dsv4_pattern *take_alternation(parser *p);

static const dsv4_pattern *take_group(parser *p)
{
    const bool looks = take(p, "?="), looks_not = !looks && take(p, "?!");
    if (looks || looks_not || take(p, "?:")) {
        /* Nothing more stands before its content. */
    } else if (take(p, "?<=") || take(p, "?<!")) {
        fail(p, "it has a lookbehind");
    } else if (take(p, "?<") || take(p, "?P<")) {
        while (take_code(p) != '>' && !p->why)
            continue;
    } else if (take(p, "?")) {
        fail(p, "it has flags or an unknown kind of group");
    }
    if (++p->depth > DEEPEST)
        fail(p, "its groups are nested too deep");
    p->reading ^= looks_not;
    const dsv4_pattern *inner = take_alternation(p);
    p->reading ^= looks_not;
    p->depth--;
    if (!take(p, ")"))
        fail(p, "a group is not closed");
    if (!looks && !looks_not)
        return inner;
    return around(p, (dsv4_pattern){looks ? DSV4_LOOKAHEAD : DSV4_NEGATIVE_LOOKAHEAD}, inner);
}

/* Python's $ also matches before a final newline. */
static const dsv4_pattern *end_of_text(parser *p, bool is_dollar)
{
    const dsv4_pattern *end = new_pattern(p, (dsv4_pattern){DSV4_TEXT_END});
    if (!is_dollar || p->reading == DSV4_SURE_MATCH)
        return end;
    const dsv4_pattern *newline =
        new_pattern(p, (dsv4_pattern){DSV4_ONE_OF_SET, SET_OF(p, {'\n', '\n'})});
    dsv4_pattern *both =
        around(p, (dsv4_pattern){DSV4_SEQUENCE},
               around(p, (dsv4_pattern){DSV4_REPETITION, .times = {0, 1}}, newline));
    DSV4_PUSH(p->c, both->parts, end);
    return both;
}

static bool take_number(parser *p, uint32_t *out)
{
    const char *start = p->at;
    for (*out = 0; isdigit(peek(p)); p->at++)
        *out = (uint32_t)dsv4_min(10 * (size_t)*out + (size_t)(peek(p) - '0'), MOST_TIMES);
    return p->at > start;
}

/* A brace that starts no count is a character. */
static bool take_times(parser *p, dsv4_range *out)
{
    *out = (dsv4_range){peek(p) == '+', peek(p) == '?' ? 1 : DSV4_UNLIMITED};
    if (take(p, "*") || take(p, "+") || take(p, "?"))
        return true;
    parser ahead = *p;
    if (!take(&ahead, "{"))
        return false;
    const bool has_least = take_number(&ahead, &out->least), has_comma = take(&ahead, ",");
    if (!has_comma)
        out->most = out->least;
    else if (!take_number(&ahead, &out->most))
        out->most = DSV4_UNLIMITED;
    if (!take(&ahead, "}") || (!has_least && !has_comma))
        return false;
    p->at = ahead.at;
    if (!has_least || out->least > out->most)
        fail(p, has_least ? "a count is out of order" : "dialects differ on {,n}");
    return true;
}

static const dsv4_pattern *take_atom(parser *p)
{
    if (take(p, "("))
        return take_group(p);
    if (take(p, "^") || take(p, "\\A"))
        return new_pattern(p, (dsv4_pattern){DSV4_TEXT_START});
    if (take(p, "$") || take(p, "\\Z") || take(p, "\\z"))
        return end_of_text(p, p->at[-1] == '$');
    if (take(p, "\\b") || take(p, "\\B"))
        fail(p, "it has a word boundary");
    if (take_times(p, &(dsv4_range){0}))
        fail(p, "a quantifier has nothing to repeat");
    return take_set(p);
}

static const dsv4_pattern *take_sequence(parser *p)
{
    dsv4_pattern sequence = {DSV4_SEQUENCE};
    while (peek(p) != END && peek(p) != '|' && peek(p) != ')') {
        const dsv4_pattern *part = take_atom(p);
        dsv4_range times;
        if (take_times(p, &times)) {
            part = around(p, (dsv4_pattern){DSV4_REPETITION, .times = times}, part);
            take(p, "?"); /* a lazy one matches the same texts */
        }
        DSV4_PUSH(p->c, sequence.parts, part);
    }
    return sequence.parts.count == 1 ? *sequence.parts.at : new_pattern(p, sequence);
}

static const dsv4_pattern *take_alternation(parser *p)
{
    dsv4_pattern alternation = {DSV4_ALTERNATION};
    do
        DSV4_PUSH(p->c, alternation.parts, take_sequence(p));
    while (take(p, "|"));
    return alternation.parts.count == 1 ? *alternation.parts.at : new_pattern(p, alternation);
}

const dsv4_pattern *dsv4_pattern_parse(dsv4_compiler *c, dsv4_span text, dsv4_reading reading,
                                       const char **why)
{
    parser p = {c, text.at, text.at, text.at + text.size, reading};
    const dsv4_pattern *pattern = take_alternation(&p);
    if (p.at < p.end)
        fail(&p, "a ) closes no group");
    *why = p.why;
    return p.why ? NULL : pattern;
}
