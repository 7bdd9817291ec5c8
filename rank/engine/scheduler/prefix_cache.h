/* The runs of tokens whose KV cache is kept for later sequences. It knows no steps or pages. */
#ifndef DSV4_RANK_ENGINE_SCHEDULER_PREFIX_CACHE_H
#define DSV4_RANK_ENGINE_SCHEDULER_PREFIX_CACHE_H

#include <stdint.h>

#include "base/arena.h"
#include "rank/engine/scheduler/ratings.h"

/* Either a start that prompts share or may come to, or a place in one *turn*: a prompt and its
 * reply. */
typedef struct dsv4_prefix {
    int32_t *tokens; /* the arena's in a dsv4_prefix_cache; anywhere else borrowed */
    size_t length;   /* 0 if the place is empty */
    size_t least;    /* a copy can go on from here up to `length`; the sliding windows have lost the
                        rest */
    size_t stem;     /* of a turn: how many of the tokens are its prompt. Otherwise 0 */
    size_t slot;
    uint64_t used;         /* when, by the clock; 0 once a later turn has outdated it */
    bool saved;            /* nothing more is to be gained by writing it to a file */
    uint64_t scope;        /* only sequences of the same scope can tell that it is there */
    bool is_spare;         /* only an edit of its conversation would need it; not worth a file */
    bool is_pinned;        /* sequences that have yet to come will start from it */
    dsv4_ratings *ratings; /* or NULL. The cache retains them */
    size_t rated;          /* how many of those it can give */

    /* The rest is the cache's. */
    struct dsv4_prefix *parent; /* the best to start from without this one; or NULL */
    size_t inherited;           /* how many tokens that would spare */
    uint64_t touched;           /* the cache's `touches` when it was kept or started from */
    uint64_t credit;            /* the cache's `floor` when it was last of use */
} dsv4_prefix;

/* Borrowed tokens to look for. */
typedef struct {
    const int32_t *tokens;
    size_t count;
    uint64_t scope;
    /* A hit may go on beyond `count`, up to here, as far as it has ratings of so many columns. The
     * token at this place is there to be compared. */
    size_t rated_count, columns;
} dsv4_prefix_query;

typedef struct {
    dsv4_prefix *at;
    size_t count;
    uint64_t clock, touches;
    bool weighs;    /* what a prefix spares; or else it evicts by age alone */
    uint64_t floor; /* the worth of the last that was evicted */
} dsv4_prefix_cache;

/* Running out of memory shows in the arena. */
dsv4_prefix_cache dsv4_prefix_cache_plan(size_t count, size_t longest, dsv4_arena *arena);

void dsv4_prefix_cache_free(dsv4_prefix_cache *prefixes); /* a zeroed one is allowed */

/* How many of their first `most` tokens two sequences have in common. */
size_t dsv4_common_length(const int32_t *a, const int32_t *b, size_t most);

/* How many of the tokens need not be computed, given a copy of the prefix. */
size_t dsv4_prefix_hit(const dsv4_prefix *prefix, dsv4_prefix_query query);

typedef struct {
    dsv4_prefix *prefix; /* or NULL */
    size_t length;       /* of the hit */
    size_t branch;       /* the furthest place where the tokens leave a prompt that is of no use */
} dsv4_prefix_match;

/* The longest hit. It and all other hits count as just used. */
dsv4_prefix_match dsv4_prefix_cache_match(dsv4_prefix_cache *prefixes, dsv4_prefix_query query);

/* Whether the prefix can do all that `wanted` could. */
bool dsv4_prefix_covers(const dsv4_prefix *prefix, const dsv4_prefix *wanted);

/* Whether any does. If so, it counts as just used. */
bool dsv4_prefix_cache_cover(dsv4_prefix_cache *prefixes, const dsv4_prefix *wanted);

/* For the prefix that has just these tokens. */
void dsv4_prefix_cache_unpin(dsv4_prefix_cache *prefixes, dsv4_prefix_query query);

/* Both may give NULL. */
dsv4_prefix *dsv4_prefix_cache_empty_place(dsv4_prefix_cache *prefixes);
dsv4_prefix *dsv4_prefix_cache_victim(dsv4_prefix_cache *prefixes, const dsv4_prefix *kept);

void dsv4_prefix_cache_remove(dsv4_prefix_cache *prefixes, dsv4_prefix *prefix);

/* Whether they are turns of one conversation. */
bool dsv4_prefix_leads_to(const dsv4_prefix *earlier, const dsv4_prefix *later);

/* Copies `wanted` into an empty place, and outdates the earlier turns that it does not go through.
 */
void dsv4_prefix_cache_keep(dsv4_prefix_cache *prefixes, dsv4_prefix *place,
                            const dsv4_prefix *wanted);

#endif
