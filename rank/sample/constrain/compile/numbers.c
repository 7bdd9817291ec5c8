#include "rank/sample/constrain/compile/numbers.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "io/text/python_json.h"

/* A double tells apart all decimals of so many digits. */
enum { SAFE_DIGITS = 15 };

const dsv4_interval dsv4_all_numbers = {{-INFINITY}, {INFINITY}};

bool dsv4_number_read(const json_t *value, long double *out)
{
    if (json_is_string(value) && !dsv4_json_is_text(value))
        *out = strtold(json_string_value(value) + 1, NULL); /* an integer beyond int64 */
    else if (json_is_integer(value))
        *out = (long double)json_integer_value(value);
    else
        *out = json_is_real(value) ? json_real_value(value) : NAN;
    return fabsl(*out) <= DBL_MAX;
}

/* ---- decimals ---- */

typedef struct {
    dsv4_fixed below; /* rounded down, and kept within the limit */
    bool is_exact;
} decimal;

static decimal decimal_of_magnitude(long double value)
{
    if (value >= 1e20L)
        return (decimal){DSV4_FIXED_LIMIT};
    if (value == floorl(value))
        return (decimal){(dsv4_fixed)value * DSV4_FIXED_ONE, true};
    char text[32];
    int decimals = -1;
    do
        snprintf(text, sizeof text, "%.*e", ++decimals, (double)value);
    while (strtod(text, NULL) != (double)value);
    decimal out = {0, true};
    const char *at = text;
    for (; *at != 'e'; at++)
        out.below = *at == '.' ? out.below : 10 * out.below + (*at - '0');
    long shift = strtol(at + 1, NULL, 10) - decimals + DSV4_FIXED_DECIMALS;
    for (; shift > 0; shift--)
        out.below *= 10;
    for (; shift < 0; shift++, out.below /= 10)
        out.is_exact &= out.below % 10 == 0;
    return out;
}

bool dsv4_step_read(const json_t *value, dsv4_interval *out)
{
    long double number;
    if (!dsv4_number_read(value, &number) || number <= 0)
        return false;
    const decimal step = decimal_of_magnitude(number);
    out->step = step.is_exact ? step.below : 0;
    out->has_real_step = step.is_exact && json_is_real(value);
    return step.is_exact;
}

/* 0 if it is too large. */
static dsv4_fixed common_multiple(dsv4_fixed a, dsv4_fixed b)
{
    if (a == 0 || b == 0)
        return a + b;
    dsv4_fixed divisor = a;
    for (dsv4_fixed other = b, rest; other != 0; divisor = other, other = rest)
        rest = divisor % other;
    return a / divisor <= DSV4_FIXED_LIMIT / b ? a / divisor * b : 0;
}

/* ---- intervals ---- */

void dsv4_interval_raise(dsv4_interval *interval, dsv4_bound low)
{
    if (low.value > interval->low.value || (low.value == interval->low.value && low.is_exclusive))
        interval->low = low;
}

void dsv4_interval_lower(dsv4_interval *interval, dsv4_bound high)
{
    if (high.value < interval->high.value ||
        (high.value == interval->high.value && high.is_exclusive))
        interval->high = high;
}

bool dsv4_interval_narrow(dsv4_interval *interval, const dsv4_interval *by)
{
    dsv4_interval_raise(interval, by->low);
    dsv4_interval_lower(interval, by->high);
    const dsv4_fixed step = common_multiple(interval->step, by->step);
    if (step == 0)
        return by->step == 0;
    interval->step = step;
    interval->has_real_step |= by->has_real_step;
    return true;
}

static bool is_below(dsv4_bound low, dsv4_bound high)
{
    return low.value < high.value ||
           (low.value == high.value && !low.is_exclusive && !high.is_exclusive);
}

bool dsv4_interval_holds(const dsv4_interval *interval, long double value)
{
    if (!is_below(interval->low, (dsv4_bound){value}) ||
        !is_below((dsv4_bound){value}, interval->high))
        return false;
    if (interval->step == 0)
        return true;
    const decimal magnitude = decimal_of_magnitude(fabsl(value));
    return magnitude.is_exact && magnitude.below % interval->step == 0;
}

