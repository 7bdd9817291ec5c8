#include "rank/sample/constrain/match/cursor.h"

#include <stdlib.h>
#include <string.h>

#include "base/util.h"

enum { FIRST_PLACE = 8, LISTS_IN_A_STEP = 8, OTHER_BYTES = 256 };

dsv4_cursor_store dsv4_cursor_store_start(const dsv4_grammar *grammar)
{
    const size_t branches = dsv4_min(grammar->alternatives, DSV4_MAX_BRANCHES) + 1;
    const size_t each =
        LISTS_IN_A_STEP * sizeof(dsv4_branch) + dsv4_taken_bytes(grammar->most_properties);
    return (dsv4_cursor_store){grammar, .used = FIRST_PLACE,
                               .step_bytes = branches * each + OTHER_BYTES};
}

bool dsv4_cursor_store_grow(dsv4_cursor_store *store, size_t extra)
{
    const size_t capacity = 2 * (store->used + extra);
    char *bytes = store->failed || capacity > UINT32_MAX ? NULL : realloc(store->bytes, capacity);
    store->failed = !bytes;
    store->bytes = bytes ? bytes : store->bytes;
    store->capacity = bytes ? capacity : 0;
    return bytes;
}

/* ---- a copying collector ---- */

static uint32_t copy(dsv4_cursor_store *to, const void *bytes, size_t size)
{
    if (to->used + size + 8 > to->capacity && !dsv4_cursor_store_grow(to, size + 8))
        return 0;
    const uint32_t at = dsv4_store_bytes(to, size);
    memcpy(dsv4_stored_at(to, at), bytes, size);
    return at;
}

static void copy_branches(const dsv4_cursor_store *from, dsv4_cursor_store *to,
                          dsv4_branches *branches)
{
    const dsv4_branch *old = dsv4_branches_in(from, *branches);
    branches->at = copy(to, old, branches->count * sizeof *old);
    for (size_t i = 0; i < branches->count; i++) {
        if (!old[i].taken)
            continue;
        const uint32_t taken =
            copy(to, dsv4_stored_at(from, old[i].taken),
                 dsv4_taken_bytes(dsv4_alternative_of(from, &old[i])->words.count));
        if (!to->failed)
            dsv4_branches_in(to, *branches)[i].taken = taken;
    }
}

static void copy_level(const dsv4_cursor_store *from, dsv4_cursor_store *to, dsv4_level *level)
{
    copy_branches(from, to, &level->branches);
    uint32_t copied = 0;
    for (uint32_t at = level->keys; at;) {
        const dsv4_seen_key *key = dsv4_stored_at(from, at);
        copied = copy(to, &(dsv4_seen_key){key->hash, copied}, sizeof *key);
        at = key->earlier;
    }
    level->keys = copied;
}

void dsv4_cursor_store_collect(dsv4_cursor_store *store, dsv4_cursor *cursor)
{
    dsv4_cursor_store to = dsv4_cursor_store_start(store->grammar);
    dsv4_cursor moved = *cursor;
    if (moved.place == DSV4_AT_TEXT || moved.place == DSV4_AT_SCALAR)
        copy_branches(store, &to, &moved.branches);
    if (moved.place == DSV4_AT_TEXT && moved.text.closing > 0)
        copy_branches(store, &to, &moved.text.ended);
    copy_level(store, &to, &moved.level);
    for (uint32_t old = moved.level.below, above = 0; old;) {
        dsv4_level level = *(const dsv4_level *)dsv4_stored_at(store, old);
        old = level.below;
        copy_level(store, &to, &level);
        const uint32_t at = copy(&to, &level, sizeof level);
        if (to.failed)
            break;
        (above ? (dsv4_level *)dsv4_stored_at(&to, above) : &moved.level)->below = at;
        above = at;
    }
    /* Without memory for a copy, the old one serves on. */
    free(to.failed ? to.bytes : store->bytes);
    if (!to.failed) {
        *store = to;
        *cursor = moved;
    }
}
