/* Drafts without weights: what followed the last time that the text ended as it does now. */
#ifndef DSV4_RANK_ENGINE_LOOKUP_H
#define DSV4_RANK_ENGINE_LOOKUP_H

#include <stdint.h>

#include "base/arena.h"

/* Places are the ends of triples, counted from 1 so that 0 means none. */
typedef struct {
    uint32_t *latest;   /* by the triple's hash */
    uint32_t *previous; /* by place: the one before with the same hash */
    size_t hash_mask, indexed;
} dsv4_lookup;

/* For a history of up to `capacity` tokens. If the arena has no room, it proposes nothing. */
dsv4_lookup dsv4_lookup_plan(size_t capacity, dsv4_arena *arena);

/* The history may only grow between calls. Returns how many drafts it has written. */
size_t dsv4_lookup_propose(dsv4_lookup *lookup, const int32_t *history, size_t length, size_t limit,
                           int32_t *drafts);

#endif
