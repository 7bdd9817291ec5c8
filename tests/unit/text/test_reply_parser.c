/* Random calls with random slips, in pieces of any size. tests/text/test_parse.py has examples. */
#include <stdio.h>
#include <time.h>

#include "base/random.h"
#include "base/util.h"
#include "io/text/dialect.h"
#include "io/text/reply_parser.h"
#include "io/text/unicode.h"
#include "tests/unit/unit.h"

#define D DSV4_TOKEN_DSML

/* The first spelling is right, and the others are slips after which a call is still clear. %1 is
 * the dialect's space, %2 the name and %3 the type. */
static const char *const BLOCK_OPENERS[] = {
    "<" D "tool_calls>", "<" D " calls>",         "",
    "<" D "toolcalls>",  "<" D "function_calls>", "<｜" D "｜tool_calls>",
    "<" D "tool_calls",  "<" D "tool▁calls>",     D "tool_calls>"};
static const char *const BLOCK_CLOSERS[] = {"</" D "tool_calls>",
                                            "</" D " calls>",
                                            "",
                                            "</" D "tool>",
                                            "<" D "/tool_calls>",
                                            "</" D "tool_calls></" D "tool_calls>",
                                            "</" D ">"};
static const char *const INVOKE_OPENERS[] = {
    "<" D "%1invoke name=\"%2\">", "<" D "%1invoke name='%2'>", "<" D "%1invoke name=%2>",
    "<" D "%1invok name=\"%2\">",  "<" D "%1invoke name=\"%2>", "<" D "%1invoke  name = \"%2\" >",
    "<" D "%1invoke name=\"%2\"",  "<" D "%1invoke=\"%2\">",    "<" D "%1tool_call name=\"%2\">"};
static const char *const INVOKE_CLOSERS[] = {
    "</" D "%1invoke>", "",          "</" D "%1inv>",  "</" D ">",
    "<" D "%1invoke>",  "</invoke>", "</" D "%1invoke"};
static const char *const PARAMETER_OPENERS[] = {
    "<" D "%1parameter name=\"%2\" string=\"%3\">", "<" D "%1param name=\"%2\" string=%3>",
    "<" D "%1parameter string=\"%3\" name=\"%2\">", "<" D "%1parameter name=\"%2 string=\"%3\">",
    "<" D "%1parameter name=\"%2\"string=\"%3>",    D "%1parameter name=\"%2\" string=\"%3\">"};
static const char *const PARAMETER_CLOSERS[] = {"</" D "%1parameter>",
                                                "",
                                                "</" D ">",
                                                "</" D "%1param>",
                                                "<" D "%1parameter>",
                                                "</parameter>",
                                                "</" D "%1parameter",
                                                "</" D "%1invoke>",
                                                "</%2>",
                                                "</" D "%1parameter></" D "%1parameter>"};

typedef struct {
    uint64_t random;
    size_t slip_odds; /* one in so many tags has a slip; 0 for none */
    const char *space;
    dsv4_buffer text;
    json_t *calls; /* [name, arguments] */
    size_t content_size;
} sample;

static size_t below(sample *s, size_t count)
{
    return dsv4_random_below(&s->random, count);
}

/* Returns whether it wrote a tag with the token. */
static bool write_tag(sample *s, const char *const *spellings, size_t count, const char *name,
                      const char *type)
{
    const char *spelling =
        spellings[s->slip_odds && below(s, s->slip_odds) == 0 ? below(s, count) : 0];
    const char *const fields[] = {s->space, name, type};
    for (const char *at = spelling; *at; at++) {
        if (*at == '%')
            dsv4_buffer_append_text(&s->text, fields[*++at - '1']);
        else
            dsv4_buffer_append(&s->text, at, 1);
    }
    return strstr(spelling, D) != NULL;
}

#define WRITE_TAG(s, spellings, name, type) \
    write_tag(s, spellings, DSV4_COUNT(spellings), name, type)

static void write_noise(sample *s)
{
    static const char *const PIECES[] = {
        "a",    " ",   "\n",   "\n\n",          "<",       "</", ">", "\"", "\\", "é", "｜",
        "\x01", "<b>", "</b>", "</parameter>.", "<invoke>"};
    for (size_t n = below(s, 6); n > 0; n--)
        dsv4_buffer_append_text(&s->text, PIECES[below(s, DSV4_COUNT(PIECES))]);
}

