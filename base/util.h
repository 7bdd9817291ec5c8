/* Small arithmetic that every folder needs. */
#ifndef DSV4_BASE_UTIL_H
#define DSV4_BASE_UTIL_H

#include <stddef.h>

/* For inline functions that GPU kernels call too. */
#ifdef __CUDACC__
#define DSV4_INLINE static inline __host__ __device__
#else
#define DSV4_INLINE static inline
#endif

#define DSV4_COUNT(array) (sizeof(array) / sizeof((array)[0]))

DSV4_INLINE size_t dsv4_min(size_t a, size_t b)
{
    return a < b ? a : b;
}

DSV4_INLINE size_t dsv4_max(size_t a, size_t b)
{
    return a > b ? a : b;
}

DSV4_INLINE size_t dsv4_ceil_div(size_t n, size_t unit)
{
    return (n + unit - 1) / unit;
}

DSV4_INLINE size_t dsv4_round_up(size_t n, size_t unit)
{
    return dsv4_ceil_div(n, unit) * unit;
}

static inline size_t dsv4_gcd(size_t a, size_t b)
{
    return b == 0 ? a : dsv4_gcd(b, a % b);
}

#endif
