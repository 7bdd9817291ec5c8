#include "base/util.h"
#include "rank/api/stop_strings.h"
#include "tests/unit/unit.h"

static void the_cut_does_not_depend_on_the_tokens(void **state)
{
    (void)state;
    static const struct {
        const char *first, *second, *text;
        size_t safe;
        bool found;
    } CASES[] = {
        {"aab", "zz", "xaaab and on", 2, true},  {"abcd", "bc", "abcd", 1, true},
        {"c", "abc", "xabc", 1, true},           {"stop", "zz", "stop", 0, true},
        {"stop", "zz", "a sto, a st", 9, false}, {"stop", "zz", "a stow", 6, false},
    };
    for (size_t i = 0; i < DSV4_COUNT(CASES); i++) {
        json_t *strings = json_pack("[ss]", CASES[i].first, CASES[i].second);
        const size_t length = strlen(CASES[i].text);
        for (size_t step = 1; step <= length; step++) {
            dsv4_stop_scan scan = {strings};
            for (size_t size = 0; size < length;) {
                const size_t released = scan.safe;
                size = dsv4_min(size + step, length);
                dsv4_stop_scan_advance(&scan, CASES[i].text, size);
                assert_in_range(scan.safe, released, CASES[i].safe);
            }
            assert_int_equal(scan.safe, CASES[i].safe);
            assert_int_equal(scan.found != NULL, CASES[i].found);
        }
        json_decref(strings);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_cut_does_not_depend_on_the_tokens)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
