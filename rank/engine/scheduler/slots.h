/* Rank 0's account of the slots and pages, as every stage will have them after the planned steps,
 * and the segments of the step that is being planned. A slot is free, or it is a sequence's or a
 * prefix's. */
#ifndef DSV4_RANK_ENGINE_SCHEDULER_SLOTS_H
#define DSV4_RANK_ENGINE_SCHEDULER_SLOTS_H

#include "rank/engine/scheduler/prefix_cache.h"
#include "rank/model/kv_cache/pages.h"

typedef struct {
    size_t count, tail;
    bool *taken;
    size_t *least; /* by slot: as in dsv4_prefix */
    dsv4_pages pages;
    dsv4_prefix_cache prefixes;
    dsv4_segment *segments;
    size_t segment_count;
} dsv4_slots;

/* Running out of memory shows in the arena. */
dsv4_slots dsv4_slots_plan(const dsv4_limits *limits, size_t page_positions, size_t tail,
                           dsv4_arena *arena);

/* ---- between steps too. What is released keeps its pages until the next step. ---- */

void dsv4_slots_release(dsv4_slots *slots, size_t slot);
void dsv4_slots_release_prefix(dsv4_slots *slots, dsv4_prefix *prefix);

/* A sequence's slot becomes that of `wanted`, or is released if nothing would be gained. */
void dsv4_slots_cache(dsv4_slots *slots, size_t slot, dsv4_prefix wanted);

/* ---- while a step is planned ---- */

void dsv4_slots_begin_step(dsv4_slots *slots);

/* There is one for each sequence that may run. */
size_t dsv4_slots_take(dsv4_slots *slots);

/* The caller has made sure of the pages. */
void dsv4_slots_add(dsv4_slots *slots, dsv4_segment segment);
void dsv4_slots_clear(dsv4_slots *slots, size_t slot);

/* Evicts prefixes but `kept`, which may be NULL, until so many pages are free. If
 * forgetting all would not do, it forgets none. */
bool dsv4_slots_free_pages(dsv4_slots *slots, size_t pages, const dsv4_prefix *kept);

/* Keeps a copy of the slot as `wanted`, if there is room and something to gain. The slot has had no
 * tokens in this step. */
void dsv4_slots_keep_copy(dsv4_slots *slots, size_t slot, dsv4_prefix wanted);

/* Clears a slot, and accounts for `wanted` as if it were put there right after the step. NULL if
 * the pages cannot be had. */
dsv4_prefix *dsv4_slots_reserve(dsv4_slots *slots, dsv4_prefix wanted);

#endif