/* Returns whether the last value was closed by a tag with the token. */
static bool write_call(sample *s, const char *name)
{
    json_t *arguments = json_object();
    bool is_closed = true;
    WRITE_TAG(s, INVOKE_OPENERS, name, "");
    for (size_t i = below(s, 4); i > 0; i--) {
        const char key[] = {(char)('k' + i), '\0'};
        const bool is_string = below(s, 2);
        dsv4_buffer_append_text(&s->text, "\n");
        WRITE_TAG(s, PARAMETER_OPENERS, key, is_string ? "true" : "false");
        const size_t start = s->text.size;
        if (is_string)
            write_noise(s);
        /* Next to a slip, white space or a < at a value's end would be ambiguous. */
        dsv4_buffer_append_text(&s->text, !is_string ? "[1]" : s->slip_odds ? "." : "");
        json_object_set_new(arguments, key,
                            is_string ? json_string(s->text.data + start) : json_pack("[i]", 1));
        is_closed = WRITE_TAG(s, PARAMETER_CLOSERS, key, "");
    }
    json_array_append_new(s->calls, json_pack("[so]", name, arguments));
    dsv4_buffer_append_text(&s->text, "\n");
    return WRITE_TAG(s, INVOKE_CLOSERS, "", "") || is_closed;
}

static sample make_sample(uint64_t seed, size_t slip_odds)
{
    static const char *const NAMES[] = {"f", "fs::grep", "get_time"};
    sample s = {seed, slip_odds, seed % 2 ? " " : "", .calls = json_array()};
    write_noise(&s);
    dsv4_buffer_append_text(&s.text, slip_odds ? "." : "");
    s.content_size = s.text.size;
    dsv4_buffer_append_text(&s.text, "\n\n");
    const size_t block = s.text.size;
    WRITE_TAG(&s, BLOCK_OPENERS, "", "");
    bool is_closed = true;
    for (size_t i = 1 + below(&s, 3); i > 0; i--) {
        dsv4_buffer_append_text(&s.text, s.text.size > block ? "\n" : "");
        is_closed = write_call(&s, NAMES[i - 1]);
    }
    dsv4_buffer_append_text(&s.text, "\n");
    if (is_closed)
        WRITE_TAG(&s, BLOCK_CLOSERS, "", "");
    else
        dsv4_buffer_append_text(&s.text, BLOCK_CLOSERS[0]);
    return s;
}

static void free_sample(sample *s)
{
    dsv4_buffer_free(&s->text);
    json_decref(s->calls);
}

/* In pieces of up to `most` characters. */
static dsv4_reply_parser parse(dsv4_span text, size_t most, bool is_cut, uint64_t *random)
{
    dsv4_reply_parser parser = {0};
    for (size_t at = 0, end = 0; at < text.size; at = end) {
        for (size_t n = 1 + dsv4_random_below(random, most); n > 0 && end < text.size; n--)
            end += dsv4_utf8_decode(text.at + end, text.size - end).size;
        dsv4_reply_parser_add(&parser, (dsv4_span){text.at + at, end - at});
    }
    dsv4_reply_parser_finish(&parser, is_cut);
    assert_false(dsv4_reply_parser_failed(&parser));
    return parser;
}

static dsv4_span span_of(const dsv4_buffer *text)
{
    return (dsv4_span){text->data, text->size};
}

/* [name, arguments] for each call. Arguments that are not whole must not parse, and become null. */
static json_t *calls_of(const dsv4_reply_parser *parser)
{
    json_t *calls = json_array();
    for (size_t i = 0; i < dsv4_tool_calls_count(&parser->calls); i++) {
        const dsv4_tool_call *call = dsv4_tool_calls_at(&parser->calls, i);
        json_t *arguments = json_loads(call->arguments.data, 0, NULL);
        assert_true(call->is_whole || !arguments);
        assert_null(strstr(call->arguments.data, D));
        json_array_append_new(calls, json_pack("[so?]", call->name.data, arguments));
    }
    return calls;
}

static void recovers_every_clear_call(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 6000; seed++) {
        sample s = make_sample(seed, seed % 3 * 3);
        dsv4_reply_parser parser = parse(span_of(&s.text), 1 + seed % 50, false, &s.random);
        json_t *calls = calls_of(&parser);
        if (!json_equal(calls, s.calls) ||
            !dsv4_spans_equal(span_of(&parser.content), (dsv4_span){s.text.data, s.content_size}))
            fail_msg("%s\ngave %s and '%s'", s.text.data, json_dumps(calls, 0),
                     parser.content.data);
        json_decref(calls);
        dsv4_reply_parser_free(&parser);
        free_sample(&s);
    }
}

