/* Elementary functions that give the same bits on every machine, which libm's do not promise.
 * They use only IEEE 754 basic operations, and are within a few units in the last place. */
#ifndef DSV4_BASE_MATHS_H
#define DSV4_BASE_MATHS_H

#include <stdint.h>
#include <string.h>

#include "base/util.h"

double dsv4_exp(double x);
double dsv4_ln(double x);

/* In place, with the bits of dsv4_exp, for arguments from DSV4_EXP_FLOOR, which gives 0, up to 0.
 */
enum { DSV4_EXP_BLOCK = 32, DSV4_EXP_FLOOR = -750 };
void dsv4_exp_block(double x[DSV4_EXP_BLOCK]);

/* For |angle| up to 2^31, which covers every position. */
void dsv4_sincos(double angle, double *sine, double *cosine);

DSV4_INLINE uint32_t dsv4_float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

DSV4_INLINE float dsv4_bits_float(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

#endif
