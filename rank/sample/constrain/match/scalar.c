#include "rank/sample/constrain/match/scalar.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "rank/sample/constrain/match/text.h"

/* What has been read last. */
enum { NOTHING, SIGN, ZERO, DIGIT, POINT, DECIMAL, E, EXPONENT_SIGN, EXPONENT_DIGIT, NO_NUMBER };
enum { MOST_DECIMALS = 64, MOST_EXPONENT_DIGITS = 3 };
enum { EXPONENT_BIAS = 1000 }; /* of a branch's `first` and `end` */

/* From here on a double has no fraction, and may round a number across a bound. */
static const dsv4_fixed FIRST_INEXACT = DSV4_FIXED_ONE << 53;

/* The worth of the last of so many decimals. */
static dsv4_fixed unit_of(size_t decimals)
{
    int64_t unit = 1;
    for (; decimals < DSV4_FIXED_DECIMALS; decimals++)
        unit *= 10;
    return unit;
}

static void add_digit(dsv4_scalar_cursor *n, int digit)
{
    if (n->phase <= SIGN || n->phase == DIGIT) {
        n->phase = n->phase != DIGIT && digit == 0 ? ZERO : DIGIT;
        n->value = ++n->digits > DSV4_FIXED_DIGITS ? DSV4_FIXED_LIMIT
                                                   : 10 * n->value + digit * DSV4_FIXED_ONE;
    } else if (n->phase == POINT || n->phase == DECIMAL) {
        n->phase = ++n->decimals <= MOST_DECIMALS ? DECIMAL : NO_NUMBER;
        if (n->decimals <= DSV4_FIXED_DECIMALS)
            n->value += digit * unit_of(n->decimals);
        else
            n->has_more |= digit != 0;
    } else if (n->phase >= E && n->phase != NO_NUMBER) {
        n->phase = ++n->exponent_digits <= MOST_EXPONENT_DIGITS ? EXPONENT_DIGIT : NO_NUMBER;
        n->exponent = (uint16_t)(10 * n->exponent + digit);
    } else {
        n->phase = NO_NUMBER;
    }
}

static void add_byte(dsv4_scalar_cursor *n, uint8_t byte)
{
    const bool is_whole = n->phase == ZERO || n->phase == DIGIT;
    if (byte >= '0' && byte <= '9') {
        add_digit(n, byte - '0');
    } else if (n->phase == NOTHING && byte == '-') {
        n->phase = SIGN;
        n->is_negative = true;
    } else if (n->phase == E && (byte == '-' || byte == '+')) {
        n->phase = EXPONENT_SIGN;
        n->has_negative_exponent = byte == '-';
    } else if (byte == 'e' || byte == 'E') {
        n->phase = is_whole || n->phase == DECIMAL ? E : NO_NUMBER;
    } else {
        n->phase = is_whole && byte == '.' && n->digits < DSV4_FIXED_DIGITS ? POINT : NO_NUMBER;
    }
}

/* ---- without an exponent ---- */

/* Whether it has a number in [from, from + width). */
static bool meets(const dsv4_magnitudes *side, dsv4_fixed step, dsv4_fixed from, dsv4_fixed width)
{
    if (from > side->high || width <= side->low - from || side->low > side->high)
        return false;
    return from <= side->low || step == 0 || width >= step || (step - from % step) % step < width;
}

static bool may_follow_digits(const dsv4_magnitudes *side, dsv4_fixed step,
                              const dsv4_scalar_cursor *n)
{
    if (n->digits > DSV4_FIXED_DIGITS)
        return n->digits <= side->most_digits;
    dsv4_fixed from = n->value, width = DSV4_FIXED_ONE;
    for (; !meets(side, step, from, width); from *= 10, width *= 10)
        if (n->phase == ZERO || from > side->high || from > DSV4_FIXED_LIMIT / 10)
            return false;
    return true;
}

static bool may_follow_decimals(const dsv4_numbers *numbers, const dsv4_scalar_cursor *n)
{
    const dsv4_magnitudes *side = &numbers->by_sign[n->is_negative];
    if (numbers->is_integer || (n->value >= FIRST_INEXACT && n->phase == POINT &&
                                (side->low > DSV4_FIXED_ONE || side->high < DSV4_FIXED_LIMIT)))
        return false;
    if (n->has_more && (numbers->step || n->value == side->high))
        return false;
    return meets(side, numbers->step, n->value, unit_of(n->decimals));
}

/* ---- with one ---- */

static double scaled(dsv4_fixed value, int exponent)
{
    char text[64];
    snprintf(text, sizeof text, "%" PRIu64 "%018" PRIu64 "e%d", (uint64_t)(value / DSV4_FIXED_ONE),
             (uint64_t)(value % DSV4_FIXED_ONE), exponent - DSV4_FIXED_DECIMALS);
    return strtod(text, NULL);
}

