/* The three splits, which can be checked without a vocabulary. */
#include "io/file.h"
#include "io/text/split.h"
#include "tests/unit/unit.h"

static bool collect(void *pieces, const char *piece, size_t size)
{
    return json_array_append_new(pieces, json_stringn(piece, size)) == 0;
}

static void gives_the_recorded_pieces(void **unused)
{
    (void)unused;
    dsv4_error err;
    json_t *cases;
    assert_ok(dsv4_read_json(DSV4_SOURCE_DIR "/tests/data/chat/token-cases.json", &cases, &err));
    size_t checked = 0;
    for (size_t i = 0; i < json_array_size(cases); i++) {
        const json_t *text = json_object_get(json_array_get(cases, i), "text");
        const json_t *expected = json_object_get(json_array_get(cases, i), "pieces");
        if (!expected)
            continue;
        json_t *pieces = json_array();
        assert_true(dsv4_split(json_string_value(text), json_string_length(text), collect, pieces));
        if (!json_equal(pieces, expected))
            fail_msg("case %zu gave %s", i, json_dumps(pieces, 0));
        json_decref(pieces);
        checked++;
    }
    assert_true(checked > 0);
    json_decref(cases);
}

static bool give_up_at_second(void *calls, const char *piece, size_t size)
{
    (void)piece;
    (void)size;
    return ++*(int *)calls < 2;
}

static void stops_when_the_handler_does(void **unused)
{
    (void)unused;
    int calls = 0;
    assert_false(dsv4_split("a b c 1", 7, give_up_at_second, &calls));
    assert_int_equal(calls, 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gives_the_recorded_pieces),
        cmocka_unit_test(stops_when_the_handler_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
