#include "rank/modes/batch/preambles.h"

#include <stdlib.h>
#include <string.h>

#include "base/util.h"

enum { STRIDE = 16, LEAST_GAIN = 32, NEAR = 32, BUCKETS = 1 << 14, WAYS = 4 };

/* The first `length` tokens of some prompts. */
typedef struct dsv4_start {
    uint64_t hash, parent; /* the second is that of the start a stride shorter */
    uint32_t length, uses, first, last;
    uint16_t next[STRIDE - 1]; /* the low bits of the tokens that follow in the first of them */
    uint8_t more;              /* how many of those all have */
    bool is_inner;             /* all that have it have one longer start too */
} start;

/* ---- a walk along a prompt ---- */

typedef struct {
    const dsv4_tokens *prompt;
    uint64_t hash, parent;
    size_t length;
} walk;

/* Strides grow, so that a long prompt does not flush the table. The last token is never shared. */
static bool take_stride(walk *w)
{
    const size_t end = w->length + dsv4_max(STRIDE, w->length / 256);
    if (end >= w->prompt->count)
        return false;
    for (w->parent = w->hash; w->length < end; w->length++) {
        w->hash =
            (w->hash + (uint32_t)w->prompt->ids[w->length] + 1) * UINT64_C(0x9e3779b97f4a7c15);
        w->hash ^= w->hash >> 29;
    }
    return true;
}

/* ---- the table ---- */

static start *bucket_of(const dsv4_preambles *p, uint64_t hash)
{
    return p->table + hash % BUCKETS * WAYS;
}

static start *find(const dsv4_preambles *p, uint64_t hash)
{
    for (start *s = bucket_of(p, hash); s < bucket_of(p, hash) + WAYS; s++)
        if (s->uses > 0 && s->hash == hash)
            return s;
    return NULL;
}

static bool is_far(const start *s)
{
    return s->last - s->first > NEAR;
}

static uint64_t worth_of(const start *s)
{
    return s->uses == 0 ? 0 : is_far(s) ? (uint64_t)s->uses << 32 : (uint64_t)s->last + 1;
}

static void note(dsv4_preambles *p, const walk *w, uint32_t index)
{
    const size_t left = dsv4_min(STRIDE - 1, w->prompt->count - 1 - w->length);
    const int32_t *next = w->prompt->ids + w->length;
    start *s = find(p, w->hash);
    if (!s) {
        s = bucket_of(p, w->hash);
        for (start *other = s + 1, *end = s + WAYS; other < end; other++)
            s = worth_of(other) < worth_of(s) ? other : s;
        *s =
            (start){w->hash, w->parent, (uint32_t)w->length, .first = index, .more = (uint8_t)left};
        for (size_t i = 0; i < left; i++)
            s->next[i] = (uint16_t)next[i];
    }
    uint8_t more = 0;
    while (more < dsv4_min(left, s->more) && s->next[more] == (uint16_t)next[more])
        more++;
    s->more = more;
    s->uses++;
    s->last = index;
}

dsv4_status dsv4_preambles_add(dsv4_preambles *preambles, size_t index, const dsv4_tokens *prompt,
                               uint64_t scope, dsv4_error *err)
{
    if (!preambles->table && !(preambles->table = calloc((size_t)BUCKETS * WAYS, sizeof(start))))
        return DSV4_NO_MEMORY(err);
    for (walk w = {prompt, scope}; take_stride(&w);)
        note(preambles, &w, (uint32_t)index);
    return DSV4_OK;
}

/* ---- the choice ---- */

/* The tokens that it has beyond the longest start that more prompts share. */
static size_t gain_of(const dsv4_preambles *p, const start *s)
{
    const start *shorter = find(p, s->parent);
    while (shorter && shorter->is_inner)
        shorter = find(p, shorter->parent);
    return s->length + s->more - (shorter ? shorter->length + shorter->more : 0);
}

/* They stay in the order of their savings. */
static void offer(dsv4_preambles *p, dsv4_preamble preamble)
{
    size_t place = p->count;
    while (place > 0 && p->chosen[place - 1].saving < preamble.saving)
        place--;
    if (place == DSV4_MAX_PREAMBLES)
        return;
    p->count = dsv4_min(p->count + 1, DSV4_MAX_PREAMBLES);
    memmove(p->chosen + place + 1, p->chosen + place, (p->count - 1 - place) * sizeof preamble);
    p->chosen[place] = preamble;
}

void dsv4_preambles_choose(dsv4_preambles *preambles)
{
    const size_t count = preambles->table ? (size_t)BUCKETS * WAYS : 0;
    for (size_t i = 0; i < count; i++) {
        const start *s = &preambles->table[i];
        start *shorter = is_far(s) ? find(preambles, s->parent) : NULL;
        if (shorter && shorter->uses <= s->uses)
            shorter->is_inner = true;
    }
    for (size_t i = 0; i < count; i++) {
        const start *s = &preambles->table[i];
        const size_t gain = is_far(s) && !s->is_inner ? gain_of(preambles, s) : 0;
        if (gain >= LEAST_GAIN)
            offer(preambles, (dsv4_preamble){s->hash, s->length + s->more, s->first, s->last,
                                             (uint64_t)gain * (s->uses - 1)});
    }
    dsv4_preambles_free(preambles);
}

size_t dsv4_preambles_limit(dsv4_preambles *preambles, size_t most)
{
    preambles->count = dsv4_min(preambles->count, most);
    const dsv4_preamble *all = preambles->chosen;
    size_t peak = 0;
    for (size_t i = 0; i < preambles->count; i++) {
        size_t needed = 0;
        for (size_t k = 0; k < preambles->count; k++)
            needed += all[k].first <= all[i].first && all[i].first <= all[k].last;
        peak = dsv4_max(peak, needed);
    }
    return peak;
}

const dsv4_preamble *dsv4_preamble_of(const dsv4_preambles *preambles, const dsv4_tokens *prompt,
                                      uint64_t scope)
{
    const dsv4_preamble *longest = NULL;
    for (walk w = {prompt, scope}; preambles->count > 0 && take_stride(&w);)
        for (size_t i = 0; i < preambles->count; i++)
            if (preambles->chosen[i].hash == w.hash && preambles->chosen[i].length < prompt->count)
                longest = &preambles->chosen[i];
    return longest;
}

void dsv4_preambles_free(dsv4_preambles *preambles)
{
    free(preambles->table);
    preambles->table = NULL;
}
