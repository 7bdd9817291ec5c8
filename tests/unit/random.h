/* Seeded random test data. */
#ifndef DSV4_TESTS_RANDOM_H
#define DSV4_TESTS_RANDOM_H

#include <stddef.h>
#include <stdint.h>

static inline uint32_t random_word(uint64_t *state)
{
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(*state >> 32);
}

static inline size_t random_below(uint64_t *state, size_t limit)
{
    return random_word(state) * limit >> 32;
}

/* In [-1, 1). */
static inline float random_float(uint64_t *state)
{
    return (float)(random_word(state) >> 8) * 0x1p-23f - 1;
}

static inline void random_floats(uint64_t *state, float scale, float *out, size_t count)
{
    for (size_t i = 0; i < count; i++)
        out[i] = scale * random_float(state);
}

#endif
