/* Seeded random data, for checks and tests. Sampling does not use it. */
#ifndef DSV4_BASE_RANDOM_H
#define DSV4_BASE_RANDOM_H

#include <stddef.h>
#include <stdint.h>

static inline uint32_t dsv4_random_word(uint64_t *state)
{
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(*state >> 32);
}

static inline size_t dsv4_random_below(uint64_t *state, size_t limit)
{
    return dsv4_random_word(state) * limit >> 32;
}

/* In [-1, 1). */
static inline float dsv4_random_float(uint64_t *state)
{
    return (float)(dsv4_random_word(state) >> 8) * 0x1p-23f - 1;
}

static inline void dsv4_random_floats(uint64_t *state, float scale, float *out, size_t count)
{
    for (size_t i = 0; i < count; i++)
        out[i] = scale * dsv4_random_float(state);
}

#endif
