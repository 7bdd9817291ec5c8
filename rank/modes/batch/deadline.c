#include "rank/modes/batch/deadline.h"

#include <ctype.h>
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/util.h"

/* No duration is this long, and no time of a job this early. */
static const double EARLIEST_TIME = 1e9;
/* For the steps in flight and the last writes; but a short job keeps most of its time. */
static const double SLURM_MARGIN_SECONDS = 120, SLURM_MARGIN_SHARE = 0.1;

/* Digits with an optional fraction. NULL if `text` does not start with one. */
static const char *read_number(const char *text, double *out)
{
    char *end;
    *out = strtod(text, &end);
    return isdigit((unsigned char)*text) && end == text + strspn(text, "0123456789.") ? end : NULL;
}

/* "90", "90s", "1.5h", "1h30m" */
static bool read_duration(const char *text, double *out)
{
    static const char UNITS[] = "smhd";
    static const double SECONDS[] = {1, 60, 3600, 86400};
    *out = 0;
    for (bool first = true; first || *text; first = false) {
        double amount;
        if (!(text = read_number(text, &amount)))
            return false;
        const char *unit = *text ? strchr(UNITS, *text++) : first ? UNITS : NULL;
        if (!unit)
            return false;
        *out += amount * SECONDS[unit - UNITS];
    }
    return true;
}

/* "[D-]H:MM:SS", as Slurm writes a time limit. */
static bool read_clock_duration(const char *text, double *out)
{
    double days = 0, hours, minutes, seconds;
    const char *at = read_number(text, &hours);
    if (at && *at == '-') {
        days = hours;
        at = read_number(at + 1, &hours);
    }
    if (!at || *at != ':' || !(at = read_number(at + 1, &minutes)) || *at != ':' ||
        !(at = read_number(at + 1, &seconds)) || *at)
        return false;
    *out = ((days * 24 + hours) * 60 + minutes) * 60 + seconds;
    return true;
}

static bool read_date(const char *text, double *out)
{
    static const char *const LAYOUTS[] = {"%Y-%m-%dT%H:%M:%S", "%Y-%m-%dT%H:%M"};
    for (size_t i = 0; i < DSV4_COUNT(LAYOUTS); i++) {
        struct tm fields = {.tm_isdst = -1};
        const char *rest = strptime(text, LAYOUTS[i], &fields);
        if (rest && (!*rest || strcmp(rest, "Z") == 0)) {
            *out = (double)(*rest ? timegm(&fields) : mktime(&fields));
            return true;
        }
    }
    return false;
}

dsv4_status dsv4_deadline_settle(const char *flag, const char *slurm_end, double now, double *out,
                                 dsv4_error *err)
{
    double seconds;
    *out = INFINITY;
    if (!flag) {
        const char *rest = slurm_end ? read_number(slurm_end, &seconds) : NULL;
        if (rest && !*rest && seconds >= EARLIEST_TIME)
            *out = seconds - fmin(SLURM_MARGIN_SECONDS, SLURM_MARGIN_SHARE * (seconds - now));
    } else if (read_duration(flag, &seconds) || read_clock_duration(flag, &seconds)) {
        *out = seconds >= EARLIEST_TIME ? seconds : now + seconds;
    } else if (strcmp(flag, "none") != 0 && !read_date(flag, out)) {
        return DSV4_REFUSE(err,
                           "--deadline takes a duration such as 90s, 1h30m or 1:30:00, a time such "
                           "as 2030-01-31T18:00 or in seconds since 1970, or none; not '%s'",
                           flag);
    }
    return DSV4_OK;
}
