/* Bounds and steps of numbers. A number in a schema means the decimal that was written, so that
 * 0.07 is a multiple of 0.01. */
#ifndef DSV4_RANK_SAMPLE_CONSTRAIN_COMPILE_NUMBERS_H
#define DSV4_RANK_SAMPLE_CONSTRAIN_COMPILE_NUMBERS_H

#include "rank/sample/constrain/compile/compiler.h"
#include "rank/sample/constrain/grammar.h"

typedef struct {
    long double value; /* which holds any int64 */
    bool is_exclusive;
} dsv4_bound;

typedef struct {
    dsv4_bound low, high;
    dsv4_fixed step;    /* or 0 */
    bool has_real_step; /* which validators divide by in floating point */
} dsv4_interval;

extern const dsv4_interval dsv4_all_numbers;

/* False unless it is a finite number. */
bool dsv4_number_read(const json_t *value, long double *out);

/* False if it is not positive, or has more digits than a dsv4_fixed. */
bool dsv4_step_read(const json_t *value, dsv4_interval *out);

void dsv4_interval_raise(dsv4_interval *interval, dsv4_bound low);
void dsv4_interval_lower(dsv4_interval *interval, dsv4_bound high);

/* False, and the step stays, if the two steps' common multiple is too large. */
bool dsv4_interval_narrow(dsv4_interval *interval, const dsv4_interval *by);

bool dsv4_interval_holds(const dsv4_interval *interval, long double value);

/* In doubt, false. */
bool dsv4_interval_is_empty(const dsv4_interval *interval, bool of_integers);

/* Those of its numbers that stay within it when they are read as doubles. False if none can be
 * written. */
bool dsv4_interval_compile(const dsv4_interval *interval, bool of_integers, dsv4_numbers *out);

#endif