static bool is_start_of(const dsv4_buffer *part, dsv4_span whole)
{
    return part->size <= whole.size &&
           dsv4_spans_equal(span_of(part), (dsv4_span){whole.at, part->size});
}

static void makes_up_nothing_of_a_cut_reply(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 60; seed++) {
        sample s = make_sample(seed, 0);
        dsv4_reply_parser whole = parse(span_of(&s.text), 9, false, &s.random);
        for (size_t cut = 0; cut < s.text.size; cut++) {
            if ((s.text.data[cut] & 0xc0) == 0x80)
                continue;
            dsv4_reply_parser part = parse((dsv4_span){s.text.data, cut}, 200, true, &s.random);
            assert_false(part.ends_with_block);
            assert_true(is_start_of(&part.content, (dsv4_span){s.text.data, s.content_size + 2}));
            for (size_t i = 0; i < dsv4_tool_calls_count(&part.calls); i++) {
                const dsv4_tool_call *got = dsv4_tool_calls_at(&part.calls, i);
                const dsv4_tool_call *all = dsv4_tool_calls_at(&whole.calls, i);
                assert_string_equal(got->name.data, all->name.data);
                assert_true(is_start_of(&got->arguments, span_of(&all->arguments)));
                assert_int_equal(got->is_whole, got->arguments.size == all->arguments.size);
            }
            dsv4_reply_parser_free(&part);
        }
        dsv4_reply_parser_free(&whole);
        free_sample(&s);
    }
}

static void keeps_nul_and_odd_keys(void **state)
{
    (void)state;
    static const char TEXT[] =
        "a\0\n\n<" D "invoke name=\"f\0g\">\n<" D "parameter name=\"<=\0\"x >\" "
        "string=\"true\">\0\" string=\"false\"></" D "parameter>";
    dsv4_reply_parser parser = parse((dsv4_span){TEXT, sizeof TEXT - 1}, 3, false, &(uint64_t){1});
    const dsv4_tool_call *call = dsv4_tool_calls_at(&parser.calls, 0);
    assert_true(dsv4_spans_equal(span_of(&parser.content), (dsv4_span){"a\0", 2}));
    assert_true(dsv4_spans_equal(span_of(&call->name), (dsv4_span){"f\0g", 3}));
    assert_string_equal(call->arguments.data,
                        "{\"<=\\u0000\\\"x >\": \"\\u0000\\\" string=\\\"false\\\">\"}");
    dsv4_reply_parser_free(&parser);
}

/* A parser that read what it holds back again for each character would read 30 GB for each. */
static void takes_linear_time(void **state)
{
    (void)state;
    static const char *const STARTS[] = {"", "<" D "invoke name=\"f\">",
                                         "<" D "invoke name=\"f\"><" D "parameter name=\"a\">"};
    static const char *const REPEATED[] = {"\n",
                                           "<",
                                           "</parameter>",
                                           "<" D "invoke name=\"",
                                           "x",
                                           "<" D "parameter name=\"%zu\" string=\"true\">"};
    for (size_t i = 0; i < DSV4_COUNT(STARTS) * DSV4_COUNT(REPEATED); i++) {
        dsv4_buffer text = {0};
        dsv4_buffer_append_text(&text, STARTS[i % DSV4_COUNT(STARTS)]);
        while (text.size < 250000) {
            const char *piece = REPEATED[i / DSV4_COUNT(STARTS)], *hole = strchr(piece, '%');
            if (hole)
                dsv4_buffer_print(&text, "%.*s%zu%s", (int)(hole - piece), piece, text.size,
                                  hole + 3);
            else
                dsv4_buffer_append_text(&text, piece);
        }
        const clock_t start = clock();
        dsv4_reply_parser parser = parse(span_of(&text), 3, false, &(uint64_t){1});
        assert_in_range(clock() - start, 0, 3 * CLOCKS_PER_SEC);
        dsv4_reply_parser_free(&parser);
        dsv4_buffer_free(&text);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(recovers_every_clear_call),
        cmocka_unit_test(makes_up_nothing_of_a_cut_reply),
        cmocka_unit_test(keeps_nul_and_odd_keys),
        cmocka_unit_test(takes_linear_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
