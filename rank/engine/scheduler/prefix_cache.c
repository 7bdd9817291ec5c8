#include "rank/engine/scheduler/prefix_cache.h"

#include <string.h>

#include "base/util.h"

dsv4_prefix_cache dsv4_prefix_cache_plan(size_t count, size_t longest, dsv4_arena *arena)
{
    const dsv4_prefix_cache plan = {dsv4_arena_take(arena, count, sizeof *plan.at), count};
    for (size_t i = 0; plan.at && i < count; i++)
        plan.at[i].tokens = dsv4_arena_take(arena, longest, sizeof(int32_t));
    return plan;
}

size_t dsv4_common_length(const int32_t *a, const int32_t *b, size_t most)
{
    enum { STRIDE = 256 };
    size_t length = 0;
    while (length + STRIDE <= most && memcmp(a + length, b + length, STRIDE * sizeof *a) == 0)
        length += STRIDE;
    while (length < most && a[length] == b[length])
        length++;
    return length;
}

static size_t in_common(const dsv4_prefix *prefix, dsv4_prefix_query query)
{
    if (prefix->scope != query.scope)
        return 0;
    return dsv4_common_length(prefix->tokens, query.tokens, dsv4_min(prefix->length, query.count));
}

static dsv4_prefix_query start_of(const dsv4_prefix *prefix, size_t count)
{
    return (dsv4_prefix_query){prefix->tokens, count, prefix->scope};
}

size_t dsv4_prefix_hit(const dsv4_prefix *prefix, dsv4_prefix_query query)
{
    const size_t common = in_common(prefix, query);
    return common >= prefix->least ? common : 0;
}

/* A chat format may rewrite a prompt's last token in the next turn. */
static bool continues_turn(const dsv4_prefix *earlier, size_t common)
{
    return earlier->stem > 0 && common + 1 >= earlier->stem;
}

dsv4_prefix_match dsv4_prefix_cache_match(dsv4_prefix_cache *prefixes, dsv4_prefix_query query)
{
    dsv4_prefix_match best = {0};
    prefixes->clock++;
    for (dsv4_prefix *each = prefixes->at; each < prefixes->at + prefixes->count; each++) {
        const size_t common = in_common(each, query);
        if (common == 0 || common < each->least) {
            best.branch = dsv4_max(best.branch, continues_turn(each, common) ? 0 : common);
            continue;
        }
        if (each->stem == 0)
            each->used = prefixes->clock;
        if (common > best.length)
            best = (dsv4_prefix_match){each, common, best.branch};
    }
    if (best.prefix)
        best.prefix->used = prefixes->clock;
    return best;
}

bool dsv4_prefix_covers(const dsv4_prefix *prefix, const dsv4_prefix *wanted)
{
    return prefix->length >= wanted->length && prefix->least <= wanted->least &&
           in_common(prefix, start_of(wanted, wanted->length)) == wanted->length;
}

bool dsv4_prefix_cache_cover(dsv4_prefix_cache *prefixes, const dsv4_prefix *wanted)
{
    for (dsv4_prefix *each = prefixes->at; each < prefixes->at + prefixes->count; each++)
        if (dsv4_prefix_covers(each, wanted)) {
            each->used = ++prefixes->clock;
            return true;
        }
    return false;
}

dsv4_prefix *dsv4_prefix_cache_empty_place(dsv4_prefix_cache *prefixes)
{
    for (dsv4_prefix *each = prefixes->at; each < prefixes->at + prefixes->count; each++)
        if (each->length == 0)
            return each;
    return NULL;
}

dsv4_prefix *dsv4_prefix_cache_stalest(dsv4_prefix_cache *prefixes, const dsv4_prefix *kept)
{
    dsv4_prefix *stalest = NULL;
    for (dsv4_prefix *each = prefixes->at; each < prefixes->at + prefixes->count; each++)
        if (each != kept && each->length > 0 &&
            (!stalest || each->used < stalest->used ||
             (each->used == stalest->used && each->length < stalest->length)))
            stalest = each;
    return stalest;
}

bool dsv4_prefix_leads_to(const dsv4_prefix *earlier, const dsv4_prefix *later)
{
    return earlier->scope == later->scope && earlier->stem < later->stem &&
           continues_turn(earlier, in_common(earlier, start_of(later, earlier->stem)));
}

/* The one that the turn could start from stays, in case its last message is edited. */
static void outdate_turns(dsv4_prefix_cache *prefixes, const dsv4_prefix *later)
{
    dsv4_prefix *start = NULL;
    size_t most = 0;
    for (dsv4_prefix *each = prefixes->at; each < prefixes->at + prefixes->count; each++) {
        if (each->used == 0 || !dsv4_prefix_leads_to(each, later))
            continue;
        const size_t hit = dsv4_prefix_hit(each, start_of(later, later->stem));
        dsv4_prefix *loser = hit > most ? start : each;
        if (hit > most) {
            start = each;
            most = hit;
        }
        if (loser)
            loser->used = 0;
    }
}

void dsv4_prefix_cache_keep(dsv4_prefix_cache *prefixes, dsv4_prefix *place,
                            const dsv4_prefix *wanted)
{
    outdate_turns(prefixes, wanted);
    int32_t *tokens = memcpy(place->tokens, wanted->tokens, wanted->length * sizeof *tokens);
    *place = *wanted;
    place->tokens = tokens;
    place->used = ++prefixes->clock;
}
