/* Which tokens the slots for shared prefixes hold. It knows nothing of steps or pages. */
#ifndef DSV4_RANK_DECODE_PREFIXES_H
#define DSV4_RANK_DECODE_PREFIXES_H

#include "base/arena.h"
#include "rank/decode/capacity.h"

enum { DSV4_NO_PREFIX = DSV4_PREFIX_SLOTS };

typedef struct {
    struct {
        int32_t *tokens;
        size_t length; /* 0 if the slot is empty */
        uint64_t used; /* when, by `clock` */
    } at[DSV4_PREFIX_SLOTS];
    uint64_t clock;
} dsv4_prefixes;

/* Running out of memory shows in the arena. */
dsv4_prefixes dsv4_prefixes_plan(size_t longest, dsv4_arena *arena);

/* How many of their first `most` tokens two sequences have in common. */
size_t dsv4_common_length(const int32_t *a, const int32_t *b, size_t most);

typedef struct {
    size_t index;  /* or DSV4_NO_PREFIX */
    size_t length; /* from where a copy of it can go on */
} dsv4_prefix_match;

/* The prefix that spares the most of `tokens`. All that spare some count as just used. */
dsv4_prefix_match dsv4_prefixes_match(dsv4_prefixes *prefixes, const int32_t *tokens, size_t count);

/* Takes an empty place, or else that of the stalest prefix, and returns its index. */
size_t dsv4_prefixes_keep(dsv4_prefixes *prefixes, const int32_t *tokens, size_t count);

/* Forgets the stalest prefix but `spared`, and returns its index or DSV4_NO_PREFIX. */
size_t dsv4_prefixes_forget(dsv4_prefixes *prefixes, size_t spared);

#endif
