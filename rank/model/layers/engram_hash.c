#include "rank/model/layers/engram_hash.h"

#include <inttypes.h>
#include <string.h>

enum {
    SEED_PER_LAYER = 10007,
    MOST_PRIMES = 4096, /* keeps the search short; Flash has 48 */
    SIEVE_NUMBERS = 16384,
};

/* The primes in order, a stretch at a time. Each layer goes through those of all before it, which
 * by trial division could take a minute. */
typedef struct {
    uint64_t next, end; /* what is left of the stretch */
    bool composite[SIEVE_NUMBERS];
} sieve;

static void sift(sieve *s)
{
    const uint64_t first = s->next;
    s->end = first + SIEVE_NUMBERS;
    memset(s->composite, false, sizeof s->composite);
    for (uint64_t divisor = 2; divisor * divisor < s->end; divisor += 1 + divisor % 2)
        for (uint64_t n = dsv4_max(divisor * divisor, dsv4_round_up(first, divisor)); n < s->end;
             n += divisor)
            s->composite[n - first] = true;
}

static uint64_t next_prime(sieve *s)
{
    for (;; s->next++) {
        if (s->next >= s->end)
            sift(s);
        if (s->next >= 2 && !s->composite[s->next + SIEVE_NUMBERS - s->end])
            return s->next++;
    }
}

/* The layers take consecutive primes, one layer after another. */
static dsv4_status find_primes(const dsv4_config *config, size_t layer, dsv4_engram_hash *out,
                               dsv4_error *err)
{
    const size_t columns = dsv4_engram_columns(&config->engram);
    size_t taken = 0;
    for (size_t l = 0; l < layer; l++)
        taken += config->layers[l].engram_rows ? columns : 0;
    if (taken + columns > MOST_PRIMES)
        return DSV4_REFUSE(err, "the Engram layers have more than %d heads in all", MOST_PRIMES);

    sieve primes = {config->engram.least_prime};
    uint64_t rows = 0;
    for (size_t found = 0; found < taken + columns; found++) {
        const uint64_t prime = next_prime(&primes);
        if (found < taken)
            continue;
        out->primes[found - taken] = prime;
        out->offsets[found - taken] = rows;
        rows += prime;
    }
    if (rows != config->layers[layer].engram_rows)
        return DSV4_REFUSE(err,
                           "engram_num_embeddings gives layer %zu a table of %" PRIu64
                           " rows, but its %zu primes, which follow from engram_vocab_size, add "
                           "up to %" PRIu64,
                           layer, config->layers[layer].engram_rows, columns, rows);
    return DSV4_OK;
}

/* The multipliers are what numpy.random.default_rng(seed).integers() draws. From here to
 * draw_below is that generator: SeedSequence, PCG64, and Lemire's bounded draw. */
typedef unsigned __int128 uint128;

typedef struct {
    uint128 kv, increment;
} pcg64;

static uint32_t scramble(uint32_t value, uint32_t *key, uint32_t key_factor)
{
    value ^= *key;
    *key *= key_factor;
    value *= *key;
    return value ^ value >> 16;
}

static void expand_seed(uint32_t seed, uint64_t words[4])
{
    const uint32_t into_pool = 0x931e8875, out_of_pool = 0x58f38ded;
    uint32_t pool[4], key = 0x43b0d7e5;
    for (size_t i = 0; i < 4; i++)
        pool[i] = scramble(i == 0 ? seed : 0, &key, into_pool);
    for (size_t from = 0; from < 4; from++)
        for (size_t to = 0; to < 4; to++) {
            if (to == from)
                continue;
            const uint32_t mixed =
                0xca01f9ddu * pool[to] - 0x4973f715u * scramble(pool[from], &key, into_pool);
            pool[to] = mixed ^ mixed >> 16;
        }
    key = 0x8b51f9dd;
    for (size_t i = 0; i < 4; i++) {
        words[i] = scramble(pool[2 * i % 4], &key, out_of_pool);
        words[i] |= (uint64_t)scramble(pool[(2 * i + 1) % 4], &key, out_of_pool) << 32;
    }
}

static uint64_t draw(pcg64 *generator)
{
    const uint128 factor = (uint128)0x2360ed051fc65da4 << 64 | 0x4385df649fccf645;
    const uint128 kv = generator->kv = generator->kv * factor + generator->increment;
    const uint64_t halves = (uint64_t)(kv >> 64) ^ (uint64_t)kv;
    const unsigned turn = (unsigned)(kv >> 122);
    return halves >> turn | halves << (-turn & 63);
}

static pcg64 seeded(uint32_t seed)
{
    uint64_t words[4];
    expand_seed(seed, words);
    const uint128 increment = ((uint128)words[2] << 64 | words[3]) * 2 + 1;
    pcg64 generator = {increment + ((uint128)words[0] << 64 | words[1]), increment};
    draw(&generator);
    return generator;
}

static uint64_t draw_below(pcg64 *generator, uint64_t bound)
{
    for (;;) {
        const uint128 product = (uint128)draw(generator) * bound;
        if ((uint64_t)product >= -bound % bound)
            return (uint64_t)(product >> 64);
    }
}

dsv4_status dsv4_engram_hash_derive(const dsv4_config *config, size_t layer, dsv4_engram_hash *out,
                                    dsv4_error *err)
{
    pcg64 generator = seeded((uint32_t)(SEED_PER_LAYER * layer));
    const uint64_t bound = INT64_MAX / config->engram.classes / 2;
    for (size_t back = 0; back < config->engram.ngram; back++)
        out->multipliers[back] = 2 * draw_below(&generator, bound) + 1;
    return find_primes(config, layer, out, err);
}

void dsv4_engram_hash_rows(const dsv4_engram_config *engram, const dsv4_engram_hash *hash,
                           const int32_t *classes, uint64_t *rows)
{
    uint64_t mixed = (uint64_t)classes[0] * hash->multipliers[0];
    for (size_t back = 1, column = 0; back < engram->ngram; back++) {
        mixed ^= (uint64_t)classes[back] * hash->multipliers[back];
        for (size_t head = 0; head < engram->heads; head++, column++)
            rows[column] = hash->offsets[column] + mixed % hash->primes[column];
    }
}
