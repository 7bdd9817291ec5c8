#include "base/error.h"
#include "tests/unit/unit.h"

static void an_addition_keeps_the_code_and_the_start_of_a_quotation(void **state)
{
    (void)state;
    dsv4_error err;
    (void)DSV4_REFUSE_AS(&err, DSV4_CONTEXT_OVERFLOW, "too long");
    dsv4_error_append(&err, ", near %s", "abc");
    assert_int_equal(err.quoted_bytes, 0);
    err.quoted_bytes = 3;
    dsv4_error_append(&err, "; give -c %d", 64);
    assert_string_equal(err.message, "too long, near abc; give -c 64");
    assert_int_equal(strlen(err.message) - err.quoted_bytes, strlen("too long, near "));
    assert_int_equal(err.code, DSV4_CONTEXT_OVERFLOW);
}

static void an_addition_is_cut_where_the_message_is_full(void **state)
{
    (void)state;
    dsv4_error err;
    const int room = sizeof err.message - 1;
    dsv4_error_set(&err, "%*s", room - 2, "a");
    dsv4_error_append(&err, "bcd");
    dsv4_error_append(&err, "e");
    assert_string_equal(err.message + room - 3, "abc");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_addition_keeps_the_code_and_the_start_of_a_quotation),
        cmocka_unit_test(an_addition_is_cut_where_the_message_is_full),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
