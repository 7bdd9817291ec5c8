#include "rank/model/kv_cache/pages.h"

#include "base/util.h"

dsv4_pages dsv4_pages_plan(const dsv4_limits *limits, size_t page_positions, dsv4_arena *arena)
{
    const size_t per_slot = dsv4_ceil_div(limits->positions, page_positions);
    const size_t filled = dsv4_ceil_div(limits->total_positions, page_positions);
    /* Each further sequence can leave one more page partly filled. One that is alone reserves up to
     * two that it may not need: for a copy, and for drafts that were wrong. */
    const size_t count =
        limits->counts_whole_pages ? dsv4_max(filled, per_slot + 2) : filled + limits->slots - 1;
    dsv4_pages plan = {page_positions, per_slot, count, count};
    plan.table = dsv4_arena_take(arena, limits->slots, plan.per_slot * sizeof *plan.table);
    plan.held = dsv4_arena_take(arena, limits->slots, sizeof *plan.held);
    plan.users = dsv4_arena_take(arena, count, sizeof *plan.users);
    plan.free = dsv4_arena_take(arena, count, sizeof *plan.free);
    /* Low pages go out first, so the pool's untouched end costs no memory. */
    for (size_t i = 0; plan.free && i < count; i++)
        plan.free[i] = (int32_t)(count - 1 - i);
    return plan;
}

size_t dsv4_pages_spanned(const dsv4_pages *pages, size_t first, size_t end)
{
    return dsv4_ceil_div(end, pages->page_positions) - first / pages->page_positions;
}

size_t dsv4_pages_lacking(const dsv4_pages *pages, size_t slot, size_t first, size_t end)
{
    const int32_t *table = pages->table + slot * pages->per_slot;
    size_t lacking = 0;
    for (size_t i = first / pages->page_positions; i * pages->page_positions < end; i++)
        lacking += i >= pages->held[slot] || pages->users[table[i]] > 1;
    return lacking;
}

/* `index` is at most one past the pages that the slot holds. */
static bool own_page(dsv4_pages *pages, size_t slot, size_t index, int32_t *copy_from)
{
    int32_t *page = &pages->table[slot * pages->per_slot + index];
    const bool held = index < pages->held[slot];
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

static void trim(dsv4_pages *pages, size_t slot, size_t kept)
{
    while (pages->held[slot] > kept) {
        const int32_t page = pages->table[slot * pages->per_slot + --pages->held[slot]];
        if (--pages->users[page] == 0)
            pages->free[pages->free_count++] = page;
    }
}

bool dsv4_pages_own(dsv4_pages *pages, size_t slot, size_t first, size_t end, int32_t *copy_from)
{
    *copy_from = -1;
    trim(pages, slot, dsv4_ceil_div(first, pages->page_positions));
    for (size_t i = 0; i < dsv4_pages_spanned(pages, first, end); i++)
        if (!own_page(pages, slot, first / pages->page_positions + i, copy_from))
            return false;
    return true;
}

void dsv4_pages_share(dsv4_pages *pages, size_t from, size_t to)
{
    trim(pages, to, 0);
    for (size_t i = 0; i < pages->held[from]; i++) {
        const int32_t page = pages->table[from * pages->per_slot + i];
        pages->table[to * pages->per_slot + i] = page;
        pages->users[page]++;
    }
    pages->held[to] = pages->held[from];
}
