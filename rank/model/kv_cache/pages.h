/* Bookkeeping for one pool of reference-counted pages, and each sequence's table of them.
 * It knows nothing of what the pages hold. */
#ifndef DSV4_RANK_MODEL_KV_CACHE_PAGES_H
#define DSV4_RANK_MODEL_KV_CACHE_PAGES_H

#include "base/arena.h"
#include "rank/model/step.h"

typedef struct {
    size_t page_positions, per_slot, count, free_count;
    int32_t *table;  /* [slots][per_slot] page numbers */
    size_t *held;    /* [slots]: how much of its table is in use */
    uint32_t *users; /* [count] */
    int32_t *free;   /* [free_count] */
} dsv4_pages;

/* Running out of memory shows in the arena. */
dsv4_pages dsv4_pages_plan(const dsv4_limits *limits, size_t page_positions, dsv4_arena *arena);

/* How many pages the positions from `first` up to `end` lie on. */
size_t dsv4_pages_spanned(const dsv4_pages *pages, size_t first, size_t end);

/* How many of those the slot does not have to itself. */
size_t dsv4_pages_lacking(const dsv4_pages *pages, size_t slot, size_t first, size_t end);

/* Makes the slot the only user of those pages, and lets go of its later ones. It must hold the
 * positions before `first`. *copy_from is the shared page that the first replaces, or -1. False if
 * the pool runs out. */
bool dsv4_pages_own(dsv4_pages *pages, size_t slot, size_t first, size_t end, int32_t *copy_from);

/* Gives slot `to` the pages of slot `from` in place of its own. */
void dsv4_pages_share(dsv4_pages *pages, size_t from, size_t to);

#endif
