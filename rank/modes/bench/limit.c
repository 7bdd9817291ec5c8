#include "rank/modes/bench/limit.h"

#include <math.h>

double dsv4_memory_limit(const dsv4_executor *executor, const dsv4_inventory *inventory,
                         const dsv4_test *test, double *by_rank)
{
    const size_t groups = dsv4_test_groups(test, inventory->ranks);
    const size_t at_once = dsv4_min(groups, inventory->ranks);
    const double steps = (double)(groups * test->generated);
    const double touched =
        1 - pow(1 - executor->sizes.routed_share, (double)test->parallel / (double)groups);
    double sum = 0, longest = 0;
    for (size_t rank = 0; rank < inventory->ranks; rank++) {
        const uint64_t *bytes = executor->layout.ranks[rank].sizes.bytes;
        const dsv4_rank_facts *facts = &inventory->at[rank];
        by_rank[rank] =
            steps * ((double)bytes[DSV4_USE_WHOLE] + touched * (double)bytes[DSV4_USE_IF_ROUTED]) /
            (at_once == 1 ? facts->bandwidth_alone : facts->bandwidth);
        sum += by_rank[rank];
        longest = fmax(longest, by_rank[rank]);
    }
    return fmax(longest, sum / (double)at_once);
}
