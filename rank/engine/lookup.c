#include "rank/engine/lookup.h"

#include <string.h>

#include "base/util.h"

enum { TRIPLE = 3, LONGEST_MATCH = 32, MOST_MATCHES = 16, MOST_VISITS = 1024 };

dsv4_lookup dsv4_lookup_plan(size_t capacity, dsv4_arena *arena)
{
    size_t hashes = 1;
    while (hashes < 2 * capacity)
        hashes *= 2;
    uint32_t *latest = dsv4_arena_take(arena, hashes, sizeof *latest);
    return (dsv4_lookup){latest, dsv4_arena_take(arena, capacity + 1, sizeof(uint32_t)), hashes - 1,
                         TRIPLE - 1};
}

static uint32_t *latest_of(const dsv4_lookup *lookup, const int32_t *end)
{
    uint64_t hash = 0;
    for (const int32_t *token = end - TRIPLE; token < end; token++)
        hash = (hash + (uint32_t)*token + 1) * 0x9e3779b97f4a7c15;
    return &lookup->latest[hash >> 32 & lookup->hash_mask];
}

size_t dsv4_lookup_propose(dsv4_lookup *lookup, const int32_t *history, size_t length, size_t limit,
                           int32_t *drafts)
{
    if (length <= TRIPLE || !lookup->latest || !lookup->previous)
        return 0;
    while (lookup->indexed + 1 < length) {
        uint32_t *latest = latest_of(lookup, history + ++lookup->indexed);
        lookup->previous[lookup->indexed] = *latest;
        *latest = (uint32_t)lookup->indexed;
    }

    size_t best = 0, longest = TRIPLE - 1, place = *latest_of(lookup, history + length);
    for (size_t matches = 0, visits = 0;
         place > 0 && matches < MOST_MATCHES && visits < MOST_VISITS;
         place = lookup->previous[place], visits++) {
        size_t same = 0;
        while (same < dsv4_min(place, LONGEST_MATCH) &&
               history[place - 1 - same] == history[length - 1 - same])
            same++;
        matches += same >= TRIPLE;
        if (same > longest) {
            longest = same;
            best = place;
        }
    }
    const size_t count = best > 0 ? dsv4_min(limit, length - best) : 0;
    memcpy(drafts, history + best, count * sizeof *drafts);
    return count;
}
