/* cmocka, with the headers that it expects before it. */
#ifndef DSV4_TESTS_UNIT_H
#define DSV4_TESTS_UNIT_H

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/error.h"

/* Needs a `dsv4_error err` in scope, and shows its message on failure. */
#define assert_ok(call)                  \
    do {                                 \
        if ((call) != DSV4_OK)           \
            fail_msg("%s", err.message); \
    } while (0)

/* Needs `err` likewise. */
#define assert_fails(call, status, part_of_message)                           \
    do {                                                                      \
        assert_int_equal(call, status);                                       \
        if (!strstr(err.message, part_of_message))                            \
            fail_msg("'%s' does not say '%s'", err.message, part_of_message); \
    } while (0)

/* Unlike cmocka's assert_float_equal, it fails on NaN. */
#define assert_near(got, wanted, tolerance)                                                  \
    do {                                                                                     \
        const double got_ = (got), wanted_ = (wanted);                                       \
        if (!(fabs(got_ - wanted_) <= (tolerance)))                                          \
            fail_msg("%s is %.17g, not within %g of %.17g", #got, got_, (double)(tolerance), \
                     wanted_);                                                               \
    } while (0)

#endif
