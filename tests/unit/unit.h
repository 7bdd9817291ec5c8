/* cmocka, with the headers that it expects before it. */
#ifndef DSV4_TESTS_UNIT_H
#define DSV4_TESTS_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/error.h"

/* Needs a `dsv4_error err` in scope, and shows its message on failure. */
#define assert_ok(call)                  \
    do {                                 \
        if ((call) != DSV4_OK)           \
            fail_msg("%s", err.message); \
    } while (0)

#endif
