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

void dsv4_prefix_cache_free(dsv4_prefix_cache *prefixes)
{
    for (size_t i = 0; prefixes->at && i < prefixes->count; i++)
        dsv4_ratings_release(prefixes->at[i].ratings);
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

static size_t in_common_to_rate(const dsv4_prefix *prefix, dsv4_prefix_query query)
{
    query.count = dsv4_max(query.count, query.rated_count > 0 ? query.rated_count + 1 : 0);
    return in_common(prefix, query);
}

/* To skip a token is to need the rating of the next, which must be the same too. */
static size_t hit_of(const dsv4_prefix *prefix, dsv4_prefix_query query, size_t common)
{
    const bool has_ratings =
        prefix->ratings && query.columns > 0 && prefix->ratings->columns >= query.columns;
    const size_t rated = has_ratings && common > 0
                             ? dsv4_min(dsv4_min(common, prefix->rated) - 1, query.rated_count)
                             : 0;
    const size_t hit = dsv4_max(dsv4_min(common, query.count), rated);
    return hit >= prefix->least ? hit : 0;
}

size_t dsv4_prefix_hit(const dsv4_prefix *prefix, dsv4_prefix_query query)
{
    return hit_of(prefix, query, in_common_to_rate(prefix, query));
}

/* A chat format may rewrite a prompt's last token in the next turn. */
static bool continues_turn(const dsv4_prefix *earlier, size_t common)
{
    return earlier->stem > 0 && common + 1 >= earlier->stem;
}

static void touch(dsv4_prefix_cache *prefixes, dsv4_prefix *prefix)
{
    prefix->used = ++prefixes->clock;
    prefix->credit = prefixes->floor;
    if (prefix->touched != prefixes->touches || prefix->touched == 0)
        prefix->touched = ++prefixes->touches;
}

dsv4_prefix_match dsv4_prefix_cache_match(dsv4_prefix_cache *prefixes, dsv4_prefix_query query)
{
    dsv4_prefix_match best = {0};
    prefixes->clock++;
    for (dsv4_prefix *each = prefixes->at; each < prefixes->at + prefixes->count; each++) {
        const size_t common = in_common_to_rate(each, query), hit = hit_of(each, query, common);
        if (hit == 0) {
            best.branch = dsv4_max(best.branch, continues_turn(each, common) ? 0 : common);
            continue;
        }
        if (each->stem == 0)
            each->used = prefixes->clock;
        each->credit = prefixes->floor;
        if (hit > best.length)
            best = (dsv4_prefix_match){each, hit, best.branch};
    }
    if (best.prefix) {
        touch(prefixes, best.prefix);
        best.prefix->is_spare = false;
    }
    return best;
}

bool dsv4_prefix_covers(const dsv4_prefix *prefix, const dsv4_prefix *wanted)
{
    const bool rates_as_much =
        !wanted->ratings ||
        (prefix->ratings && prefix->ratings->columns >= wanted->ratings->columns &&
         prefix->rated >= dsv4_min(wanted->rated, wanted->length));
    return rates_as_much && prefix->length >= wanted->length && prefix->least <= wanted->least &&
           in_common(prefix, start_of(wanted, wanted->length)) == wanted->length;
}

bool dsv4_prefix_cache_cover(dsv4_prefix_cache *prefixes, const dsv4_prefix *wanted)
{
    for (dsv4_prefix *each = prefixes->at; each < prefixes->at + prefixes->count; each++)
        if (dsv4_prefix_covers(each, wanted)) {
            touch(prefixes, each);
            each->is_pinned |= wanted->is_pinned;
            return true;
        }
    return false;
}

void dsv4_prefix_cache_unpin(dsv4_prefix_cache *prefixes, dsv4_prefix_query query)
{
    for (dsv4_prefix *each = prefixes->at; each < prefixes->at + prefixes->count; each++)
        each->is_pinned &= each->length != query.count || in_common(each, query) != query.count;
}

dsv4_prefix *dsv4_prefix_cache_empty_place(dsv4_prefix_cache *prefixes)
{
    for (dsv4_prefix *each = prefixes->at; each < prefixes->at + prefixes->count; each++)
        if (each->length == 0)
            return each;
    return NULL;
}

/* ---- eviction ----
 *
 * Outdated prefixes go first, and the recently touched ones last. Between them it is GreedyDual: a
 * prefix is worth the tokens that it spares beyond its parent, on top of a floor that each eviction
 * raises. So the checkpoints of a long conversation thin out evenly, and outlast short requests.
 * Its latest turn, which is far likelier to be wanted, is worth all its tokens,
 * and a checkpoint that only an edit would need is worth less. */

typedef enum { OUTDATED, WEIGHED, RECENT, PINNED } standing;

static standing standing_of(const dsv4_prefix_cache *prefixes, const dsv4_prefix *prefix)
{
    if (prefix->is_pinned || prefix->used == 0)
        return prefix->is_pinned ? PINNED : OUTDATED;
    const bool is_old = prefixes->touches - prefix->touched >= prefixes->count / 2;
    return prefixes->weighs && (is_old || prefix->is_spare) ? WEIGHED : RECENT;
}

static uint64_t worth_of(const dsv4_prefix *prefix)
{
    enum { TURNS_FOR_AN_EDIT = 4 };
    const size_t own = prefix->length - prefix->inherited;
    return prefix->credit + (prefix->is_spare   ? own / TURNS_FOR_AN_EDIT
                             : prefix->stem > 0 ? prefix->length
                                                : own);
}

static bool goes_before(const dsv4_prefix_cache *prefixes, const dsv4_prefix *a,
                        const dsv4_prefix *b)
{
    const standing first = standing_of(prefixes, a), second = standing_of(prefixes, b);
    if (first != second)
        return first < second;
    if (first == WEIGHED && worth_of(a) != worth_of(b))
        return worth_of(a) < worth_of(b);
    return a->used != b->used ? a->used < b->used : a->length < b->length;
}

dsv4_prefix *dsv4_prefix_cache_victim(dsv4_prefix_cache *prefixes, const dsv4_prefix *kept)
{
    dsv4_prefix *victim = NULL;
    for (dsv4_prefix *each = prefixes->at; each < prefixes->at + prefixes->count; each++)
        if (each != kept && each->length > 0 && (!victim || goes_before(prefixes, each, victim)))
            victim = each;
    if (victim && standing_of(prefixes, victim) == WEIGHED && worth_of(victim) > prefixes->floor)
        prefixes->floor = worth_of(victim);
    return victim;
}

void dsv4_prefix_cache_remove(dsv4_prefix_cache *prefixes, dsv4_prefix *prefix)
{
    for (dsv4_prefix *each = prefixes->at; each < prefixes->at + prefixes->count; each++)
        if (each->parent == prefix) {
            each->parent = prefix->parent;
            each->inherited = dsv4_min(each->inherited, prefix->inherited);
        }
    dsv4_ratings_release(prefix->ratings);
    *prefix = (dsv4_prefix){prefix->tokens};
}

/* ---- new prefixes ---- */

bool dsv4_prefix_leads_to(const dsv4_prefix *earlier, const dsv4_prefix *later)
{
    return earlier->scope == later->scope && earlier->stem < later->stem &&
           continues_turn(earlier, in_common(earlier, start_of(later, earlier->stem)));
}

/* A parent is shorter than its child, or as long and older, so there is no circle. */
static void relate(dsv4_prefix *old, dsv4_prefix *added, size_t common)
{
    dsv4_prefix *parent = old->length <= added->length ? old : added;
    dsv4_prefix *child = parent == old ? added : old;
    if (common >= parent->least && common > child->inherited) {
        child->parent = parent;
        child->inherited = common;
    }
}

void dsv4_prefix_cache_keep(dsv4_prefix_cache *prefixes, dsv4_prefix *place,
                            const dsv4_prefix *wanted)
{
    int32_t *tokens = memcpy(place->tokens, wanted->tokens, wanted->length * sizeof *tokens);
    *place = *wanted;
    place->tokens = tokens;
    place->parent = NULL;
    place->inherited = place->touched = 0;
    dsv4_ratings_retain(place->ratings);
    touch(prefixes, place);
    for (dsv4_prefix *each = prefixes->at; each < prefixes->at + prefixes->count; each++) {
        const size_t common = each == place ? 0 : in_common(each, start_of(place, place->length));
        if (common == 0)
            continue;
        relate(each, place, common);
        if (each->used == 0 || each->stem >= place->stem || !continues_turn(each, common))
            continue;
        if (common < each->least)
            each->used = 0;
        else
            each->is_spare = true; /* an earlier turn serves on as a checkpoint */
    }
}
