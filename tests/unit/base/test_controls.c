#include <locale.h>
#include <string.h>
#include <wchar.h>

#include "base/controls.h"
#include "base/util.h"
#include "tests/unit/unit.h"

static dsv4_buffer filtered(const char *text, size_t size, size_t piece)
{
    dsv4_control_filter filter = {0};
    dsv4_buffer out = {0};
    dsv4_buffer_append_text(&out, "");
    for (size_t at = 0; at < size; at += piece)
        dsv4_filter_controls(&filter, text + at, dsv4_min(piece, size - at), &out);
    return out;
}

#define BAD "\xEF\xBF\xBD"

static void controls_go_and_text_stays(void **state)
{
    (void)state;
    static const char *const CASES[][2] = {
        {"a\x1B[2J\r\x7F\t\n", "a[2J\t\n"},
        {"\xC2\x80\xC2\x9B\xC2\x9F\xC2\xA0", "\xC2\xA0"},
        {"\xE2\x80\x9B\xF0\x9F\x98\x80", "\xE2\x80\x9B\xF0\x9F\x98\x80"},
        {"\xC2\x1B\x9B", BAD BAD}, /* not joined into a C1 */
        {"\xC0\x9B\xE0\x82\x9B", BAD BAD BAD BAD BAD},
        {"\xED\xA0\x80\xF4\x90!", BAD BAD BAD BAD BAD "!"},
    };
    for (size_t i = 0; i < DSV4_COUNT(CASES); i++)
        for (size_t piece = 1; piece <= 5; piece++) {
            dsv4_buffer out = filtered(CASES[i][0], strlen(CASES[i][0]), piece);
            assert_string_equal(out.data, CASES[i][1]);
            dsv4_buffer_free(&out);
        }
}

/* By the C library's own decoder. */
static void assert_safe(const char *text, size_t size)
{
    for (size_t at = 0, length; at < size; at += length) {
        wchar_t c;
        length = mbrtowc(&c, text + at, size - at, &(mbstate_t){0});
        assert_in_range(length, 1, 4);
        assert_true(c == '\n' || c == '\t' || (c >= ' ' && c < 0x7F) || c >= 0xA0);
    }
}

static void any_bytes_come_out_safe_however_they_are_cut(void **state)
{
    (void)state;
    if (!setlocale(LC_CTYPE, "C.UTF-8"))
        skip();
    static const char BYTES[] = "a\n\x1B\x7F\x80\x9B\xA0\xC0\xC2\xE0\xE2\xED\xF0\xF4";
    enum { KINDS = sizeof BYTES - 1, LENGTH = 4 };
    for (size_t code = 0; code < (size_t)KINDS * KINDS * KINDS * KINDS; code++) {
        char text[LENGTH + 1] = "", line[4 * LENGTH + 1];
        for (size_t i = 0, rest = code; i < LENGTH; i++, rest /= KINDS)
            text[i] = BYTES[rest % KINDS];
        dsv4_buffer whole = filtered(text, LENGTH, LENGTH), cut = filtered(text, LENGTH, 1);
        assert_string_equal(whole.data, cut.data);
        assert_safe(whole.data, whole.size);
        dsv4_escape_controls(text, line, sizeof line);
        assert_safe(line, strlen(line));
        assert_null(strchr(line, '\n'));
        dsv4_buffer_free(&whole);
        dsv4_buffer_free(&cut);
    }
}

static void an_escaped_line_is_cut_between_characters(void **state)
{
    (void)state;
    char line[16];
    assert_string_equal(dsv4_escape_controls("\t\n\x1B\xC2\x9B", line, 16), "\t\\n\\x1b\\xc2\\x9b");
    assert_string_equal(dsv4_escape_controls("a\x1B", line, 5), "a");
    assert_string_equal(dsv4_escape_controls("a\xE2\x82\xAC", line, 4), "a");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(controls_go_and_text_stays),
        cmocka_unit_test(any_bytes_come_out_safe_however_they_are_cut),
        cmocka_unit_test(an_escaped_line_is_cut_between_characters),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
