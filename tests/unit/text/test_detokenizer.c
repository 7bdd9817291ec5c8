#include "base/util.h"
#include "io/text/detokenizer.h"
#include "tests/unit/text/byte_tokenizer.h"

#define BAD "\ufffd"

static void push_bytes(dsv4_detokenizer *stream, const char *bytes, dsv4_buffer *out)
{
    for (; *bytes; bytes++)
        dsv4_detokenizer_push(stream, (unsigned char)*bytes, out);
}

static void holds_back_an_unfinished_character(void **state)
{
    dsv4_detokenizer stream = {.tokenizer = *state};
    dsv4_buffer out = {0};
    push_bytes(&stream, "a\xf0\x9f\x99", &out);
    assert_string_equal(out.data, "a");
    push_bytes(&stream, "\x82", &out);
    assert_string_equal(out.data, "a\U0001f642");
    dsv4_buffer_free(&out);
}

/* One U+FFFD for each longest start of a valid sequence, as Unicode recommends. */
static void replaces_invalid_bytes(void **state)
{
    static const char *const CASES[][2] = {
        {"\x80\xbf", BAD BAD},
        {"\xe4\xb8x", BAD "x"},
        {"\xe4\xb8\xe4\xb8\xad", BAD "\u4e2d"},
        {"\xf0\x9f\x99\xff", BAD BAD},
        {"x\xf0\x9f\x99", "x" BAD},
        {"\xc0\xaf", BAD BAD},                 /* overlong */
        {"\xe0\x9f\xbf", BAD BAD BAD},         /* overlong */
        {"\xf0\x8f\xbf\xbf", BAD BAD BAD BAD}, /* overlong */
        {"\xed\xa0\x80", BAD BAD BAD},         /* a surrogate */
        {"\xf4\x90\x80\x80", BAD BAD BAD BAD}, /* past the last code point */
        {"\xf4\x8f\xbf\xbf", "\U0010ffff"},
    };
    dsv4_detokenizer stream = {.tokenizer = *state};
    for (size_t i = 0; i < DSV4_COUNT(CASES); i++) {
        dsv4_buffer out = {0};
        push_bytes(&stream, CASES[i][0], &out);
        dsv4_detokenizer_finish(&stream, &out);
        assert_string_equal(out.data, CASES[i][1]);
        dsv4_buffer_free(&out);
    }
}

static void spells_added_tokens_and_skips_unknown_ids(void **state)
{
    static const int32_t IDS[] = {0xc3, -1, ID_COUNT, INT32_MAX, 0xa9, 0xc3, ID_USER};
    dsv4_detokenizer stream = {.tokenizer = *state};
    dsv4_buffer out = {0};
    for (size_t i = 0; i < DSV4_COUNT(IDS); i++)
        dsv4_detokenizer_push(&stream, IDS[i], &out);
    assert_string_equal(out.data, "\u00e9" BAD DSV4_TOKEN_USER);
    dsv4_buffer_free(&out);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(holds_back_an_unfinished_character),
        cmocka_unit_test(replaces_invalid_bytes),
        cmocka_unit_test(spells_added_tokens_and_skips_unknown_ids),
    };
    return cmocka_run_group_tests(tests, set_up_tokenizer, tear_down_tokenizer);
}
