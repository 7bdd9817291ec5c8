#include "rank/sample/constrain/match/levels.h"

#include <stdlib.h>
#include <string.h>

static int by_expected(const void *left, const void *right)
{
    const dsv4_branch *a = left, *b = right;
    const uint64_t x = (uint64_t)a->expected << 32 | a->alternative;
    const uint64_t y = (uint64_t)b->expected << 32 | b->alternative;
    return (x > y) - (x < y);
}

/* For a list that has just been made. */
static bool set_branches(dsv4_cursor_store *store, dsv4_level *level, dsv4_branches branches)
{
    if (branches.count > 1)
        qsort(dsv4_branches_in(store, branches), branches.count, sizeof(dsv4_branch), by_expected);
    level->branches = branches;
    return branches.count > 0;
}

dsv4_level dsv4_top_level(dsv4_cursor_store *store, dsv4_offset node)
{
    dsv4_level level = {.branches = dsv4_new_branches(store, 1), .kind = DSV4_TOP};
    dsv4_add_branch(store, &level.branches, (dsv4_branch){.expected = node});
    return level;
}

/* ---- values ---- */

dsv4_branches dsv4_begin_value(dsv4_cursor_store *store, const dsv4_level *level, unsigned kinds)
{
    dsv4_branches out = dsv4_new_branches(store, 0); /* it grows at the store's end */
    dsv4_offset last = 0;
    size_t automata = 0;
    DSV4_FOR_BRANCHES (outer, store, level->branches) {
        if (outer->expected == last)
            continue;
        const dsv4_node *node = dsv4_grammar_at(store->grammar, last = outer->expected);
        for (size_t i = 0; i < node->count && out.count < DSV4_MAX_BRANCHES; i++) {
            const dsv4_alternative *a = &node->alternatives[i];
            const size_t most =
                a->kind == DSV4_STRINGS ? DSV4_MAX_STRING_AUTOMATA : DSV4_MAX_KEY_AUTOMATA;
            if ((a->kind & kinds) && (!a->dfa || automata++ < most))
                dsv4_add_branch(
                    store, &out,
                    (dsv4_branch){(dsv4_offset)((const char *)a - (const char *)store->grammar),
                                  .state = a->kind == DSV4_STRINGS, .end = a->words.count,
                                  .missing = a->required});
        }
    }
    dsv4_new_branches(store, out.count);
    return out;
}

static int by_alternative(const void *left, const void *right)
{
    const dsv4_branch *a = left, *b = right;
    return (a->alternative > b->alternative) - (a->alternative < b->alternative);
}

void dsv4_end_value(dsv4_cursor_store *store, dsv4_level *level, dsv4_branches ended)
{
    const dsv4_branch *outers = dsv4_branches_in(store, level->branches);
    if (outers->expected == outers[level->branches.count - 1].expected)
        return;
    /* Alternatives lie within their nodes, so this orders those too. */
    dsv4_branch *inner = dsv4_branches_in(store, ended), *last = inner + ended.count - 1;
    qsort(inner, ended.count, sizeof *inner, by_alternative);
    dsv4_branches kept = dsv4_new_branches(store, level->branches.count);
    DSV4_FOR_BRANCHES (outer, store, level->branches) {
        while (inner < last && dsv4_alternative_of(store, inner)->node < outer->expected)
            inner++;
        if (dsv4_alternative_of(store, inner)->node == outer->expected)
            dsv4_add_branch(store, &kept, *outer);
    }
    level->branches = kept;
}

bool dsv4_open_level(dsv4_cursor_store *store, dsv4_level *level, dsv4_level_kind kind)
{
    const dsv4_branches branches =
        dsv4_begin_value(store, level, kind == DSV4_ARRAY ? DSV4_ARRAYS : DSV4_OBJECTS);
    const uint32_t below = dsv4_store_bytes(store, sizeof *level);
    *(dsv4_level *)dsv4_stored_at(store, below) = *level;
    *level = (dsv4_level){below, branches, .depth = level->depth, .kind = kind & 3};
    level->depth++;
    return branches.count > 0;
}

bool dsv4_close_level(dsv4_cursor_store *store, dsv4_level *level)
{
    dsv4_branches ended = dsv4_new_branches(store, level->branches.count);
    DSV4_FOR_BRANCHES (branch, store, level->branches)
        if (branch->missing == 0 &&
            level->members >= dsv4_alternative_of(store, branch)->size.least)
            dsv4_add_branch(store, &ended, *branch);
    if (ended.count == 0)
        return false;
    *level = *(const dsv4_level *)dsv4_stored_at(store, level->below);
    dsv4_end_value(store, level, ended);
    return true;
}