/* Those with which the number is within the bounds when it is read as a double. */
static bool find_exponents(const dsv4_numbers *numbers, const dsv4_scalar_cursor *n,
                           dsv4_branch *branch)
{
    const dsv4_magnitudes *side = &numbers->by_sign[n->is_negative];
    if (numbers->step || n->value == 0 || n->digits >= DSV4_FIXED_DIGITS ||
        side->least > side->most)
        return false;
    const double size = log10((double)n->value) - DSV4_FIXED_DECIMALS;
    int least = (int)ceil(log10(side->least) - size - 0.01);
    int most = (int)floor(log10(side->most) - size + 0.01);
    least += scaled(n->value, least) < side->least;
    most -= scaled(n->value + n->has_more, most) > side->most;
    branch->first = (uint32_t)(least + EXPONENT_BIAS);
    branch->end = (uint32_t)(most + 1 + EXPONENT_BIAS);
    return least <= most;
}

static bool meets_exponents(const dsv4_branch *branch, const dsv4_scalar_cursor *n, int width)
{
    const int from = n->exponent * width, to = from + width - 1;
    return (n->has_negative_exponent ? -to : from) < (int)branch->end - EXPONENT_BIAS &&
           (n->has_negative_exponent ? -from : to) >= (int)branch->first - EXPONENT_BIAS;
}

static bool may_follow_exponent(const dsv4_branch *branch, const dsv4_scalar_cursor *n)
{
    for (int digits = n->exponent_digits, width = 1; digits <= MOST_EXPONENT_DIGITS;
         digits++, width *= 10)
        if (meets_exponents(branch, n, width))
            return true;
    return false;
}

/* ---- branches ---- */

static bool advance(const dsv4_cursor_store *store, const dsv4_scalar_cursor *n,
                    dsv4_branch *branch, uint8_t byte)
{
    const dsv4_alternative *a = dsv4_alternative_of(store, branch);
    if (a->kind == DSV4_LITERALS) {
        dsv4_narrow_words(store, branch, n->bytes, (dsv4_range){byte, byte});
        return branch->first < branch->end;
    }
    const dsv4_numbers *numbers = dsv4_grammar_at(store->grammar, a->detail);
    const dsv4_magnitudes *side = &numbers->by_sign[n->is_negative];
    switch (n->phase) {
    case SIGN:
        return side->low <= side->high;
    case ZERO:
    case DIGIT:
        return may_follow_digits(side, numbers->step, n);
    case POINT:
    case DECIMAL:
        return may_follow_decimals(numbers, n);
    case E:
        return find_exponents(numbers, n, branch);
    case EXPONENT_SIGN:
    case EXPONENT_DIGIT:
        return may_follow_exponent(branch, n);
    default:
        return false;
    }
}

bool dsv4_scalar_step(dsv4_cursor_store *store, dsv4_cursor *cursor, uint8_t byte)
{
    dsv4_scalar_cursor n = cursor->scalar;
    add_byte(&n, byte);
    dsv4_branches kept = dsv4_new_branches(store, cursor->branches.count);
    dsv4_branch *next = dsv4_branches_in(store, kept);
    DSV4_FOR_BRANCHES (branch, store, cursor->branches) {
        next[kept.count] = *branch;
        kept.count += advance(store, &n, &next[kept.count], byte);
    }
    if (kept.count == 0)
        return false;
    n.bytes++;
    cursor->scalar = n;
    cursor->branches = kept;
    return true;
}

bool dsv4_begin_scalar(dsv4_cursor_store *store, dsv4_cursor *cursor, uint8_t byte)
{
    cursor->place = DSV4_AT_SCALAR;
    cursor->branches = dsv4_begin_value(store, &cursor->level, DSV4_LITERALS | DSV4_NUMBERS);
    cursor->scalar = (dsv4_scalar_cursor){0};
    return dsv4_scalar_step(store, cursor, byte);
}

static bool may_end(const dsv4_cursor_store *store, const dsv4_scalar_cursor *n,
                    const dsv4_branch *branch)
{
    const dsv4_alternative *a = dsv4_alternative_of(store, branch);
    if (a->kind == DSV4_LITERALS)
        return dsv4_whole_word(store, branch, n->bytes);
    if (n->phase == EXPONENT_DIGIT)
        return meets_exponents(branch, n, 1);
    const dsv4_numbers *numbers = dsv4_grammar_at(store->grammar, a->detail);
    const dsv4_fixed step =
        n->phase == DECIMAL || numbers->step != DSV4_FIXED_ONE ? numbers->step : 0;
    return (n->phase == ZERO || n->phase == DIGIT || n->phase == DECIMAL) &&
           (n->digits > DSV4_FIXED_DIGITS ||
            meets(&numbers->by_sign[n->is_negative], step, n->value, 1));
}

dsv4_branches dsv4_scalar_endings(dsv4_cursor_store *store, const dsv4_cursor *cursor)
{
    dsv4_branches ended = dsv4_new_branches(store, cursor->branches.count);
    DSV4_FOR_BRANCHES (branch, store, cursor->branches)
        if (may_end(store, &cursor->scalar, branch))
            dsv4_add_branch(store, &ended, *branch);
    return ended;
}
