#include "rank/model/pages.h"

dsv4_pages dsv4_pages_plan(size_t pages, size_t slots, size_t per_slot, dsv4_arena *arena)
{
    dsv4_pages plan = {.per_slot = per_slot, .free_count = pages};
    plan.table = dsv4_arena_take(arena, slots, per_slot * sizeof *plan.table);
    plan.held = dsv4_arena_take(arena, slots, sizeof *plan.held);
    plan.users = dsv4_arena_take(arena, pages, sizeof *plan.users);
    plan.free = dsv4_arena_take(arena, pages, sizeof *plan.free);
    /* Low pages go out first, so the pool's untouched end costs no memory. */
    for (size_t i = 0; plan.free && i < pages; i++)
        plan.free[i] = (int32_t)(pages - 1 - i);
    return plan;
}

bool dsv4_pages_own(dsv4_pages *pages, size_t slot, size_t index, int32_t *copy_from)
{
    int32_t *page = &pages->table[slot * pages->per_slot + index];
    const bool held = index < pages->held[slot];
    *copy_from = -1;
    if (held && pages->users[*page] == 1)
        return true;
    if (pages->free_count == 0)
        return false;
    if (held) {
        *copy_from = *page;
        pages->users[*page]--;
    } else {
        pages->held[slot]++;
    }
    *page = pages->free[--pages->free_count];
    pages->users[*page] = 1;
    return true;
}

void dsv4_pages_trim(dsv4_pages *pages, size_t slot, size_t kept)
{
    while (pages->held[slot] > kept) {
        const int32_t page = pages->table[slot * pages->per_slot + --pages->held[slot]];
        if (--pages->users[page] == 0)
            pages->free[pages->free_count++] = page;
    }
}

void dsv4_pages_share(dsv4_pages *pages, size_t from, size_t to)
{
    dsv4_pages_trim(pages, to, 0);
    for (size_t i = 0; i < pages->held[from]; i++) {
        const int32_t page = pages->table[from * pages->per_slot + i];
        pages->table[to * pages->per_slot + i] = page;
        pages->users[page]++;
    }
    pages->held[to] = pages->held[from];
}
