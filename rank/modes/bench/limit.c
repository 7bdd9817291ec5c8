#include "rank/modes/bench/limit.h"

#include <math.h>

double dsv4_memory_limit(const dsv4_executor *executor, const dsv4_inventory *inventory,
                         const dsv4_test *test, double *by_rank)
{
    const dsv4_grid grid = executor->grid;
    const size_t groups = dsv4_test_groups(test, grid.stages);
    const size_t at_once = dsv4_min(groups, grid.stages);
    const bool is_alone = at_once * grid.shards * grid.replicas == 1;
    const double steps = (double)(groups * test->generated);
    const double touched =
        dsv4_share_of_experts(&executor->sizes, (double)test->parallel / (double)groups);
    double by_stage[DSV4_MAX_LAYERS] = {0}, sum = 0, longest = 0;
    for (size_t rank = 0; rank < inventory->ranks; rank++) {
        const uint64_t *bytes = executor->layout.ranks[rank].sizes.bytes;
        const dsv4_rank_facts *facts = &inventory->at[rank];
        by_rank[rank] =
            steps * ((double)bytes[DSV4_USE_WHOLE] + touched * (double)bytes[DSV4_USE_IF_ROUTED]) /
            (is_alone ? facts->bandwidth_alone : facts->bandwidth);
        by_stage[facts->place.stage] = fmax(by_stage[facts->place.stage], by_rank[rank]);
    }
    for (size_t stage = 0; stage < grid.stages; stage++) {
        sum += by_stage[stage];
        longest = fmax(longest, by_stage[stage]);
    }
    return fmax(longest, sum / (double)at_once);
}
