/* Where a request's randomness comes from. There is no generator state: a draw is a function of
 * the seed, the position and the token, so it cannot depend on what was drawn before, or where. */
#ifndef DSV4_RANK_SAMPLE_SEED_H
#define DSV4_RANK_SAMPLE_SEED_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

/* 63 bits of the SHA-256 of "id,id,...,id|salt". Its memory does not grow with the prompt. */
dsv4_status dsv4_seed_of_prompt(const int32_t *tokens, size_t count, int64_t salt, uint64_t *seed,
                                dsv4_error *err);

/* 63 bits from the operating system. */
dsv4_status dsv4_random_seed(uint64_t *seed, dsv4_error *err);

/* SplitMix64's finaliser. */
static inline uint64_t dsv4_mix64(uint64_t x)
{
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9u;
    x = (x ^ x >> 27) * 0x94D049BB133111EBu;
    return x ^ x >> 31;
}

/* `position` is the one that the drawn token will occupy. */
static inline uint64_t dsv4_position_key(uint64_t seed, uint64_t position)
{
    return dsv4_mix64(dsv4_mix64(seed + 0x9E3779B97F4A7C15u) ^ position * 0xD1B54A32D192ED03u);
}

/* Of a request that gave `seed`. Choices of nearby seeds have nothing in common. */
static inline uint64_t dsv4_seed_of_choice(uint64_t seed, uint64_t index)
{
    return index == 0 ? seed : dsv4_position_key(seed, index) & INT64_MAX;
}

/* For a choice of a request whose prompt has had `earlier` samples in this job. Later requests get
 * a hash, so that they meet no other job's salts. */
static inline int64_t dsv4_salt_of_choice(int64_t salt, uint64_t earlier, uint64_t index)
{
    const uint64_t first = earlier ? dsv4_position_key((uint64_t)salt, earlier) : (uint64_t)salt;
    return (int64_t)(first + index);
}

static inline uint64_t dsv4_token_key(uint64_t position_key, uint64_t token)
{
    return dsv4_mix64(position_key ^ token);
}

/* In (0, 1]; it rounds to 1 for one key in 2^53. */
static inline double dsv4_key_uniform(uint64_t key)
{
    return (double)(key >> 11) * 0x1p-53 + 0x1p-54;
}

double dsv4_key_gumbel(uint64_t key);

#endif
