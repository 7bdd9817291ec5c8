#include "rank/decode/prefixes.h"

#include <string.h>

#include "base/util.h"

dsv4_prefixes dsv4_prefixes_plan(size_t longest, dsv4_arena *arena)
{
    dsv4_prefixes plan = {0};
    for (size_t i = 0; i < DSV4_PREFIX_SLOTS; i++)
        plan.at[i].tokens = dsv4_arena_take(arena, longest, sizeof(int32_t));
    return plan;
}

size_t dsv4_common_length(const int32_t *a, const int32_t *b, size_t most)
{
    size_t length = 0;
    while (length < most && a[length] == b[length])
        length++;
    return length;
}

dsv4_prefix_match dsv4_prefixes_match(dsv4_prefixes *prefixes, const int32_t *tokens, size_t count)
{
    dsv4_prefix_match best = {DSV4_NO_PREFIX, 0};
    prefixes->clock++;
    for (size_t i = 0; i < DSV4_PREFIX_SLOTS; i++) {
        const size_t length = prefixes->at[i].length;
        const size_t common =
            dsv4_common_length(prefixes->at[i].tokens, tokens, dsv4_min(length, count));
        /* The windows have forgotten what lies further back. */
        if (common == 0 || common + DSV4_MAX_REWIND < length)
            continue;
        prefixes->at[i].used = prefixes->clock;
        if (common > best.length)
            best = (dsv4_prefix_match){i, common};
    }
    return best;
}

size_t dsv4_prefixes_keep(dsv4_prefixes *prefixes, const int32_t *tokens, size_t count)
{
    size_t index = 0;
    while (index < DSV4_PREFIX_SLOTS && prefixes->at[index].length > 0)
        index++;
    if (index == DSV4_PREFIX_SLOTS)
        index = dsv4_prefixes_forget(prefixes, DSV4_NO_PREFIX);
    memcpy(prefixes->at[index].tokens, tokens, count * sizeof *tokens);
    prefixes->at[index].length = count;
    prefixes->at[index].used = ++prefixes->clock;
    return index;
}

size_t dsv4_prefixes_forget(dsv4_prefixes *prefixes, size_t spared)
{
    size_t stalest = DSV4_NO_PREFIX;
    for (size_t i = 0; i < DSV4_PREFIX_SLOTS; i++)
        if (i != spared && prefixes->at[i].length > 0 &&
            (stalest == DSV4_NO_PREFIX || prefixes->at[i].used < prefixes->at[stalest].used))
            stalest = i;
    if (stalest != DSV4_NO_PREFIX)
        prefixes->at[stalest].length = 0;
    return stalest;
}
