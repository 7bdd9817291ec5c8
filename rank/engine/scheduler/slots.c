#include "rank/engine/scheduler/slots.h"

#include "base/util.h"

dsv4_slots dsv4_slots_plan(const dsv4_limits *limits, size_t page_positions, size_t tail,
                           dsv4_arena *arena)
{
    dsv4_slots plan = {limits->slots, tail};
    plan.taken = dsv4_arena_take(arena, limits->slots, sizeof *plan.taken);
    plan.least = dsv4_arena_take(arena, limits->slots, sizeof *plan.least);
    plan.pages = dsv4_pages_plan(limits, page_positions, arena);
    plan.prefixes = dsv4_prefix_cache_plan(limits->prefixes, limits->positions, arena);
    plan.segments = dsv4_arena_take(arena, dsv4_most_segments(limits), sizeof *plan.segments);
    return plan;
}

void dsv4_slots_release(dsv4_slots *slots, size_t slot)
{
    slots->taken[slot] = false;
}

void dsv4_slots_release_prefix(dsv4_slots *slots, dsv4_prefix *prefix)
{
    dsv4_slots_release(slots, prefix->slot);
    dsv4_prefix_cache_remove(&slots->prefixes, prefix);
}

static void forget(dsv4_slots *slots, dsv4_prefix *prefix)
{
    dsv4_slots_clear(slots, prefix->slot);
    dsv4_slots_release_prefix(slots, prefix);
}

static dsv4_prefix *find_place(dsv4_slots *slots, void (*evict)(dsv4_slots *, dsv4_prefix *))
{
    dsv4_prefix *place = dsv4_prefix_cache_empty_place(&slots->prefixes);
    if (!place) {
        place = dsv4_prefix_cache_victim(&slots->prefixes, NULL);
        evict(slots, place);
    }
    return place;
}

/* Gives `wanted` the slot's reach. */
static bool is_worth_keeping(dsv4_slots *slots, size_t slot, dsv4_prefix *wanted)
{
    wanted->least = slots->least[slot];
    return wanted->length > 0 && wanted->least <= wanted->length &&
           !dsv4_prefix_cache_cover(&slots->prefixes, wanted);
}

void dsv4_slots_cache(dsv4_slots *slots, size_t slot, dsv4_prefix wanted)
{
    wanted.slot = slot;
    if (is_worth_keeping(slots, slot, &wanted))
        dsv4_prefix_cache_keep(&slots->prefixes, find_place(slots, dsv4_slots_release_prefix),
                               &wanted);
    else
        dsv4_slots_release(slots, slot);
}

void dsv4_slots_begin_step(dsv4_slots *slots)
{
    slots->segment_count = 0;
    for (size_t slot = 0; slot < slots->count; slot++)
        if (!slots->taken[slot] && slots->pages.held[slot] > 0)
            dsv4_slots_clear(slots, slot);
}

size_t dsv4_slots_take(dsv4_slots *slots)
{
    size_t slot = 0;
    while (slots->taken[slot])
        slot++;
    slots->taken[slot] = true;
    return slot;
}

void dsv4_slots_add(dsv4_slots *slots, dsv4_segment segment)
{
    const size_t end = (size_t)segment.position + segment.count;
    size_t *least = &slots->least[segment.slot];
    if (segment.forks) {
        dsv4_pages_share(&slots->pages, segment.parent, segment.slot);
        *least = slots->least[segment.parent];
    }
    *least =
        dsv4_max(segment.position > 0 ? *least : 0,
                 segment.shallow ? end + slots->tail - 1 : end - dsv4_min(end, DSV4_MAX_REWIND));
    int32_t copied;
    dsv4_pages_own(&slots->pages, segment.slot, segment.position, end, &copied);
    slots->segments[slots->segment_count++] = segment;
}

void dsv4_slots_clear(dsv4_slots *slots, size_t slot)
{
    dsv4_slots_add(slots, (dsv4_segment){(uint32_t)slot});
}

/* Adds `change` to the users of all but the kept prefix's pages, and counts the unused. */
static size_t count_users(dsv4_slots *slots, const dsv4_prefix *kept, int change)
{
    const dsv4_pages *pages = &slots->pages;
    size_t unused = 0;
    for (size_t p = 0; p < slots->prefixes.count; p++) {
        const dsv4_prefix *each = &slots->prefixes.at[p];
        for (size_t i = 0; each != kept && each->length > 0 && i < pages->held[each->slot]; i++)
            unused += (pages->users[pages->table[each->slot * pages->per_slot + i]] +=
                       (uint32_t)change) == 0;
    }
    return unused;
}

bool dsv4_slots_free_pages(dsv4_slots *slots, size_t pages, const dsv4_prefix *kept)
{
    if (slots->pages.free_count >= pages)
        return true;
    const size_t gain = count_users(slots, kept, -1);
    count_users(slots, kept, 1);
    if (slots->pages.free_count + gain < pages)
        return false;
    while (slots->pages.free_count < pages)
        forget(slots, dsv4_prefix_cache_victim(&slots->prefixes, kept));
    return true;
}

void dsv4_slots_keep_copy(dsv4_slots *slots, size_t slot, dsv4_prefix wanted)
{
    const size_t last_page = dsv4_pages_spanned(&slots->pages, wanted.length, wanted.length);
    if (!is_worth_keeping(slots, slot, &wanted) || !dsv4_slots_free_pages(slots, last_page, NULL))
        return;
    dsv4_prefix *place = find_place(slots, forget);
    wanted.slot = dsv4_slots_take(slots);
    dsv4_prefix_cache_keep(&slots->prefixes, place, &wanted);
    dsv4_slots_add(slots, (dsv4_segment){(uint32_t)wanted.slot, (uint32_t)wanted.length,
                                         .forks = true, .parent = (uint32_t)slot});
}

dsv4_prefix *dsv4_slots_reserve(dsv4_slots *slots, dsv4_prefix wanted)
{
    dsv4_prefix *place = find_place(slots, forget);
    wanted.slot = dsv4_slots_take(slots);
    dsv4_slots_clear(slots, wanted.slot);
    if (!dsv4_slots_free_pages(slots, dsv4_pages_spanned(&slots->pages, 0, wanted.length), NULL)) {
        dsv4_slots_release(slots, wanted.slot);
        return NULL;
    }
    int32_t copied;
    dsv4_pages_own(&slots->pages, wanted.slot, 0, wanted.length, &copied);
    slots->least[wanted.slot] = wanted.least;
    dsv4_prefix_cache_keep(&slots->prefixes, place, &wanted);
    return place;
}
