#include "rank/sample/constrain/masker.h"

#include <string.h>

#include "base/util.h"
#include "rank/sample/constrain/match/syntax.h"
#include "rank/sample/constrain/match/text.h"

enum { CACHED_MASKS = 1024 };

/* All that decides which plain tokens a branch allows. Without a DFA the digest is 0. */
typedef struct dsv4_mask_key {
    uint64_t digest[2];
    uint32_t state;
    dsv4_range size; /* of what is still to come */
    uint32_t is_used;
} key;

dsv4_status dsv4_masker_open(const dsv4_buffer *description, dsv4_masker *out, dsv4_error *err)
{
    DSV4_TRY(dsv4_token_tries_build(description, &out->tries, err));
    dsv4_arena *arena = &out->tries.arena;
    const size_t bytes = out->tries.mask_words * sizeof *out->mask;
    out->mask = dsv4_arena_take(arena, 1, bytes);
    out->keys = dsv4_arena_take(arena, CACHED_MASKS, sizeof *out->keys);
    out->cached = dsv4_arena_take(arena, CACHED_MASKS, bytes);
    return arena->failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

void dsv4_masker_free(dsv4_masker *masker)
{
    dsv4_token_tries_free(&masker->tries);
}

/* ---- byte by byte ---- */

typedef struct {
    dsv4_cursor_store *store;
    const dsv4_trie_node *nodes;
    uint64_t *mask;
} walk;

static void walk_bytes(const walk *w, const dsv4_trie_node *node, const dsv4_cursor *cursor)
{
    const size_t used = w->store->used;
    const bool *possible = dsv4_possible_bytes(cursor);
    const dsv4_trie_node *child = w->nodes + node->first_child, *end = child + node->child_count;
    for (; child < end; child++) {
        if (possible && !possible[child->symbol])
            continue;
        dsv4_cursor next = *cursor;
        if (dsv4_syntax_step(w->store, &next, (uint8_t)child->symbol)) {
            if (child->token >= 0)
                dsv4_mask_add(w->mask, (size_t)child->token);
            if (child->child_count > 0)
                walk_bytes(w, child, &next);
        }
        w->store->used = used;
    }
}

static void add_tokens(uint64_t *mask, const dsv4_trie_node *trie, dsv4_cursor_store *store,
                       const dsv4_cursor *cursor)
{
    walk_bytes(&(walk){store, trie, mask}, trie, cursor);
}

/* ---- plain tokens, by a DFA alone ---- */

typedef struct {
    const dsv4_grammar *grammar;
    const dsv4_dfa *dfa;
    const uint16_t *next;
    const uint32_t *shortest; /* or NULL */
    dsv4_range size;
    const dsv4_trie_node *nodes;
    uint64_t *mask;
} dfa_walk;

static void walk_characters(const dfa_walk *w, const dsv4_trie_node *node, size_t state,
                            size_t length)
{
    const uint16_t *row = w->next + state * w->dfa->classes;
    const dsv4_trie_node *child = w->nodes + node->first_child, *end = child + node->child_count;
    for (; child < end; child++) {
        const size_t next = row[dsv4_dfa_class(w->grammar, w->dfa, child->symbol)];
        if (next == DSV4_DEAD_STATE ||
            (w->shortest &&
             !dsv4_fits_length(w->shortest, w->dfa->states, w->size, next, length + 1)))
            continue;
        if (child->token >= 0)
            dsv4_mask_add(w->mask, (size_t)child->token);
        if (child->child_count > 0)
            walk_characters(w, child, next, length + 1);
    }
}

static void find_by_dfa(const dsv4_token_tries *tries, dsv4_cursor_store *store,
                        const dsv4_cursor *cursor, dsv4_branch branch, uint64_t *mask)
{
    const dsv4_grammar *grammar = store->grammar;
    const dsv4_alternative *a = dsv4_alternative_of(store, &branch);
    const dsv4_dfa *dfa = dsv4_grammar_at(grammar, a->dfa);
    memset(mask, 0, tries->mask_words * sizeof *mask);
    walk_characters(&(dfa_walk){grammar, dfa, dsv4_grammar_at(grammar, dfa->next),
                                a->detail ? dsv4_grammar_at(grammar, a->detail) : NULL, a->size,
                                tries->by_character, mask},
                    tries->by_character, branch.state, cursor->text.length);
    if (!dsv4_cursor_store_reserve(store))
        return;
    dsv4_cursor alone = {.text = {.length = cursor->text.length, .syntax = DSV4_RAW},
                         .branches = dsv4_new_branches(store, 1),
                         .place = DSV4_AT_TEXT};
    branch.first = branch.end;
    dsv4_add_branch(store, &alone.branches, branch);
    add_tokens(mask, tries->unfinished, store, &alone);
}

static void find_by_length(const dsv4_token_tries *tries, size_t most, uint64_t *mask)
{
    for (size_t word = 0; word < tries->mask_words; word++) {
        mask[word] = 0;
        for (size_t bit = 0; bit < 64; bit++)
            mask[word] |= (uint64_t)(tries->lengths[64 * word + bit] <= most) << bit;
    }
}

/* Of the tokens that are text, those that the branch allows other than by its words. NULL: all. */
static const uint64_t *text_tokens(dsv4_masker *masker, dsv4_cursor_store *store,
                                   const dsv4_cursor *cursor, dsv4_branch branch)
{
    const dsv4_token_tries *tries = &masker->tries;
    const dsv4_alternative *a = dsv4_alternative_of(store, &branch);
    const uint32_t length = cursor->text.length;
    key wanted = {.size.most = DSV4_UNLIMITED, .is_used = true};
    if (a->kind == DSV4_STRINGS && a->size.most - length < tries->longest + a->farthest)
        wanted.size.most = a->size.most - length;
    if (a->dfa) {
        const dsv4_dfa *dfa = dsv4_grammar_at(store->grammar, a->dfa);
        memcpy(wanted.digest, dfa->digest, sizeof wanted.digest);
        wanted.state = branch.state;
        wanted.size.least = a->detail && length < a->size.least ? a->size.least - length : 0;
    } else if (wanted.size.most == DSV4_UNLIMITED) {
        return NULL;
    }
    const size_t slot = (wanted.digest[0] + wanted.state + 61 * (size_t)wanted.size.least +
                         37 * (size_t)wanted.size.most) %
                        CACHED_MASKS;
    uint64_t *mask = masker->cached + slot * tries->mask_words;
    if (memcmp(&masker->keys[slot], &wanted, sizeof wanted) == 0)
        return mask;
    if (a->dfa)
        find_by_dfa(tries, store, cursor, branch, mask);
    else
        find_by_length(tries, wanted.size.most, mask);
    wanted.is_used = !store->failed;
    masker->keys[slot] = wanted;
    return mask;
}

/* For a text, between two characters. */
static void find_in_text(dsv4_masker *masker, dsv4_cursor_store *store, const dsv4_cursor *cursor)
{
    const dsv4_token_tries *tries = &masker->tries;
    const dsv4_token_split *split = cursor->text.syntax == DSV4_RAW ? &tries->raw : &tries->quoted;
    uint64_t *restrict mask = masker->mask;
    const uint64_t *restrict plain = split->plain;
    dsv4_cursor words = *cursor;
    words.branches = dsv4_new_branches(store, cursor->branches.count);
    bool is_open = false;
    for (size_t i = 0; i < cursor->branches.count; i++) {
        dsv4_branch branch = dsv4_branches_in(store, cursor->branches)[i];
        is_open |= branch.state != DSV4_DEAD_STATE;
        const uint64_t *allowed = branch.state ? text_tokens(masker, store, cursor, branch) : plain;
        if (branch.state && !allowed) {
            memcpy(mask, plain, tries->mask_words * sizeof *mask);
            words.branches.count = 0;
            break;
        }
        for (size_t word = 0; branch.state && word < tries->mask_words; word++)
            mask[word] |= allowed[word] & plain[word];
        branch.state = DSV4_DEAD_STATE;
        if (branch.first < branch.end)
            dsv4_add_branch(store, &words.branches, branch);
    }
    add_tokens(mask, is_open ? split->others : tries->all, store, cursor);
    if (is_open && words.branches.count > 0)
        add_tokens(mask, tries->all, store, &words);
}

uint64_t *dsv4_masker_find(dsv4_masker *masker, dsv4_cursor_store *store, const dsv4_cursor *cursor)
{
    const size_t used = store->used;
    memset(masker->mask, 0, masker->tries.mask_words * sizeof *masker->mask);
    if (cursor->place == DSV4_AT_TEXT && !cursor->text.pending && dsv4_cursor_store_reserve(store))
        find_in_text(masker, store, cursor);
    else
        add_tokens(masker->mask, masker->tries.all, store, cursor);
    store->used = used;
    return masker->mask;
}
