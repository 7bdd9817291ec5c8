#include "rank/sample/seed.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>

#include "base/maths.h"
#include "base/sha256.h"
#include "base/util.h"

enum { SLICE_TOKENS = 4096, MOST_BYTES_PER_TOKEN = sizeof ",-2147483648" - 1 };
static const uint64_t SEED_MASK = INT64_MAX;

dsv4_status dsv4_seed_of_prompt(const int32_t *tokens, size_t count, int64_t salt, uint64_t *seed,
                                dsv4_error *err)
{
    char text[SLICE_TOKENS * MOST_BYTES_PER_TOKEN + 1];
    dsv4_sha256 hash = dsv4_sha256_start();
    for (size_t first = 0; first < count; first += SLICE_TOKENS) {
        size_t used = 0;
        for (size_t i = first; i < dsv4_min(first + SLICE_TOKENS, count); i++)
            used += (size_t)snprintf(text + used, sizeof text - used, "%s%" PRId32, i ? "," : "",
                                     tokens[i]);
        dsv4_sha256_add(&hash, text, used);
    }
    dsv4_sha256_add(&hash, text, (size_t)snprintf(text, sizeof text, "|%" PRId64, salt));

    dsv4_digest digest;
    DSV4_TRY(dsv4_sha256_finish(&hash, &digest, err));
    memcpy(seed, digest.bytes, sizeof *seed);
    *seed &= SEED_MASK;
    return DSV4_OK;
}

dsv4_status dsv4_random_seed(uint64_t *seed, dsv4_error *err)
{
    if (getentropy(seed, sizeof *seed) != 0)
        return DSV4_FAIL(err, "cannot get a random seed: %s", strerror(errno));
    *seed &= SEED_MASK;
    return DSV4_OK;
}

double dsv4_key_gumbel(uint64_t key)
{
    return -dsv4_ln(-dsv4_ln(dsv4_key_uniform(key)));
}
