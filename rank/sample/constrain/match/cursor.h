/* A place in a reply, as a grammar sees it.
 *
 * Brackets open and close in the same places whichever alternative a value follows. So one stack
 * serves them all, and each of its levels lists the *branches* that are still possible.
 *
 * What a cursor refers to never changes. To try some bytes, copy the cursor, and afterwards set the
 * store's `used` back. */
#ifndef DSV4_RANK_SAMPLE_CONSTRAIN_MATCH_CURSOR_H
#define DSV4_RANK_SAMPLE_CONSTRAIN_MATCH_CURSOR_H

#include "rank/sample/constrain/grammar.h"

/* Beyond so many at once, the later alternatives are left out. */
enum { DSV4_MAX_BRANCHES = 4 * DSV4_MAX_ALTERNATIVES_OF_NODE };

typedef struct {
    dsv4_offset alternative;
    dsv4_offset expected; /* in an array or an object: the node of the value at hand */
    uint32_t state;      /* of its DFA; without one, whether text other than its words is allowed */
    uint32_t first, end; /* its words that start as the text does; or a number's exponents */
    uint32_t taken;   /* an object's: in the store, a bit for each property that has come; or 0 */
    uint32_t missing; /* of its required properties */
} dsv4_branch;

typedef struct {
    uint32_t at, count; /* in the store */
} dsv4_branches;

typedef struct {
    uint64_t hash;
    uint32_t earlier;
} dsv4_seen_key;

typedef enum { DSV4_TOP, DSV4_ARRAY, DSV4_OBJECT, DSV4_CALL } dsv4_level_kind;

typedef struct {
    uint32_t below;         /* in the store; 0 at the top */
    dsv4_branches branches; /* while a value is read, ascending by what they expect */
    uint32_t members;       /* items or properties so far */
    uint32_t keys;          /* in the store: the last that is no named property; or 0 */
    uint32_t depth : 30, kind : 2;
} dsv4_level;

typedef enum {
    DSV4_AT_REASONING,
    DSV4_AT_FREE_TEXT,
    DSV4_AT_VALUE,
    DSV4_AT_FIRST_ITEM,
    DSV4_AT_FIRST_KEY,
    DSV4_AT_KEY,
    DSV4_AT_COLON,
    DSV4_AT_COMMA, /* or whatever else follows a value */
    DSV4_AT_TEXT,
    DSV4_AT_SCALAR,
    DSV4_AT_MARKUP,
    DSV4_AT_END,
} dsv4_cursor_place;

typedef enum {
    DSV4_QUOTED,    /* a JSON string */
    DSV4_ATTRIBUTE, /* up to a quote, without escapes */
    DSV4_RAW,
} dsv4_text_syntax;

typedef enum { DSV4_OF_VALUE, DSV4_OF_KEY, DSV4_OF_TOOL } dsv4_text_role;

typedef struct {
    uint64_t hash;          /* of a key */
    uint32_t length, bytes; /* of the whole characters so far */
    uint32_t code;          /* the bits so far of an unfinished one */
    uint16_t high_surrogate;
    uint8_t syntax, role;
    uint8_t pending, lacks; /* what is unfinished, and by how many bytes */
    uint8_t closing;        /* bytes of "</" that may end a raw value, */
    dsv4_branches ended;    /* and the branches that it would end with */
} dsv4_text_cursor;

typedef struct {
    dsv4_fixed value; /* its magnitude, as far as that has room */
    uint16_t digits, decimals, bytes, exponent;
    uint8_t phase, exponent_digits;
    bool is_negative, has_negative_exponent, has_more; /* decimals than `value` shows */
} dsv4_scalar_cursor;

typedef struct {
    union {
        dsv4_text_cursor text;
        dsv4_scalar_cursor scalar;
        struct {
            uint32_t candidates, matched; /* bits by dsv4_markup_text; bytes */
        } markup;
    };
    dsv4_level level;
    dsv4_branches branches; /* of the text or the scalar */
    uint16_t place, spaces;
} dsv4_cursor;

/* A step never needs more than `step_bytes`, so pointers into it last that long. */
typedef struct {
    const dsv4_grammar *grammar;
    char *bytes;
    size_t used, capacity, step_bytes;
    bool failed; /* memory ran out, and no byte is allowed any more */
} dsv4_cursor_store;

dsv4_cursor_store dsv4_cursor_store_start(const dsv4_grammar *grammar);
bool dsv4_cursor_store_grow(dsv4_cursor_store *store, size_t extra);

static inline bool dsv4_cursor_store_reserve(dsv4_cursor_store *store)
{
    return store->used + store->step_bytes <= store->capacity ||
           dsv4_cursor_store_grow(store, store->step_bytes);
}

/* Drops all that the cursor does not refer to. */
void dsv4_cursor_store_collect(dsv4_cursor_store *store, dsv4_cursor *cursor);

static inline uint32_t dsv4_store_bytes(dsv4_cursor_store *store, size_t bytes)
{
    const size_t at = store->used;
    store->used += (bytes + 7) / 8 * 8;
    return (uint32_t)at;
}

static inline void *dsv4_stored_at(const dsv4_cursor_store *store, uint32_t at)
{
    return store->bytes + at;
}

static inline dsv4_branch *dsv4_branches_in(const dsv4_cursor_store *store, dsv4_branches branches)
{
    return dsv4_stored_at(store, branches.at);
}

/* Empty, with room for `most`. */
static inline dsv4_branches dsv4_new_branches(dsv4_cursor_store *store, size_t most)
{
    return (dsv4_branches){dsv4_store_bytes(store, most * sizeof(dsv4_branch))};
}

static inline void dsv4_add_branch(dsv4_cursor_store *store, dsv4_branches *branches,
                                   dsv4_branch branch)
{
    dsv4_branches_in(store, *branches)[branches->count++] = branch;
}

static inline const dsv4_alternative *dsv4_alternative_of(const dsv4_cursor_store *store,
                                                          const dsv4_branch *branch)
{
    return dsv4_grammar_at(store->grammar, branch->alternative);
}

static inline size_t dsv4_taken_bytes(size_t properties)
{
    return (properties + 63) / 64 * 8;
}

#define DSV4_FOR_BRANCHES(branch, store, branches)                        \
    for (const dsv4_branch *(branch) = dsv4_branches_in(store, branches), \
                           *end_ = (branch) + (branches).count;           \
         (branch) < end_; (branch)++)

#endif