/* The nearest double within the bound. */
static double inward(dsv4_bound bound, double direction)
{
    const double near = (double)bound.value;
    const bool is_outside = direction > 0 ? near < bound.value : near > bound.value;
    return is_outside || (near == bound.value && bound.is_exclusive) ? nextafter(near, direction)
                                                                     : near;
}

static dsv4_magnitudes compile_magnitudes(dsv4_bound low, dsv4_bound high, dsv4_fixed step)
{
    dsv4_magnitudes out = {.low = 1, .most_digits = DSV4_FIXED_DIGITS};
    if (low.value < 0)
        low = (dsv4_bound){0};
    if (!is_below(low, high))
        return out;
    out.least = fmax(inward(low, INFINITY), DBL_MIN);
    out.most = fmin(inward(high, -INFINITY), DBL_MAX);
    if (step == 0 && low.is_exclusive)
        low = (dsv4_bound){inward(low, INFINITY)};
    if (step == 0 && high.is_exclusive)
        high = (dsv4_bound){inward(high, -INFINITY)};
    const decimal least = decimal_of_magnitude(low.value), most = decimal_of_magnitude(high.value);
    out.low = least.below + (!least.is_exact || low.is_exclusive);
    out.high = most.below - (most.is_exact && high.is_exclusive);
    if (step > 0) {
        const dsv4_fixed gap = (step - out.low % step) % step;
        out.high -= out.high % step;
        out.low = gap <= out.high - out.low ? out.low + gap : out.high + 1;
    }
    const bool is_fine = step == 0 || step == DSV4_FIXED_ONE;
    for (long double power = 1e21L;
         is_fine && power < out.most && out.most_digits < DSV4_MAX_DIGITS; power *= 10)
        out.most_digits++;
    return out;
}

static dsv4_numbers compile(const dsv4_interval *interval, bool of_integers)
{
    const dsv4_bound low = interval->low, high = interval->high;
    dsv4_numbers out;
    memset(&out, 0, sizeof out);
    out.is_integer = of_integers;
    out.step = of_integers ? common_multiple(interval->step, DSV4_FIXED_ONE) : interval->step;
    if (of_integers && out.step == 0)
        out.step = DSV4_FIXED_LIMIT + 1; /* of which only 0 is a multiple */
    out.by_sign[0] = compile_magnitudes(low, high, out.step);
    out.by_sign[1] = compile_magnitudes((dsv4_bound){-high.value, high.is_exclusive},
                                        (dsv4_bound){-low.value, low.is_exclusive}, out.step);
    if (out.by_sign[1].high == 0) /* -0 alone would be a trap */
        out.by_sign[1].low = 1;
    return out;
}

static bool has_any(const dsv4_numbers *numbers)
{
    const dsv4_magnitudes *sides = numbers->by_sign;
    return sides[0].low <= sides[0].high || sides[1].low <= sides[1].high;
}

bool dsv4_interval_is_empty(const dsv4_interval *interval, bool of_integers)
{
    if (!is_below(interval->low, interval->high))
        return true;
    if ((!of_integers && interval->step == 0) || interval->low.value < -1e19L ||
        interval->high.value > 1e19L)
        return false;
    const dsv4_numbers numbers = compile(interval, of_integers);
    return !has_any(&numbers);
}

bool dsv4_interval_compile(const dsv4_interval *interval, bool of_integers, dsv4_numbers *out)
{
    *out = compile(interval, of_integers);
    if (interval->step == 0 || (of_integers && !interval->has_real_step))
        return has_any(out);
    /* A validator checks these multiples as doubles. */
    dsv4_fixed limit = 1;
    while (out->step % (10 * limit) == 0 && limit < DSV4_FIXED_ONE)
        limit *= 10;
    for (size_t i = 0; i < SAFE_DIGITS; i++)
        limit *= 10;
    for (dsv4_magnitudes *side = out->by_sign; side < out->by_sign + 2; side++) {
        if (side->high >= limit)
            side->high = (limit - 1) / out->step * out->step;
        side->most_digits = DSV4_FIXED_DIGITS;
    }
    return has_any(out);
}
