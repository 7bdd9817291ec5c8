#include <stdlib.h>

#include "base/util.h"
#include "rank/modes/batch/deadline.h"
#include "tests/unit/unit.h"

static const double NOW = 1893456000; /* 2030-01-01T00:00Z */

static void every_form_gives_its_time(void **state)
{
    (void)state;
    static const struct {
        const char *flag, *slurm_end;
        double seconds;
    } CASES[] = {
        {"0", NULL, 0},
        {"2.5", NULL, 2.5},
        {"90s", NULL, 90},
        {"1h30m", NULL, 5400},
        {"2d", NULL, 172800},
        {"1:30:05", NULL, 5405},
        {"1-00:00:01", NULL, 86401},
        {"1893456060", NULL, 60},
        {"2030-01-01T00:10Z", NULL, 600},
        {"2030-01-01T02:00:30", NULL, 30},
        {NULL, "1893459600", 3480},
        {NULL, "1893456060", 54},
        {"5m", "1893456060", 300},
    };
    setenv("TZ", "EAST-2", 1);
    for (size_t i = 0; i < DSV4_COUNT(CASES); i++) {
        dsv4_error err;
        double deadline;
        assert_ok(dsv4_deadline_settle(CASES[i].flag, CASES[i].slurm_end, NOW, &deadline, &err));
        assert_near(deadline - NOW, CASES[i].seconds, 1e-6);
    }
}

static void there_may_be_none(void **state)
{
    (void)state;
    static const char *const CASES[][2] = {
        {NULL, NULL}, {"none", "1893456060"}, {NULL, ""}, {NULL, "0"}, {NULL, "UNLIMITED"}};
    for (size_t i = 0; i < DSV4_COUNT(CASES); i++) {
        dsv4_error err;
        double deadline;
        assert_ok(dsv4_deadline_settle(CASES[i][0], CASES[i][1], NOW, &deadline, &err));
        assert_true(deadline == INFINITY);
    }
}

/* "18:00" could be a time of day, hours or minutes. */
static void what_is_unclear_is_refused(void **state)
{
    (void)state;
    static const char *const CASES[] = {"",      "-5",  "5x",  "1h30",
                                        "18:00", "1e3", "inf", "2030-01-01"};
    for (size_t i = 0; i < DSV4_COUNT(CASES); i++) {
        dsv4_error err;
        double deadline;
        assert_fails(dsv4_deadline_settle(CASES[i], NULL, NOW, &deadline, &err), DSV4_BAD_INPUT,
                     "--deadline takes");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_form_gives_its_time),
        cmocka_unit_test(there_may_be_none),
        cmocka_unit_test(what_is_unclear_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
