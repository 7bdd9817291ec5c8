/* Bookkeeping for one pool of reference-counted pages, and each sequence's table of them.
 * It knows nothing of what the pages hold. */
#ifndef DSV4_RANK_MODEL_PAGES_H
#define DSV4_RANK_MODEL_PAGES_H

#include <stdint.h>

#include "base/arena.h"

typedef struct {
    size_t per_slot, free_count;
    int32_t *table;  /* [slots][per_slot] page numbers */
    size_t *held;    /* [slots]: how much of its table is in use */
    uint32_t *users; /* [pages] */
    int32_t *free;   /* [free_count] */
} dsv4_pages;

/* Running out of memory shows in the arena. */
dsv4_pages dsv4_pages_plan(size_t pages, size_t slots, size_t per_slot, dsv4_arena *arena);

/* Makes the slot the only user of its page `index`, which is at most one past those it holds.
 * *copy_from is the shared page that it replaces, or -1. False if the pool is empty. */
bool dsv4_pages_own(dsv4_pages *pages, size_t slot, size_t index, int32_t *copy_from);

/* Lets go of all but the slot's first `kept` pages. */
void dsv4_pages_trim(dsv4_pages *pages, size_t slot, size_t kept);

/* Gives slot `to` the pages of slot `from` in place of its own. */
void dsv4_pages_share(dsv4_pages *pages, size_t from, size_t to);

#endif