bool dsv4_await_item(dsv4_cursor_store *store, dsv4_level *level)
{
    const uint32_t index = level->members++;
    dsv4_branches kept = dsv4_new_branches(store, level->branches.count);
    DSV4_FOR_BRANCHES (branch, store, level->branches) {
        const dsv4_alternative *a = dsv4_alternative_of(store, branch);
        const dsv4_offset *first_items = dsv4_grammar_at(store->grammar, a->words.at);
        if (index < a->size.most)
            dsv4_add_branch(store, &kept,
                            (dsv4_branch){branch->alternative,
                                          index < a->words.count ? first_items[index] : a->rest});
    }
    return set_branches(store, level, kept);
}

/* ---- keys ---- */

bool dsv4_may_name(const dsv4_cursor_store *store, const dsv4_level *level,
                   const dsv4_branch *branch, size_t first, size_t end)
{
    const dsv4_alternative *a = dsv4_alternative_of(store, branch);
    const dsv4_word *words = dsv4_grammar_at(store->grammar, a->words.at);
    const uint64_t *taken = dsv4_stored_at(store, branch->taken);
    const bool has_room = (size_t)level->members + branch->missing < a->size.most;
    for (size_t i = first; i < end; i++)
        if (words[i].node && !(branch->taken && taken[i / 64] >> i % 64 & 1) &&
            (words[i].rank == DSV4_UNLIMITED ? has_room
                                             : words[i].rank <= a->required - branch->missing))
            return true;
    return false;
}

dsv4_branches dsv4_begin_key(dsv4_cursor_store *store, const dsv4_level *level)
{
    dsv4_branches out = dsv4_new_branches(store, level->branches.count);
    DSV4_FOR_BRANCHES (outer, store, level->branches) {
        const dsv4_alternative *a = dsv4_alternative_of(store, outer);
        dsv4_branch branch = *outer;
        branch.state = (a->rest || a->dfa) && branch.missing == 0 && level->members < a->size.most;
        branch.first = 0;
        branch.end = a->words.count;
        if (branch.state || dsv4_may_name(store, level, &branch, 0, branch.end))
            dsv4_add_branch(store, &out, branch);
    }
    return out;
}

static void take_property(dsv4_cursor_store *store, dsv4_branch *branch, const dsv4_word *word)
{
    const size_t bytes = dsv4_taken_bytes(dsv4_alternative_of(store, branch)->words.count);
    const uint32_t at = dsv4_store_bytes(store, bytes);
    uint64_t *taken = dsv4_stored_at(store, at);
    if (branch->taken)
        memcpy(taken, dsv4_stored_at(store, branch->taken), bytes);
    else
        memset(taken, 0, bytes);
    taken[branch->first / 64] |= (uint64_t)1 << branch->first % 64;
    branch->taken = at;
    branch->missing -= word->rank != DSV4_UNLIMITED;
    branch->expected = word->node;
}

static bool has_seen(const dsv4_cursor_store *store, const dsv4_level *level, uint64_t hash)
{
    for (uint32_t at = level->keys; at;) {
        const dsv4_seen_key *key = dsv4_stored_at(store, at);
        if (key->hash == hash)
            return true;
        at = key->earlier;
    }
    return false;
}

/* A key may repeat only where its pattern leaves no other way to go on. */
static dsv4_offset value_of_other_key(const dsv4_cursor_store *store, const dsv4_branch *branch,
                                      bool repeats)
{
    const dsv4_alternative *a = dsv4_alternative_of(store, branch);
    if (!a->dfa)
        return branch->state && !repeats ? a->rest : 0;
    const dsv4_dfa *dfa = dsv4_grammar_at(store->grammar, a->dfa);
    const uint16_t *next = dsv4_grammar_at(store->grammar, dfa->next);
    for (size_t k = 0; repeats && k < dfa->classes; k++)
        if (next[(size_t)branch->state * dfa->classes + k] != DSV4_DEAD_STATE)
            return 0;
    return ((const uint32_t *)dsv4_grammar_at(store->grammar, dfa->labels))[branch->state];
}

bool dsv4_end_key(dsv4_cursor_store *store, dsv4_cursor *cursor)
{
    dsv4_level *level = &cursor->level;
    const bool repeats = has_seen(store, level, cursor->text.hash);
    bool is_other = false;
    dsv4_branches kept = dsv4_new_branches(store, cursor->branches.count);
    DSV4_FOR_BRANCHES (key, store, cursor->branches) {
        const dsv4_word *word = dsv4_whole_word(store, key, cursor->text.bytes);
        dsv4_branch branch = *key;
        branch.expected = word ? 0 : value_of_other_key(store, key, repeats);
        is_other |= branch.expected != 0;
        if (word && dsv4_may_name(store, level, key, key->first, key->first + 1))
            take_property(store, &branch, word);
        if (branch.expected)
            dsv4_add_branch(store, &kept, branch);
    }
    level->members += !repeats;
    if (is_other && !repeats) {
        const uint32_t at = dsv4_store_bytes(store, sizeof(dsv4_seen_key));
        *(dsv4_seen_key *)dsv4_stored_at(store, at) =
            (dsv4_seen_key){cursor->text.hash, level->keys};
        level->keys = at;
    }
    return set_branches(store, level, kept);
}
